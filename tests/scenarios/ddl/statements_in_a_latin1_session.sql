-- The script is sent as UTF-8, so the server takes each é for two letters.
-- targets: postgres mysql
SET NAMES latin1;
CREATE TABLE t (id INT PRIMARY KEY, `é` INT);
CREATE TABLE `gôné` (id INT PRIMARY KEY);
INSERT INTO t VALUES (1, 1);
INSERT INTO `gôné` VALUES (1);
SET NAMES utf8mb4;
-- catch up
SET NAMES latin1;
ALTER TABLE t ADD e ENUM('é', 'x') NOT NULL, ADD s VARCHAR(9) DEFAULT 'é', CHANGE `é` `ü` INT;
INSERT INTO t (id, e) VALUES (2, 'é');
CREATE TABLE `côpié` SELECT * FROM t;
INSERT INTO `côpié` (id, e) VALUES (3, 'é');
DROP TABLE `gôné`;
CREATE TABLE `gôné` (id INT PRIMARY KEY);
INSERT INTO `gôné` VALUES (2);
SET NAMES binary;
ALTER TABLE t COMMENT 'é';
SET NAMES utf8mb4;
