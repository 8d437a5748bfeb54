-- MySQL's latin1 gives meanings to five bytes that cp1252 leaves out.
CREATE TABLE t (
    id INT PRIMARY KEY, l VARCHAR(9) CHARSET latin1, g TEXT CHARSET gbk, u CHAR(4) CHARSET ucs2,
    w VARCHAR(4) CHARSET utf32, j VARCHAR(4) CHARSET ujis, e VARCHAR(4) CHARSET utf8mb4, n INT);
INSERT INTO t VALUES (1, x'80E9818D8F909D', '中文a', 'Ωa', '😀', '表ｱ', '😀é', 0);
-- catch up
INSERT INTO t VALUES (2, 'plain', '', '', 'a', 'a', 'NULL', 0);
UPDATE t SET n = 1;
