CREATE TABLE former (id INT PRIMARY KEY);
CREATE TABLE east (id INT PRIMARY KEY, e INT);
CREATE TABLE west (id INT PRIMARY KEY, w TEXT);
INSERT INTO former VALUES (1);
INSERT INTO east VALUES (1, 1);
INSERT INTO west VALUES (2, 'w');
-- Then, in place:
INSERT INTO former VALUES (2);
RENAME TABLE former TO between_times;
INSERT INTO between_times VALUES (3);
ALTER TABLE between_times ADD n INT, RENAME TO latter;
INSERT INTO latter VALUES (4, 4);
RENAME TABLE east TO spare, west TO east, spare TO west;
INSERT INTO east VALUES (3, 'now text');
UPDATE west SET e = 2;
