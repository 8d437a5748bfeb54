-- sources: mysql
CREATE TABLE t (id INT PRIMARY KEY, v TEXT, n INT);
-- catch up
SET binlog_transaction_compression = ON;
INSERT INTO t VALUES (1, REPEAT('a', 2000), 0), (2, REPEAT('b', 2000), 0);
UPDATE t SET n = 1 WHERE id = 2;
