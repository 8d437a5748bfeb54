-- What Tailrace needs on a MySQL or MariaDB source. RDS's master user may grant all of it.
-- First create the user, in one of these ways, and below replace `shop` with each of your databases:
--   CREATE USER tailrace IDENTIFIED BY '...' REQUIRE SSL;
--   CREATE USER tailrace IDENTIFIED WITH AWSAuthenticationPlugin AS 'RDS';

-- To load. A full-load task needs nothing more. Add any database that a foreign key refers to.
GRANT SELECT ON `shop`.* TO tailrace;

-- To read the binlog and its position.
GRANT REPLICATION CLIENT, REPLICATION SLAVE ON *.* TO tailrace;

-- To see which commits are under way, so that a load takes no lock.
GRANT SELECT ON performance_schema.* TO tailrace;
GRANT PROCESS ON *.* TO tailrace;

-- For a brief read lock on a busy table that has no key or has cascades.
GRANT LOCK TABLES ON `shop`.* TO tailrace;
GRANT RELOAD ON *.* TO tailrace;

-- On RDS and Aurora, also keep the binlog, and let Tailrace see for how long:
--   CALL mysql.rds_set_configuration('binlog retention hours', 168);
--   GRANT SELECT ON mysql.rds_configuration TO tailrace;
