SET sql_mode = '';
CREATE TABLE t (
    a INT, txt TINYTEXT, l VARCHAR(700) CHARSET latin1, e ENUM('2', '1'), s SET('x', 'y'), f FLOAT,
    d DECIMAL(30,20), b BIT(9), bin BINARY(3), y YEAR, day DATE NOT NULL, at TIMESTAMP(3) NULL,
    span TIME(1), blobby BLOB, j JSON, g POINT);
INSERT INTO t (a, day) VALUES (1, 0), (1, 0), (1, 0), (NULL, 0);
INSERT INTO t VALUES (2, 'a', REPEAT('é', 700), '1', 'x,y', 0.1, 0.1, 257, 'a', 0, '2024-01-02',
    '2024-01-02 03:04:05.678', '-00:00:00.1', x'00', '{"a": 1}', POINT(1, 2));
INSERT INTO t (a, txt, e, day) VALUES (3, 'a', 'bad', 0), (3, 'A', 'bad', 0), (3, 'a ', 'bad', 0);
INSERT INTO t SELECT * FROM t WHERE a = 2;
-- catch up
DELETE FROM t WHERE a = 1 LIMIT 1;
-- catch up
UPDATE t SET a = 4 WHERE a = 2 LIMIT 1;
DELETE FROM t WHERE a IS NULL OR CAST(txt AS BINARY) = 'A';
