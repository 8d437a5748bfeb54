CREATE TABLE t (id INT PRIMARY KEY, u INT UNIQUE);
INSERT INTO t VALUES (1, 10), (2, 20), (3, 30), (900000, 40);
-- catch up
UPDATE t SET u = 99 WHERE id = 1;
UPDATE t SET u = 10 WHERE id = 2;
UPDATE t SET u = 20 WHERE id = 1;
UPDATE t SET id = -1 WHERE id = 900000;
-- An upsert of this row would hit the one that had its unique value.
REPLACE INTO t VALUES (4, 30);
