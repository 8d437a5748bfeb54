-- sources: mysql-8.0 mysql-8.4 mariadb
-- targets: databases
-- excludes b
CREATE TABLE a (id INT PRIMARY KEY);
CREATE TABLE b (id INT PRIMARY KEY, a INT, FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE);
CREATE TABLE c (id INT PRIMARY KEY, b INT, FOREIGN KEY (b) REFERENCES b (id) ON DELETE CASCADE);
INSERT INTO a VALUES (1);
INSERT INTO b VALUES (1, 1), (2, 1);
INSERT INTO c VALUES (1, 1), (2, 2);
-- catch up
DELETE FROM b WHERE id = 2;
-- loads c
DELETE FROM a;
