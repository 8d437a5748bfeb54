CREATE TABLE t (a INT, b TEXT, c INT DEFAULT 7);
INSERT INTO t VALUES (1, 'x', 1), (1, 'x', 1), (2, 'y', 2);
-- catch up
SET binlog_row_image = MINIMAL;
UPDATE t SET a = 3 WHERE a = 1 LIMIT 1;
DELETE FROM t WHERE a = 2;
INSERT INTO t (a) VALUES (4);
