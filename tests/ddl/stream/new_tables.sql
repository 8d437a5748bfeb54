CREATE TABLE model (id INT PRIMARY KEY, t VARCHAR(9) CHARSET latin1);
INSERT INTO model VALUES (1, 'é');
-- Then, in place:
CREATE TABLE plain (id INT PRIMARY KEY, t VARCHAR(9));
INSERT INTO plain VALUES (1, '😀');
CREATE TABLE alike LIKE model;
INSERT INTO alike SELECT * FROM model;
CREATE TABLE selected SELECT id, t, id * 2 AS twice FROM model;
INSERT INTO selected VALUES (1, 'é', 2);
CREATE TABLE passing (id INT PRIMARY KEY);
INSERT INTO passing VALUES (1);
DROP TABLE passing;
