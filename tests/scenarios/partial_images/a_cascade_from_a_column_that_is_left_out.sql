-- sources: mysql-8.0 mysql-8.4 mariadb
-- targets: databases
CREATE TABLE parent (id INT PRIMARY KEY, code INT UNIQUE, v INT);
CREATE TABLE child (id INT PRIMARY KEY, code INT,
    FOREIGN KEY (code) REFERENCES parent (code) ON DELETE CASCADE ON UPDATE CASCADE);
INSERT INTO parent VALUES (1, 10, 0);
-- catch up
SET binlog_row_image = MINIMAL;
UPDATE parent SET v = 1;
INSERT INTO child VALUES (1, 10);
-- suspends child: binlog_row_image=FULL
DELETE FROM parent;
