-- sources: mariadb
CREATE TABLE t (id INT PRIMARY KEY, v INT);
-- catch up
SET gtid_domain_id = 7;
INSERT INTO t VALUES (1, 1);
SET gtid_domain_id = 0;
UPDATE t SET v = 2;
