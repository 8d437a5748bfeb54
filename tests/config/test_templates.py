import json
from pathlib import Path

import pytest

from tailrace.config.load import Flags, load_task, locate_task, remember_task
from tailrace.config.reading import parse
from tests.config.tasks import REPOSITORY, refusal
from tests.support.task import table_mappings

EXAMPLE = (REPOSITORY / "config/cloudformation.yaml").read_text()
NEEDED = ("Warehouse.Endpoint.Address=pg", "TargetPassword=${PW}")
USERNAME = "Username: tailrace"


@pytest.fixture(autouse=True)
def _password(monkeypatch):
    monkeypatch.setenv("PW", "hunter2${x}")


def load(text=EXAMPLE, parameters=NEEDED, file="stack.yaml", **flags):
    Path(file).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_task(file, Flags(parameters=parameters, **flags))


def test_the_example_in_each_stage():
    test, live = load(), load(parameters=(*NEEDED, "Stage=live", "Database=crm"))
    assert (test.name, live.name) == ("shop-test", "crm-live")
    assert (test.source.host, test.source.ssl_mode) == ("mysql.test.example.com", None)
    assert (live.source.host, live.source.ssl_mode) == ("mysql.example.com", "verify-full")
    assert (live.source.secrets_manager_secret_id, live.source.username) == ("live/shop", "")
    assert live.target.identity == "postgresql://pg:5432/warehouse"
    assert live.target.password.get_secret_value() == "hunter2${x}"
    assert live.mappings.selection_rules[0].object_locator.schema_name == "crm"


def test_json_and_windows_give_the_same_task():
    clean = load().model_dump(exclude={"origin"})
    as_json = json.dumps(parse(EXAMPLE, is_json=False), indent="\t")
    for file, text in (("a.json", as_json), ("a.template", as_json), ("a.yml", EXAMPLE)):
        saved = text.replace("\n", "\r\n").encode("utf-8-sig")
        assert load(saved, file=file).model_dump(exclude={"origin"}) == clean


@pytest.mark.parametrize(
    ("function", "value"),
    [
        ("!Sub ['${a}${!b}${Stage}', {a: !Ref Database}]", "shop${b}test"),
        ("!Select [1, !Split [',', 'a,b']]", "b"),
        ("!GetAtt [Warehouse, Endpoint.Address]", "pg"),
        ("!Sub '${Warehouse.Endpoint.Address}.${AWS::Partition}'", "pg.aws"),
        ("!If [Either, yes, !ImportValue absent]", "yes"),
        ("!FindInMap [Stages, x, y, {DefaultValue: z}]", "z"),
        ("!Join ['', [a, !Ref AWS::NoValue, 0123]]", "a0123"),
    ],
)
def test_functions(function, value):
    either = "  Either: !Or [!Condition IsLive, !And [!Not [!Condition IsLive], !Equals [1, '1']]]"
    text = EXAMPLE.replace("Conditions:", f"Conditions:\n{either}")
    assert load(text.replace(USERNAME, f"Username: {function}")).target.username == value


def test_what_is_unresolved_is_named_with_its_flag():
    message = refusal(load, parameters=(), source="PasswordFile=absent")
    assert "3 problems" in message
    assert "stack.yaml: Resources.Target: ServerName: needs Warehouse.Endpoint.Address" in message
    assert "--parameter 'TargetPassword=${VARIABLE}'" in message
    assert "--target 'ServerName=VALUE&PasswordFile=FILE'" in message
    target = load(parameters=(), target="postgresql://:${PW}@pg").target
    assert (target.identity, target.username) == ("postgresql://pg:5432/warehouse", "tailrace")
    assert "Resources.Source: Username: holds a {{resolve" in refusal(load, source="Password=x")


BOMB = "!Sub ['" + "${a}" * 999 + "', {a: INNER}]"
for _ in range(2):
    BOMB = BOMB.replace("INNER", BOMB)
BROKEN = [
    (USERNAME, "Username: !hunter2", "needs quotes"),
    (USERNAME, "Username: !Ref Absent", "Absent, which the template doesn't declare"),
    (USERNAME, "Username: !Join [a]", "Fn::Join takes"),
    (USERNAME, "Username: !ImportValue db-user", "--parameter db-user=VALUE"),
    (USERNAME, "Username: '{{resolve:ssm:user}}'", "--target 'Username=VALUE'"),
    (USERNAME, "Username: “tailrace”", "curly quote"),
    (USERNAME, "Usernme: x", "did you mean Username?"),
    (USERNAME, f"Username: {BOMB}", "more than 32 MB"),
    ("!Equals [!Ref Stage, live]", "!Not [!Condition IsLive]", "depends on itself"),
    ("Default: test", "Default: !Ref Stage", "refers to itself"),
    ("Default: test", "Default: qa", "should be one of test, live"),
    ("String\n    Default: shop", "AWS::SSM::Parameter::Value<String>", "--parameter Database="),
    ("Arn: !Ref Source", "Arn: arn:aws:dms:x", "no endpoint has the ARN arn:aws:dms:x"),
    ("AWS::DMS::ReplicationTask", "AWS::SQS::Queue", "no task"),
    ('"include"', '"inclde"', "Resources.Copy: TableMappings: rules[0]"),
    ("  TargetPassword:", "  TargetPasswd:", "TargetPassword: not in"),
]


@pytest.mark.parametrize(("old", "new", "says"), BROKEN, ids=[case[2] for case in BROKEN])
def test_a_broken_template_says_why(old, new, says):
    message = refusal(load, EXAMPLE.replace(old, new))
    assert says in message
    assert "stack.yaml" in message
    assert "hunter2" not in message


def test_several_tasks_one_of_them_serverless():
    document = parse(EXAMPLE, is_json=False)
    properties = {
        "ReplicationConfigIdentifier": {"Fn::Sub": "${AWS::StackName}-crm"},
        "ReplicationType": "full-load",
        "ComputeConfig": {"MaxCapacityUnits": 4},
        "SourceEndpointArn": {"Ref": "Source"},
        "TargetEndpointArn": {"Ref": "Target"},
        "TableMappings": table_mappings({"Ref": "Stage"}),
        "ReplicationSettings": {"FullLoadSettings": {"CommitRate": 7}},
    }
    serverless = {"Type": "AWS::DMS::ReplicationConfig", "Properties": properties}
    document["Resources"] |= {"Crm": serverless, "Off": serverless | {"Condition": "IsLive"}}
    text = json.dumps(document)
    assert refusal(load, text).endswith("choose one with --name: shop-test, stack-crm\n")
    for name in ("stack-crm", "Crm"):
        task = load(text, name=name)
        assert (task.name, task.migration_type) == (name, "full-load")
        assert task.settings.full_load_settings.commit_rate == 7
        assert task.mappings.selection_rules[0].object_locator.schema_name == "test"


def test_parameters_are_remembered_but_a_password_is_not():
    task = load()
    remember_task(task)
    assert load_task("shop-test") == task
    assert locate_task("stack.yaml").state_directory == task.state_directory

    unmarked = EXAMPLE.replace("TargetPassword", "Key").replace("NoEcho: true", "Default: x")
    remember_task(load(unmarked, (NEEDED[0], "Key=hunter2")))
    assert "hunter2" not in (task.state_directory / "task-origin.json").read_text()
    assert "Key, which is secret and never saved" in refusal(load_task, "shop-test")
    assert load_task("shop-test", Flags(parameters=["Key=${PW}"])).target == task.target
