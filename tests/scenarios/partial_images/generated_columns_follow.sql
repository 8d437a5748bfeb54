-- sources: mysql
-- targets: databases
CREATE TABLE t (
    id INT PRIMARY KEY, a INT DEFAULT 5, b INT, s INT AS (a + b) STORED, v INT AS (a * 2) VIRTUAL,
    w INT AS (v + 1) VIRTUAL);
INSERT INTO t (id, a, b) VALUES (1, 1, 1), (2, 2, 2);
-- catch up
SET binlog_row_image = MINIMAL;
UPDATE t SET a = 10 WHERE id = 1;
UPDATE t SET b = 20 WHERE id = 2;
INSERT INTO t (id, b) VALUES (3, 3);
