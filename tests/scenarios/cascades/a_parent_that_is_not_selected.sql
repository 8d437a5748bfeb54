-- targets: databases
-- excludes parent
CREATE TABLE parent (id INT PRIMARY KEY);
CREATE TABLE child (id INT PRIMARY KEY, p INT,
    FOREIGN KEY (p) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
CREATE TABLE grandchild (id INT PRIMARY KEY, c INT,
    FOREIGN KEY (c) REFERENCES child (id) ON DELETE CASCADE);
INSERT INTO parent VALUES (1), (2), (3);
INSERT INTO child SELECT id, id FROM parent;
INSERT INTO grandchild SELECT id, id FROM child;
-- catch up
DELETE FROM parent WHERE id = 1;
UPDATE parent SET id = id - 1 ORDER BY id;
UPDATE parent SET id = id + 100;
