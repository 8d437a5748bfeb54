-- The catalogue shows only six digits of a FLOAT's default.
CREATE TABLE rounded (id INT PRIMARY KEY, f FLOAT DEFAULT 1234567);
-- catch up
SET binlog_row_image = MINIMAL;
INSERT INTO rounded VALUES (1, 2);
-- suspends rounded: binlog_row_image=FULL
INSERT INTO rounded (id) VALUES (2);
