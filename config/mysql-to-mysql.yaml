# Copy the database `shop` into another MySQL once, sparing a busy source.
MigrationType: full-load
SourceEndpoint: mysql://tailrace:${SOURCE_PASSWORD}@mysql.example.com/shop?SslMode=verify-full
TargetEndpoint: mysql://tailrace:${TARGET_PASSWORD}@replica.example.com

ReplicationTaskSettings:
  FullLoadSettings:
    MaxFullLoadSubTasks: 4
Tailrace:
  MaxLoadMBps: 50
