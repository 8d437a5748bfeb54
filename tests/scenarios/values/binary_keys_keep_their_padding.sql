-- The log leaves out the zero bytes that end a BINARY(n).
CREATE TABLE t (k BINARY(4) PRIMARY KEY, v VARBINARY(4));
INSERT INTO t VALUES (x'AB000000', x'AB00'), (x'CD000000', x''), (x'00000000', x'00');
-- catch up
UPDATE t SET v = x'0000' WHERE k = x'AB000000';
DELETE FROM t WHERE k = x'CD000000';
