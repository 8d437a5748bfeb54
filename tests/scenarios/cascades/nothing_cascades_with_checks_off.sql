-- targets: databases
CREATE TABLE a (id INT PRIMARY KEY);
CREATE TABLE b (id INT PRIMARY KEY, a INT, FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE);
CREATE TABLE c (id INT PRIMARY KEY, b INT, FOREIGN KEY (b) REFERENCES b (id) ON DELETE CASCADE);
INSERT INTO a VALUES (1), (2);
INSERT INTO b VALUES (1, 1), (2, 2);
INSERT INTO c VALUES (1, 1), (2, 2);
-- catch up
DELETE FROM a WHERE id = 1;
SET foreign_key_checks = 0;
DELETE FROM a WHERE id = 2;
-- An orphan of a row that the cascade has removed.
INSERT INTO c VALUES (3, 1);
