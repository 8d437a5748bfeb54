CREATE TABLE t (id INT PRIMARY KEY, c TEXT);
-- catch up
INSERT INTO t VALUES (1, 'a\\0b');
-- suspends t on postgres: NulInText
INSERT INTO t VALUES (2, CONCAT('a', CHAR(0), 'b'));
