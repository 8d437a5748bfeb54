"""Runs scenarios, each in a database of its own and all in one task.

A scenario is an SQL file, DDL included, that runs in one session. These comment lines steer it:

    -- sources: mysql-8.4 mariadb   Only from these; "mysql" is any version.
    -- targets: databases           Only into these: "databases", "files" or kinds of target.
    -- excludes t                   The task doesn't select that table.
    -- catch up                     The task catches up here. The first time, it loads.
    -- loads t                      That table is loaded after the first time. No other may be.
    -- suspends t: reason           The table ends suspended, with the rows that it has here.
    -- suspends t on files: reason  The same, only on these targets.

At the end every other table must equal the source's. A scenario that suspends nothing also runs
to its end in a second database before the task starts, so its outcome is loaded too.
"""

import re
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.support.equality import assert_equal
from tests.support.kinds import DATABASE_TARGETS
from tests.support.source import Source
from tests.support.task import table_mappings

FOLDER = Path(__file__).parent
_DIRECTIVE = re.compile(r"(?m)^-- (sources:|targets:|excludes |catch up$|loads |suspends )(.*)$")
_SUSPENSION = re.compile(r"(\S+)(?: on ([^:]+))?: (.+)")
_COMMENT = re.compile(r"(?m)^-- .*$")


def _is_among(target, kinds):
    family = "databases" if target.kind in DATABASE_TARGETS else "files"
    return not kinds or not {target.kind, family}.isdisjoint(kinds)


@dataclass(frozen=True)
class Scenario:
    path: Path

    def __str__(self):
        return str(self.path.relative_to(FOLDER))

    @cached_property
    def steps(self):
        """(directive, its argument) or ("sql", statements), in order."""
        first, *rest = _DIRECTIVE.split(self.path.read_text())
        steps = [("sql", first)]
        for word, argument, sql in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            steps += [(word.strip(": "), argument.strip()), ("sql", sql)]
        return [(word, text) for word, text in steps if word != "sql" or _has_sql(text)]

    def words(self, directive):
        return [word for name, text in self.steps if name == directive for word in text.split()]

    def suits(self, server, target):
        sources = self.words("sources") or [server.kind]
        kinds = {server.kind, f"{server.kind}-{server.version}"}
        return not kinds.isdisjoint(sources) and _is_among(target, self.words("targets"))


def _has_sql(text):
    return bool(_COMMENT.sub("", text).strip())


def find_scenarios(pattern=""):
    paths = sorted(FOLDER.rglob("*.sql"))
    return [scenario for path in paths if re.search(pattern, str(scenario := Scenario(path)))]


class Play:
    """One scenario in one database. It is also that database as the target should have it."""

    def __init__(self, scenario, source, target, way):
        self.scenario, self.source, self.target, self.way = scenario, source, target, way
        self._steps = iter(scenario.steps)
        self._suspensions = {}  # By table: the reason, its definition and its last good rows.

    def advance(self):
        """Run up to the next "catch up". False if there was nothing left to run."""
        ran = False
        for word, text in self._steps:
            ran = True
            if word == "catch up":
                break
            if word == "sql":
                self._run(text)
            elif word == "suspends":
                table, kinds, reason = _SUSPENSION.fullmatch(text).groups("")
                if _is_among(self.target, kinds.split()):
                    frozen = self.source.describe(table), self.source.rows(table)
                    self._suspensions[table] = reason, *frozen
        return ran

    def _run(self, sql):
        try:
            self.source.run_script(_COMMENT.sub("", sql))
        except Exception as error:
            error.add_note(f"in {self.scenario}")
            raise

    def describe(self, table):
        stopped = self._suspensions.get(table)
        return stopped[1] if stopped else self.source.describe(table)

    def rows(self, table):
        stopped = self._suspensions.get(table)
        return stopped[2] if stopped else self.source.rows(table)

    def problems(self, errors, loads):
        """`errors` and `loads` are by "schema.table"."""
        tables = {*self.source.tables(), *self._suspensions} - {*self.scenario.words("excludes")}
        assert tables, f"{self.scenario} leaves no table to judge"
        for table in sorted(tables):
            name = f"{self.source.name}.{table}"
            reason, error = self._suspensions.get(table, [None])[0], errors.get(name)
            is_loaded_later = self.way == "changes" and table in self.scenario.words("loads")
            if reason and reason not in (error or ""):
                yield f"{table} should be suspended for {reason!r}, but its error is {error!r}"
            elif error and not reason:
                yield f"{table} is suspended: {error}"
            elif loads[name] and not is_loaded_later:
                yield f"{table} was loaded, in place of following the log"
            else:
                try:
                    assert_equal(self, self.target, [table])
                except Exception as difference:
                    yield f"{table}: {difference}"


def play(scenarios, source, target, make_task, *, live=False):
    """The changes wait in the log, or with `live` are made while the task runs."""
    scenarios = [scenario for scenario in scenarios if scenario.suits(source.server, target)]
    assert scenarios, "no scenario suits this source and target"
    with ExitStack() as stack:

        def stage(scenario, way, number):
            database = Source(source.server, f"{source.name}_{way}_{number}")
            return Play(scenario, stack.enter_context(database), target, way)

        plays = [stage(scenario, "changes", n) for n, scenario in enumerate(scenarios)]
        for number, scenario in enumerate(scenarios):
            if not scenario.words("suspends"):
                plays.append(loaded := stage(scenario, "load", number))
                while loaded.advance():
                    pass
        task = make_task(TableMappings=_mappings(source, plays))
        _advance(plays)
        _catch_up(task)
        first_loads = len(task.events("load started"))
        while _advance(plays, task if live else None):
            _catch_up(task)

        loads = Counter(event["table"] for event in task.events("load started")[first_loads:])
        errors = {
            f"{table['schema']}.{table['table']}": table["error"]
            for table in task.status()["tables"]
            if table["state"] == "suspended"
        }
        problems = [
            f"{each.scenario}, by {each.way}: {problem}"
            for each in plays
            for problem in each.problems(errors, loads)
        ]
        assert not problems, "\n".join(problems)


def _advance(plays, live_task=None):
    if live_task:
        live_task.start().wait_for_status(lambda status: status["phase"] == "streaming")
    ran = [each.advance() for each in plays]
    if live_task:
        live_task.terminate()
    return any(ran)


def _catch_up(task):
    done = task.catch_up(expect=None, timeout=200)
    assert done.returncode == 0 or "suspended" in done.stderr, done.stderr[-6000:]


def _mappings(source, plays):
    exclusions = [
        {
            "rule-type": "selection",
            "object-locator": {"schema-name": each.source.name, "table-name": table},
            "rule-action": "exclude",
        }
        for each in plays
        for table in each.scenario.words("excludes")
    ]
    return table_mappings(f"{source.name}%", rules=exclusions)
