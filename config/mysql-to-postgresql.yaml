# Copy the database `shop` into the PostgreSQL schema `shop`, and keep it in sync.
#   tailrace run config/mysql-to-postgresql.yaml
SourceEndpoint: mysql://tailrace:${SOURCE_PASSWORD}@mysql.example.com/shop
TargetEndpoint: postgresql://tailrace:${TARGET_PASSWORD}@postgres.example.com/warehouse
