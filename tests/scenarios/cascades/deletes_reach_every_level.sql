-- targets: databases
CREATE TABLE a (id INT PRIMARY KEY);
CREATE TABLE b (id INT PRIMARY KEY, a INT, u INT UNIQUE,
    FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE);
CREATE TABLE c (id INT PRIMARY KEY, b INT, FOREIGN KEY (b) REFERENCES b (id) ON DELETE CASCADE);
CREATE TABLE d (c INT, FOREIGN KEY (c) REFERENCES c (id) ON DELETE SET NULL);
INSERT INTO a VALUES (1), (2), (3), (4);
INSERT INTO b SELECT id, id, id FROM a;
INSERT INTO c SELECT id, id FROM b;
INSERT INTO d SELECT id FROM c;
-- catch up
DELETE FROM a WHERE id = 1;
-- These take the key and the unique value of a row that the log never shows going.
INSERT INTO b VALUES (1, 2, 7), (5, 2, 1);
INSERT INTO c VALUES (9, 1);
UPDATE b SET a = 2 WHERE id = 3;
DELETE FROM a WHERE id IN (3, 4);
