-- sources: mysql
CREATE TABLE t (id INT PRIMARY KEY, j JSON);
INSERT INTO t VALUES
    (1, JSON_OBJECT('p', 1.10, 'd', DATE '2024-01-02', 't', TIME '-100:00:00.5', 'b', x'00ff')),
    (2, 'null'), (3, NULL), (4, '{"a": "a long text", "b": "z"}'),
    (5, JSON_OBJECT('a', 'text', 'b', 1, 'pad', REPEAT('x', 300)));
-- catch up
INSERT INTO t SELECT id + 10, j FROM t;
UPDATE t SET j = JSON_SET(j, '$.a', 'x') WHERE id = 4;
SET binlog_row_value_options = PARTIAL_JSON;
UPDATE t SET j = JSON_REMOVE(JSON_SET(j, '$.a', 'y'), '$.b') WHERE id = 5;
