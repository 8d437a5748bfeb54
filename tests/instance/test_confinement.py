"""What the API creates reaches none of the host's files or variables."""

import json

import pyarrow.parquet

from tailrace.config.load import load_task
from tests.instance.serving import LOGIN, Instance, endpoint_keys, fault
from tests.support.accounts import SOURCE_PASSWORD, TARGET_PASSWORD
from tests.support.kinds import on_targets
from tests.support.task import table_mappings
from tests.support.waiting import wait_until

INVALID = "InvalidParameterValueException"


def test_an_endpoint_names_no_file_and_no_folder_outside_the_root(shared, tmp_path):
    (file := tmp_path / "file").write_text(SOURCE_PASSWORD)
    for attributes in (
        f"PasswordFile={file}",
        f" password_file ={file}",
        f"SslMode=verify-ca;SslCaFile={file}",
        f"SslMode=verify-ca;ssl-ca-file={file}",
        f"ExtraConnectionAttributes=PasswordFile={file}",
        f"Password={SOURCE_PASSWORD}",
    ):
        with fault(INVALID):
            shared.endpoint("refused", ExtraConnectionAttributes=attributes, **LOGIN)
    with fault(INVALID, "host name"):
        shared.endpoint("refused", **LOGIN | {"ServerName": str(tmp_path)})
    with fault(INVALID, "the secret gives the host"):
        shared.endpoint("refused", MySQLSettings={"SecretsManagerSecretId": "s"}, **LOGIN)

    (shared.files / "link").symlink_to(tmp_path)
    for folder in (tmp_path, "..", "a/../../b", "link/a", f"{shared.files}-2", "a\0"):
        with fault(INVALID, "--files-root"):
            attributes = f"directory={folder}"
            shared.endpoint("no", "target", EngineName="s3", ExtraConnectionAttributes=attributes)
    with fault(INVALID, "CdcPath"):
        shared.endpoint(
            "no",
            "target",
            EngineName="s3",
            ExtraConnectionAttributes="Directory=a",
            S3Settings={"PreserveTransactions": True, "CdcPath": "../.."},
        )


def test_a_task_takes_its_text_as_it_is(shared, tmp_path):
    odd = "${HOST_ONLY} $${x} $$${ ${"
    role = "arn:aws:iam::000000000000:role/dms"
    ends = (
        shared.endpoint("literal-from", Password=odd, **LOGIN | {"Username": "${HOST_ONLY}"}),
        shared.endpoint(
            "literal-to",
            "target",
            EngineName="s3",
            S3Settings={"BucketName": "lake", "BucketFolder": odd, "ServiceAccessRoleArn": role},
        ),
    )
    shared.create_task("literal", *ends, TableMappings=json.dumps(table_mappings("${HOST_ONLY}")))
    tasks = [load_task(str(file)) for file in shared.state.glob("tasks/*/*.json")]
    (task,) = [task for task in tasks if task.name == "literal"]
    assert (task.source.username, task.source.password.get_secret_value()) == ("${HOST_ONLY}", odd)
    assert (task.target.bucket_folder, task.target.service_access_role_arn) == (odd, None)
    assert task.mappings.rules[0].object_locator.schema_name == "${HOST_ONLY}"
    assert task.state_directory.is_relative_to(shared.state)
    assert {file.stat().st_mode & 0o777 for file in shared.state.glob("[et]*/*.json")} == {0o600}

    (file := tmp_path / "mappings.json").write_text(json.dumps(table_mappings("d")))
    for keys in (
        {"TableMappings": str(file)},
        {"TableMappings": f"file://{file}"},
        {"TableMappings": json.dumps(str(file))},
        {"ReplicationTaskSettings": json.dumps(str(file))},
        {"ReplicationTaskSettings": json.dumps({"Tailrace": str(file)})},
        {"ReplicationTaskSettings": json.dumps({"StateDirectory": str(tmp_path)})},
        {"ReplicationTaskSettings": json.dumps({"tailrace": {"metrics_listen": "9"}})},
        {"ResourceIdentifier": "../up"},
        {"MigrationType": "cdc", "CdcStartPosition": "${HOST_ONLY}"},
    ):
        with fault(INVALID):
            shared.create_task("refused", *ends, **keys)
    for name in ("../up", ".hidden", "-flag", "a" * 256, "a\n"):
        with fault(INVALID, "ReplicationTaskIdentifier"):
            shared.create_task(name, *ends)


def test_the_caller_is_told_that_a_role_is_not_assumed(shared):
    role = "ServiceAccessRoleArn=arn:aws:iam::000000000000:role/dms"
    arn = shared.endpoint("with-role", ExtraConnectionAttributes=role, **LOGIN)
    assert "ServiceAccessRoleArn has no effect" in shared.tested(arn)["LastFailureMessage"]
    assert shared.log.read_text().count('"with-role", "event": "ServiceAccessRoleArn has no') == 1


def test_the_hosts_passwords_serve_its_own_tasks_only(tmp_path, source, target):
    (passfile := tmp_path / ".pgpass").write_text(f"*:*:*:*:{TARGET_PASSWORD}\n")
    passfile.chmod(0o600)
    ambient = {"PGPASSWORD": TARGET_PASSWORD, "PGPASSFILE": str(passfile), "HOME": str(tmp_path)}
    instance = Instance(tmp_path, **ambient)
    instance.write_task("own", source.url, target.url.replace(TARGET_PASSWORD, "${PGPASSWORD}"))
    with instance:
        own = instance.described()["own"]
        assert instance.tested(own["TargetEndpointArn"])["Status"] == "successful"
        with fault("InvalidResourceStateFault", "part of a task file"):
            instance.create_task("borrower", own["SourceEndpointArn"], own["TargetEndpointArn"])
        with fault("InvalidResourceStateFault", "part of a task file"):
            instance.dms.modify_endpoint(EndpointArn=own["TargetEndpointArn"], Port=9)

        keys = endpoint_keys(target.url) | {"Password": ""}
        refused = instance.tested(instance.endpoint("no-password", "target", **keys))
        assert "password authentication failed" in refused["LastFailureMessage"]
        with fault(INVALID, "--files-root"):
            instance.endpoint(
                "files", "target", EngineName="s3", ExtraConnectionAttributes="Directory=a"
            )


@on_targets("mysql")
def test_a_connection_script_cannot_upload_a_file_of_the_host(shared, target, tmp_path):
    (file := tmp_path / "file").write_text("a line\n")
    table = f"{target.source.name}.uploaded"
    target.server.sql(f"CREATE DATABASE IF NOT EXISTS {target.source.name}")
    target.server.sql(f"CREATE TABLE {table} (line TEXT)")
    script = {"AfterConnectScript": f"LOAD DATA LOCAL INFILE '{file}' INTO TABLE {table}"}
    arn = shared.endpoint("script", "target", MySQLSettings=script, **endpoint_keys(target.url))
    assert "a file of this host" in shared.tested(arn)["LastFailureMessage"]
    assert not target.server.sql(f"SELECT * FROM {table}")


def test_a_full_load_writes_under_the_files_root_and_stops_by_itself(shared, source):
    source.sql("CREATE TABLE items (id INT PRIMARY KEY); INSERT INTO items VALUES (1), (2)")
    folder = {"ExtraConnectionAttributes": "Directory=lake;DataFormat=parquet"}
    shared.create_task(
        "to-files",
        shared.endpoint("files-from", **endpoint_keys(source.url)),
        shared.endpoint("files-to", "target", EngineName="s3", **folder),
        MigrationType="full-load",
        TableMappings=json.dumps(table_mappings(source.name)),
    )
    shared.start_task("to-files")
    wait_until(lambda: "StopReason" in shared.described()["to-files"], 120)
    assert shared.described()["to-files"]["StopReason"] == "Stop Reason FULL_LOAD_ONLY_FINISHED"
    rows = pyarrow.parquet.read_table(shared.files / "lake" / source.name / "items")
    assert rows["id"].to_pylist() == [1, 2]


def test_no_name_leads_out_of_the_files_root(shared, source):
    source.sql("CREATE TABLE `../..` (id INT PRIMARY KEY); INSERT INTO `../..` VALUES (1)")
    mappings = table_mappings(source.name)
    rename = {"rule-type": "transformation", "rule-id": "2", "rule-action": "rename"}
    schema = {"rule-target": "schema", "object-locator": {"schema-name": "%"}, "value": ".."}
    mappings["rules"].append(rename | schema)
    shared.create_task(
        "dots",
        shared.endpoint("dots-from", **endpoint_keys(source.url)),
        shared.endpoint("dots", "target", EngineName="s3", ExtraConnectionAttributes="Directory=."),
        MigrationType="full-load",
        TableMappings=json.dumps(mappings),
    )
    beside = set(shared.files.parent.iterdir()) | {shared.files.with_name("xdg")}
    shared.start_task("dots")
    wait_until(lambda: "StopReason" in shared.described()["dots"], 120)
    assert set(shared.files.parent.iterdir()) <= beside
    assert len(list(shared.files.rglob("LOAD*.csv"))) == 1
