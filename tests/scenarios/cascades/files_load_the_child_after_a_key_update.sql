-- targets: files
CREATE TABLE parent (id INT PRIMARY KEY);
CREATE TABLE child (id INT PRIMARY KEY, p INT,
    FOREIGN KEY (p) REFERENCES parent (id) ON UPDATE CASCADE);
INSERT INTO parent VALUES (1), (2);
INSERT INTO child VALUES (1, 1), (2, 2);
-- catch up
-- loads child
UPDATE parent SET id = 3 WHERE id = 1;
INSERT INTO child VALUES (3, 3);
