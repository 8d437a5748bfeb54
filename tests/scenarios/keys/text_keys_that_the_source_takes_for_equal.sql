CREATE TABLE t (k VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY, v INT);
INSERT INTO t VALUES ('a', 1), ('B', 2), ('é', 3);
-- catch up
UPDATE t SET k = 'A' WHERE k = 'a';
UPDATE t SET k = 'b ' WHERE k = 'b';
REPLACE INTO t VALUES ('E', 4);
