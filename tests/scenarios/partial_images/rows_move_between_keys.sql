-- targets: databases
CREATE TABLE t (k VARCHAR(5), id INT, u INT UNIQUE, v TEXT, PRIMARY KEY (k, id));
INSERT INTO t VALUES ('k', 1, 1, 'a'), ('k', 2, 2, 'b'), ('k', 3, 3, 'c'), ('k', 9, 9, 'gone');
-- catch up
SET binlog_row_image = MINIMAL;
UPDATE t SET u = 0 WHERE u = 1;
UPDATE t SET u = 1 WHERE u = 2;
UPDATE t SET u = 2 WHERE u = 0;
-- catch up
UPDATE t SET id = id + 1 ORDER BY id DESC;
DELETE FROM t WHERE id = 10;
UPDATE t SET id = 9, u = 9 WHERE id = 4;
INSERT INTO t VALUES ('k', 1, 3, 'new');
UPDATE t SET k = 'K' WHERE id < 3;
