CREATE TABLE rekeyed (a INT NOT NULL, b INT NOT NULL, u INT);
INSERT INTO rekeyed VALUES (1, 1, 10), (2, 1, 20);
-- Then, in place:
ALTER TABLE rekeyed ADD PRIMARY KEY (a);
UPDATE rekeyed SET b = 2 WHERE a = 2;
ALTER TABLE rekeyed DROP PRIMARY KEY, ADD PRIMARY KEY (a, b);
INSERT INTO rekeyed VALUES (1, 2, 30);
CREATE UNIQUE INDEX u ON rekeyed (u);
UPDATE rekeyed SET u = 99 WHERE u = 10;
UPDATE rekeyed SET u = 10 WHERE u = 20;
UPDATE rekeyed SET u = 20 WHERE u = 99;
DROP INDEX u ON rekeyed;
ALTER TABLE rekeyed DROP PRIMARY KEY;
INSERT INTO rekeyed VALUES (1, 2, 30), (1, 2, 30);
DELETE FROM rekeyed WHERE u = 30 LIMIT 1;
