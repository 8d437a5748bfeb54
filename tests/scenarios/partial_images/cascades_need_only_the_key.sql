-- targets: databases
CREATE TABLE parent (id INT PRIMARY KEY, v INT);
CREATE TABLE child (id INT PRIMARY KEY, p INT, v INT,
    FOREIGN KEY (p) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
INSERT INTO parent VALUES (1, 0), (2, 0), (3, 0);
INSERT INTO child SELECT id, id, 0 FROM parent;
-- catch up
SET binlog_row_image = MINIMAL;
UPDATE parent SET v = 1;
UPDATE child SET v = 1;
DELETE FROM parent WHERE id = 1;
UPDATE child SET id = 1 WHERE id = 2;
UPDATE parent SET id = 4 WHERE id = 3;
UPDATE child SET v = 2 WHERE id = 3;
