# Write Parquet in DMS's layout. AWS credentials and region come from the usual chain.
SourceEndpoint:
  EngineName: mysql
  MySQLSettings:
    SecretsManagerSecretId: prod/shop/tailrace  # holds the host, user and password

TargetEndpoint:
  EngineName: s3
  S3Settings:
    BucketName: example-lake
    BucketFolder: raw
    DataFormat: parquet
    TimestampColumnName: changed_at
    DatePartitionEnabled: true

# Paths start from this file's folder. DMS's own files work as they are.
TableMappings: table-mappings.json
ReplicationTaskSettings: task-settings.json
