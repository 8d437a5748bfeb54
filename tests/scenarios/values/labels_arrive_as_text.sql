SET sql_mode = '';
CREATE TABLE t (
    id INT PRIMARY KEY, e ENUM('a,b', 'it''s', 'x)', 'c\\d', '2', '1'), s SET('x', 'y'), n INT);
INSERT INTO t VALUES (1, 'it''s', 'y,x', 0), (2, 'bad', '', 0), (3, '1', NULL, 0);
-- catch up
INSERT INTO t VALUES (4, 'a,b', 'y', 0), (5, 'c\\d', 'x', 0), (6, 'x)', 3, 0), (7, '2', 0, 0);
UPDATE t SET n = 1;
