-- sources: mysql
SET sql_generate_invisible_primary_key = ON;
CREATE TABLE unseen (v INT, h INT INVISIBLE);
SET sql_generate_invisible_primary_key = OFF;
CREATE TABLE derived (
    id INT PRIMARY KEY, a INT, b INT AS (a * 2) STORED, c INT AS (a + 1) VIRTUAL, KEY ((a + 2)));
INSERT INTO unseen (v, h) VALUES (1, 10), (1, 20);
INSERT INTO derived (id, a) VALUES (1, 1), (2, 2);
-- catch up
SET sql_generate_invisible_primary_key = ON;
CREATE TABLE later (v INT, h INT INVISIBLE, g INT AS (v + 1) VIRTUAL, KEY ((v + 2)));
INSERT INTO later (v, h) VALUES (1, 10), (1, 20);
UPDATE later SET v = 2 WHERE h = 20;
UPDATE unseen SET h = 30 WHERE h = 20;
DELETE FROM unseen WHERE h = 10;
INSERT INTO derived (id, a) VALUES (3, 3);
UPDATE derived SET a = 7 WHERE id = 1;
