# A DMS stack runs as it is. Give what only AWS knows:
#   tailrace run cloudformation.yaml --parameter Warehouse.Endpoint.Address=pg.example.com \
#     --parameter 'TargetPassword=${TARGET_PASSWORD}'
AWSTemplateFormatVersion: 2010-09-09

Parameters:
  Stage:
    Type: String
    Default: test
    AllowedValues: [test, live]
  Database:
    Type: String
    Default: shop
  TargetPassword:
    Type: String
    NoEcho: true

Mappings:
  Stages:
    test: {Host: mysql.test.example.com}
    live: {Host: mysql.example.com}

Conditions:
  IsLive: !Equals [!Ref Stage, live]

Resources:
  Warehouse:
    Type: AWS::RDS::DBInstance
    Properties:
      Engine: postgres

  Instance:
    Type: AWS::DMS::ReplicationInstance
    Properties:
      ReplicationInstanceClass: dms.t3.medium

  Source:
    Type: AWS::DMS::Endpoint
    Properties:
      EndpointType: source
      EngineName: mysql
      ServerName: !FindInMap [Stages, !Ref Stage, Host]
      Port: 3306
      Username: !Sub '{{resolve:secretsmanager:${Stage}/shop:SecretString:username}}'
      Password: !Sub '{{resolve:secretsmanager:${Stage}/shop:SecretString:password}}'
      SslMode: !If [IsLive, verify-full, !Ref AWS::NoValue]

  Target:
    Type: AWS::DMS::Endpoint
    Properties:
      EndpointType: target
      EngineName: postgres
      ServerName: !GetAtt Warehouse.Endpoint.Address
      DatabaseName: warehouse
      Username: tailrace
      Password: !Ref TargetPassword
      Tags:
        - {Key: stack, Value: !Ref AWS::StackId}

  Copy:
    Type: AWS::DMS::ReplicationTask
    Properties:
      ReplicationTaskIdentifier: !Join ['-', [!Ref Database, !Ref Stage]]
      MigrationType: full-load-and-cdc
      ReplicationInstanceArn: !Ref Instance
      SourceEndpointArn: !Ref Source
      TargetEndpointArn: !Ref Target
      TableMappings: !Sub |
        {"rules": [{
          "rule-type": "selection", "rule-id": "1", "rule-name": "all", "rule-action": "include",
          "object-locator": {"schema-name": "${Database}", "table-name": "%"}
        }]}
