import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tailrace.config.load import Flags, load_task, locate_task, remember_task
from tailrace.config.positions import CdcStop
from tests.config.tasks import ENDPOINTS, REPOSITORY, SOURCE, TARGET, load, load_text, refusal

MORNING = datetime(2024, 5, 1, 8, tzinfo=UTC)
UUID = "3e11fa47-71ca-11e1-9e33-c80aa9429562"


@pytest.mark.parametrize("name", ["mysql-to-postgresql", "mysql-to-s3", "mysql-to-mysql"])
def test_examples_load(name, monkeypatch):
    monkeypatch.setenv("SOURCE_PASSWORD", "a")
    monkeypatch.setenv("TARGET_PASSWORD", "b")
    task = load_task(str(REPOSITORY / "config" / f"{name}.yaml"))
    assert (task.name, task.warnings) == (name, ())
    assert task.mappings.selection_rules[0].object_locator.schema_name == "shop"


def test_flags_win_over_the_file():
    load(MigrationType="cdc", CdcStartTime="2024-05-01T08:00:00")
    task = load_task("shop.json", Flags(target="file:///lake", cdc_start_position="b.000001:4"))
    assert (task.target.identity, task.migration_type.loads) == ("file:///lake", False)
    assert (task.cdc_start_position, task.cdc_start_time) == ("b.000001:4", None)


def test_every_problem_is_shown_at_once():
    Path("settings.json").write_text('{"FullLoadSettings": {"ComitRate": 1, "CommitRate": true}}')
    message = refusal(
        load,
        MigrationType="all",
        TableMapping="x",
        SourceEndpoint="mysql://db/shop",
        ReplicationTaskSettings="file://settings.json",
    )
    assert "5 problems" in message
    assert "shop.json: TableMapping: unknown key; did you mean TableMappings?" in message
    assert "shop.json: SourceEndpoint: no user" in message
    assert "settings.json: FullLoadSettings.ComitRate: unknown key; did you mean Commit" in message


@pytest.mark.parametrize(
    ("given", "position", "time"),
    [
        ("mysql-bin.000042:1234", "mysql-bin.000042:1234", None),
        ("checkpoint:V1#27#b.000157:1975:-1:2002:6:b.000157:1876#0#0#*#0#9", "b.000157:1975", None),
        (f"{UUID}:1-5:7,\n{UUID}:tag:3", f"{UUID}:1-5:7,{UUID}:tag:3", None),
        ("0-1-100,1-2-7", "0-1-100,1-2-7", None),
        ("2024-05-01T08:00:00", None, MORNING),
        ("2024-05-01 10:00:00+02:00", None, MORNING),
    ],
)
def test_start_positions(given, position, time):
    task = load(MigrationType="cdc", CdcStartPosition=given)
    assert (task.cdc_start_position, task.cdc_start_time) == (position, time)


def test_times_and_stops():
    assert load(MigrationType="cdc", CdcStartTime=1714550400.0).cdc_start_time == MORNING
    for clock in ("server_time", "commit_time"):
        stop = load(CdcStopPosition=f"{clock}:2024-05-01T08:00:00").cdc_stop
        assert stop == CdcStop(**{clock: MORNING})
    assert load(CdcStopPosition="b.000002:4").cdc_stop == CdcStop(position="b.000002:4")


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"CdcStartPosition": "b.000001:4"}, "use the type cdc"),
        ({"CdcStartPosition": "b.000001:4", "CdcStartTime": "2024-05-01"}, "not both"),
        ({"CdcStopPosition": "2024-05-01"}, "commit_time:"),
        ({"CdcStartTime": "01/02/2024"}, "not a time"),
        ({"ReplicationTaskIdentifier": "../up"}, "letters, digits"),
        ({"SourceEndpoint": "mysql://u@db"}, "no tables are chosen"),
        ({"SourceEndpoint": TARGET}, "should be MySQL"),
        ({"TargetEndpoint": None}, "set TargetEndpoint or --target"),
        ({"TableMappings": "absent.json"}, "can't read"),
        ({"source": SOURCE}, "did you mean SourceEndpoint?"),
    ],
)
def test_bad_task_says_why(keys, says):
    assert says in refusal(load, **keys)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(encoding):
    as_json = json.dumps({"SourceEndpoint": SOURCE, "TargetEndpoint": TARGET}, indent="\t")
    for name, text in (("shop.yaml", ENDPOINTS), ("shop.json", as_json)):
        task = load_text(text.replace("\n", "\r\n").encode(encoding), name)
        assert task.target.identity == "postgresql://pg:5432/dw"


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(12))
UNREADABLE = [
    ("t.yaml", "[" * 100_000, "nest"),
    ("t.yaml", "[" * 70 + "]" * 70, "levels deep"),
    ("t.json", "[" * 100_000, "levels deep"),
    ("t.json", "[" * 70 + "]" * 70, "levels deep"),
    ("t.yaml", ALIASES, "500,000 values"),
    ("t.yaml", "#" * 9_000_000, "larger than 8 MB"),
    ("t.yaml", ENDPOINTS * 2, "at line 1: the key SourceEndpoint is given twice"),
    ("t.yaml", f"{ENDPOINTS}---\n{ENDPOINTS}", "several YAML documents"),
    ("t.yaml", "# nothing", "should hold keys"),
    ("t.json", "\n", "is empty"),
    ("t.yaml", b"a: \xe9\n", "save it as UTF-8"),
    ("t.json", '{\n"a": 1,\n}', "not valid JSON"),
]


@pytest.mark.parametrize(("name", "text", "says"), UNREADABLE, ids=[u[2] for u in UNREADABLE])
def test_unreadable_file_says_why(name, text, says):
    assert says in refusal(load_text, text, name)


def test_a_name_stands_for_flags_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PW", "hunter2")
    Path("settings.yaml").write_text("FullLoadSettings: {CommitRate: 7}")
    flags = Flags(
        source="mysql://u:${PW}@db/shop",
        target=TARGET,
        replication_task_settings="settings.yaml",
        state_dir="state",
    )
    task = load_task(None, flags)
    remember_task(task)
    assert "hunter2" not in "".join(path.read_text() for path in Path("state").iterdir())

    monkeypatch.chdir(tmp_path / "xdg")
    assert load_task(task.name) == task
    monkeypatch.delenv("PW")
    assert locate_task(task.name).state_directory == tmp_path / "state"
    assert locate_task(None, flags).name == task.name
    assert locate_task(None, Flags(state_dir=tmp_path / "state")).name == task.name


@pytest.mark.parametrize(
    "source",
    [
        "mysql://u:hunter2@db/shop",
        "mysql://u@db/shop?password=hunter2",
        '{"EngineName": "mysql", "ServerName": "db", "Username": "u", "DatabaseName": "shop",'
        ' "MySQLSettings": {"Password": "hunter2"}}',
    ],
)
def test_inline_password_is_not_remembered(source):
    task = load_task(None, Flags(name="shop", source=source, target=TARGET))
    remember_task(task)
    assert "hunter2" not in "".join(path.read_text() for path in task.state_directory.iterdir())
    assert "give --source again" in refusal(load_task, "shop")
    assert locate_task("shop").state_directory == task.state_directory
    assert load_task("shop", Flags(source=source)) == task


def test_generated_names_tell_servers_apart():
    sources = (SOURCE, "mysql://other:pw@db:3306/shop", "mysql://u@db2/shop")
    first, same, other = (load_task(None, Flags(source=s, target=TARGET)).name for s in sources)
    assert first == same != other


def test_operator_finds_the_task_of_a_systemd_unit(tmp_path, monkeypatch):
    with monkeypatch.context() as unit:
        unit.setenv("STATE_DIRECTORY", str(tmp_path / "system"))
        unit.setenv("PW", "x")
        remember_task(load(SourceEndpoint="mysql://u:${PW}@db/shop"))
    for given in ("shop", "shop.json"):
        assert locate_task(given).state_directory == tmp_path / "system/shop"


def test_unknown_task():
    assert "neither a task file nor a task that has run" in refusal(locate_task, "shop.yml")
    assert "hunter2" not in refusal(load_task, "mysql://u:hunter2@db/shop")
    assert "no task given" in refusal(load_task, None)
