-- sources: mariadb
-- targets: databases
CREATE TABLE updated (id INT PRIMARY KEY, a INT, b INT, s INT AS (b + 1) STORED, v INT AS (a * 2));
CREATE TABLE inserted LIKE updated;
INSERT INTO updated (id, a, b) VALUES (1, 1, 1);
-- catch up
SET binlog_row_image = MINIMAL;
UPDATE updated SET b = 2;
-- suspends updated: generated column v
UPDATE updated SET a = 2;
-- suspends inserted: binlog_row_image=FULL
INSERT INTO inserted (id, a) VALUES (1, 1);
