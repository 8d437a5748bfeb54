from pathlib import Path

import pytest

from tests.config.tasks import TARGET, load, load_text, refusal

AWKWARD = "p@ss/w:o?r#d%41&=;+ ${X}é"


def test_url_gives_login_address_and_settings():
    source = load(
        SourceEndpoint="mysql://a%40b:p@s%2Fs#@[::1]:3307/my%20db?executetimeout=5"
    ).source
    assert (source.username, source.password.get_secret_value()) == ("a@b", "p@s/s#")
    assert (source.identity, source.execute_timeout) == ("mysql://[::1]:3307/my db", 5)


@pytest.mark.parametrize(
    "endpoint",
    [
        "mysql://u:${PW}@db/shop",
        "mysql://u@db/shop?Password=${PW}",
        "mysql://u@db/shop?PasswordFile=pw",
        "${URL}",
        {"EngineName": "mysql", "Username": "u", "Password": "${PW}"},
        {"EngineName": "mysql", "ExtraConnectionAttributes": "username=u;password=${PW};"},
    ],
)
def test_password_survives_every_route(endpoint, monkeypatch):
    monkeypatch.setenv("PW", AWKWARD)
    monkeypatch.setenv("URL", "mysql://u:p@ss%2Fw:o%3Fr#d%2541&=;+ ${X}é@db/shop")
    Path("pw").write_bytes(f"{AWKWARD}\r\n".encode("utf-8-sig"))
    if isinstance(endpoint, dict):
        endpoint = endpoint | {"ServerName": "db", "DatabaseName": "shop"}
    task = load(SourceEndpoint=endpoint)
    assert task.source.password.get_secret_value() == AWKWARD
    assert "p@ss" not in repr(task) + task.model_dump_json()


def test_password_file_is_a_systemd_credential(tmp_path, monkeypatch):
    Path("credentials").mkdir()
    Path("credentials/pw").write_text("from systemd\n")
    Path("pw").write_text("beside the task\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path / "credentials"))
    source = load(SourceEndpoint="mysql://u@db/shop?PasswordFile=pw").source
    assert source.password.get_secret_value() == "from systemd"


@pytest.mark.parametrize("password", ["0123", "no", "1_000", "12:30", "1.10", "2024-01-01"])
def test_yaml_leaves_a_password_as_typed(password):
    task = load_text(
        f"TargetEndpoint: {TARGET}\nSourceEndpoint:\n  EngineName: mysql\n  ServerName: db\n"
        f"  DatabaseName: shop\n  Username: u\n  Password: {password}\n"
    )
    assert task.source.password.get_secret_value() == password


@pytest.mark.parametrize(
    "endpoint",
    [
        "mysql://u:hunter2/x@db/shop",
        "mysql://u:x@y/hunter2@db/shop",
        "mysql://u:x?hunter2=1@db/shop",
        "mysql://u:hunter2",
        "mysql://u:[hunter2@db:port/shop",
        "mysql://u:hunter2%ff@db/shop",
        "mysql://u@db/shop?Password=x&hunter2",
        "mysql://u@db/shop?Pasword=hunter2",
        "mysql:/u:hunter2@db/shop",
        "oracle://u:hunter2@db/shop",
        "s3://key:hunter2@bucket",
        "{EngineName: mysql, Password:hunter2}",
        "{EngineName: mysql, Password: [hunter2]}",
        "{EngineName: mysql, Password: hunter2",
        "{EngineName: mysql, Password: x,hunter2}",
        "{EngineName: mysql, Password: *hunter2}",
        "{EngineName: mysql, Password: !hunter2 }",
        "{EngineName: mysql, Password: @hunter2}",
        '{EngineName: mysql, Password: "\\hunter2"}',
        "{EngineName: mysql, ExtraConnectionAttributes: password=x;hunter2}",
    ],
)
def test_a_mistake_never_echoes_the_password(endpoint):
    message = refusal(load_text, f"TargetEndpoint: {TARGET}\nSourceEndpoint: {endpoint}\n")
    assert "shop.yaml" in message
    assert "unter2" not in message


@pytest.mark.parametrize("spelling", ["PostgreSQLSettings", "PostgreSqlSettings"])
def test_described_endpoint_loads(spelling):
    target = load(
        TargetEndpoint={
            "EndpointIdentifier": "dw",
            "EndpointType": "TARGET",
            "EngineName": "Aurora-PostgreSQL",
            "Status": "active",
            "Username": "u",
            "ServerName": "PG",
            "Port": 5433,
            "DatabaseName": "dw",
            "SslMode": "none",
            "ExtraConnectionAttributes": "maxFileSize=1;loadUsingCSV=n;Initstmt=SET a=1, b=2",
            spelling: {"MaxFileSize": 512, "Port": 5433, "CaptureDdls": True},
        }
    ).target
    assert (target.identity, target.effective_ssl_mode) == ("postgresql://pg:5433/dw", "none")
    assert target.max_file_size == 512
    assert target.initstmt == "SET a=1, b=2"


@pytest.mark.parametrize(
    ("host", "mode"),
    [
        ("localhost", "none"),
        ("127.0.0.2", "none"),
        ("[::1]", "none"),
        ("10.0.0.1", "require"),
        ("127.0.0.1.example.com", "require"),
    ],
)
def test_only_loopback_defaults_to_plain_text(host, mode):
    assert load(SourceEndpoint=f"mysql://u@{host}/shop").source.effective_ssl_mode == mode


def test_s3_settings_in_either_spelling():
    target = load(
        TargetEndpoint={
            "EngineName": "s3",
            "ExtraConnectionAttributes": "csvDelimiter=;;csvRowDelimiter=\\r\\n;csvNullValue=;",
            "S3Settings": {
                "BucketName": "lake",
                "BucketFolder": "/raw/",
                "ParquetVersion": "PARQUET_2_0",
                "CannedAclForObjects": "BUCKET_OWNER_FULL_CONTROL",
            },
        }
    ).target
    assert target.identity == load(TargetEndpoint="s3://lake/raw/").target.identity
    assert (target.csv_delimiter, target.csv_row_delimiter) == (";", "\r\n")
    assert (target.csv_null_value, target.parquet_version) == ("", "parquet-2-0")
    assert target.canned_acl_for_objects == "bucket-owner-full-control"
    assert (target.compression_type, target.encoding_type, target.row_group_length) == (None,) * 3


def test_folder_target(monkeypatch):
    monkeypatch.setenv("LAKE", "/srv/my lake")
    for url in ("file:///srv/my%20lake/raw/", "file://${LAKE}/raw"):
        assert load(TargetEndpoint=url).target.directory == Path("/srv/my lake/raw")


@pytest.mark.parametrize(
    ("url", "says"),
    [
        ("s3://lake?CdcInsertsOnly=y&CdcInsertsAndUpdates=y", "not both"),
        ("s3://lake?EncryptionMode=SSE_KMS", "needs ServerSideEncryptionKmsKeyId"),
        ("s3://lake?PreserveTransactions=y&CdcPath=c&AddColumnName=y", "or AddColumnName"),
        ("s3://lake?GlueCatalogGeneration=true", "needs IncludeOpForFullLoad"),
        ("s3://lake?DatePartitionTimezone=Europe", "unknown time zone"),
        ("s3://lake?DataFromat=csv", "did you mean DataFormat?"),
        ("s3://lake?DataFormat=orc", "'csv' or 'parquet'"),
        ("s3://lake?DataFormat=csv&dataformat=parquet", "twice"),
        ("s3://lake/a/../b", "without . or .."),
        ("file://lake/raw", "three slashes"),
        ("file:///lake?CannedAclForObjects=private", "is for S3"),
        ("postgresql://u@pg", "no database"),
        ("postgresql://u@pg/dw?SslMode=verify-ca", "needs SslCaFile"),
        ("postgresql://u@pg/dw?SslCaFile=ca.pem", "would not be used"),
        ("postgresql://u:${NOT_SET}@pg/dw", "NOT_SET is not set"),
        ("postgresql://u:${A:-b}@pg/dw", "write a variable as"),
        ("postgresql://u@pg/dw?PasswordFile=absent", "PasswordFile: can't read"),
        ("mysql://u@db?TargetDbType=SPECIFIC_DATABASE", "needs a database"),
    ],
)
def test_bad_target_says_why(url, says):
    assert says in refusal(load, TargetEndpoint=url)
