CREATE TABLE t (
    id INT PRIMARY KEY, a INT, b TEXT, e ENUM('2', '1'), f FLOAT, bits BIT(9), j JSON, g POINT,
    changed TIMESTAMP(6) NOT NULL DEFAULT '2020-01-01' ON UPDATE CURRENT_TIMESTAMP(6));
INSERT INTO t (id, a, b, e, f, bits, j, g) VALUES (1, 1, 'one', '1', 0.1, 257, '[1]', POINT(1, 2));
INSERT INTO t (id, a, b, e, f, bits, j, g)
    SELECT id + n, a, b, e, f, bits, j, g FROM t, (SELECT 1 n UNION SELECT 2 UNION SELECT 3) more;
-- catch up
SET binlog_row_image = MINIMAL;
-- suspends t on files: binlog_row_image=FULL
UPDATE t SET a = NULL, changed = changed WHERE id = 1;
UPDATE t SET b = 'two' WHERE id = 2;
UPDATE t SET a = 2, e = '2', f = 1234567, bits = 3, j = '"x"', g = POINT(3, 4) WHERE id = 2;
DELETE FROM t WHERE id = 3;
SET binlog_row_image = NOBLOB;
UPDATE t SET a = 4 WHERE id = 4;
