-- sources: mysql
-- targets: databases
CREATE TABLE t (id INT PRIMARY KEY, i JSON, j JSON);
INSERT INTO t VALUES (1, '[]', JSON_OBJECT('a', 'text', 'pad', REPEAT('x', 300)));
-- catch up
SET binlog_row_image = MINIMAL, binlog_row_value_options = PARTIAL_JSON;
UPDATE t SET i = '[1]';
-- suspends t: binlog_row_image=FULL
UPDATE t SET j = JSON_SET(j, '$.a', 'y');
