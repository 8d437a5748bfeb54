CREATE TABLE impossible (id INT PRIMARY KEY, d DATE);
CREATE TABLE zero_key (d DATE PRIMARY KEY);
INSERT INTO impossible VALUES (1, '2024-01-02');
-- catch up
SET sql_mode = 'ALLOW_INVALID_DATES';
INSERT INTO impossible VALUES (2, '2024-02-29');
-- suspends impossible on postgres files: InvalidDates
INSERT INTO impossible VALUES (3, '2023-02-30'), (4, '2024-00-10');
-- suspends zero_key on postgres files: NULL can't stand in a key
INSERT INTO zero_key VALUES ('0000-00-00');
