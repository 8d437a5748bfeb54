-- The two moments are an hour apart, and both 02:30 in Berlin.
CREATE TABLE t (
    id INT PRIMARY KEY, span TIME(2), at DATETIME(3), ts TIMESTAMP(6) NULL, d DATE NOT NULL, n INT);
SET sql_mode = '', time_zone = '+02:00';
INSERT INTO t VALUES
    (1, '-00:00:00.01', '2024-01-02 03:04:05.250', '2024-10-27 02:30:00.000001', '0000-00-00', 0);
SET time_zone = '+01:00';
INSERT INTO t VALUES (2, '838:59:59', '1000-01-01', '2024-10-27 02:30:00', '2024-02-29', 0);
-- catch up
SET time_zone = '-09:30';
INSERT INTO t VALUES (3, '-00:30:00', '0000-00-00', '0000-00-00', '9999-12-31', 0);
UPDATE t SET n = 1;
