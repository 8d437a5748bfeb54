"""One task's life under random kills and faults, judged by its target's contents."""

import json
import os
import shutil
import signal
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from random import Random

from tests.chaos import probes, workload
from tests.support.equality import assert_equal
from tests.support.forked import Forked
from tests.support.proxy import Proxy
from tests.support.task import Task
from tests.support.waiting import wait_until

SETTINGS = {
    "ChangeProcessingTuning": {"MemoryLimitTotal": 0.1, "MemoryKeepTime": 0.1},
    "StreamBufferSettings": {"StreamBufferSizeInMB": 0.05},
    "FullLoadSettings": {"MaxFullLoadSubTasks": 3},
    "ErrorBehavior": {"RecoverableErrorInterval": 0.1, "RecoverableErrorThrottlingMax": 0.3},
}
_IN_THE_CLEAR = "?SslMode=none&ConnectionTimeout=2"  # So that a proxy can see a commit.
_AIM_SECONDS = 1.0  # After that, a kill that hasn't met its phase comes anyway.


@dataclass
class Tally:
    kills: Counter = field(default_factory=Counter)  # By target.
    phases: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)
    work: Counter = field(default_factory=Counter)


class Round:
    def __init__(self, source, target, folder, seed, tally):
        self.source, self.target, self.folder, self.tally = source, target, folder, tally
        self.seed, self.random = seed, Random(seed)
        self._migrations = workload.Migrations(source, Random(seed))
        self._reloaded = self.random.choice(workload.RELOADABLE)
        self._is_database = hasattr(target, "connect")
        self._source_restarts = 0
        self._caught_up = set()

    def run(self, kills, faults):
        workload.create_tables(self.source)
        with ExitStack() as stack:
            self._set_up(stack)
            plan = [self._kill] * kills + [self._fault] * faults
            self.random.shuffle(plan)
            writer = workload.StubbornWriter(
                self.source, self.seed, lambda: not self._source_restarts
            )
            with workload.Auditor(self.target, self._has_the_money) as auditor:
                with writer:
                    for step in plan:
                        step()
                        assert not auditor.wrong, f"a reader saw the totals {auditor.wrong}"
                    self._wait_until(lambda: self._has_the_money() and self.probes["windows"])
                self.task.terminate()
                self.task.catch_up(timeout=180)
            self._judge(auditor)
            self.tally.work["source transactions"] += writer.commits.total()

    def _set_up(self, stack):
        source, target = self.source, self.target
        self.links = {"source": stack.enter_context(Proxy(source.server))}
        keys = {"SourceEndpoint": self.links["source"].reroute(source.url) + _IN_THE_CLEAR}
        if hasattr(target, "server"):
            link = self.links["target"] = stack.enter_context(Proxy(target.server))
            target.environment = {name: link.reroute(v) for name, v in target.environment.items()}
        if self._is_database:
            keys["TargetEndpoint"] = link.reroute(target.url) + _IN_THE_CLEAR
        else:
            target.settings["CdcMaxBatchInterval"] = 0.3
        keys |= {"ReplicationTaskSettings": SETTINGS, "Tailrace": {"SegmentRows": 200}}
        self.task = stack.enter_context(Task(self.folder, source, target, **keys))
        self.probes = probes.Probes(self.folder / "probes")

    def _judge(self, auditor):
        assert not auditor.wrong, f"a reader saw the totals {auditor.wrong}"
        assert auditor.readings or not self._is_database, "the total was never read"
        rows = assert_equal(self.source, self.target)
        for line in self.task.log.read_text().splitlines():
            assert "Traceback" not in line, line
        done, may_reload = set(), (self._reloaded, "shapes", "scratch")
        for event in self.task.events():
            name = event.get("table", "").partition(".")[2]
            if event["event"] == "table caught up":
                done.add(name)
            elif event["event"] == "load started" and name in done:
                assert name in may_reload, f"{name} was loaded again, unasked"
        self.tally.work.update(
            {"readings of the total": auditor.readings, "rows compared": sum(rows.values())}
        )

    def _has_the_money(self):
        """The accounts' tables have caught up, so that their total is promised from now on."""
        if not self._caught_up.issuperset(workload.MONEY):
            for line in self.task.log.read_text().split("\n")[:-1]:
                if '"table caught up"' in line:
                    self._caught_up.add(json.loads(line)["table"].partition(".")[2])
        return self._caught_up.issuperset(workload.MONEY)

    def _start(self, aim=None, skips=0, delay=0):
        task, path = self.task, self.folder / "probes"
        self.probes = probes.Probes(path)
        prepare = partial(probes.install, path, aim, skips, delay)
        environment = os.environ | task.environment
        task.process = Forked(["run", str(task.file)], environment, task.log, task.log, prepare)

    def _wait_until(self, condition):
        """Meanwhile, start the daemon again as systemd would: a start can fail, with code 1."""

        def holds():
            if not self.task.running:
                if self.task.process:
                    self.task.wait(expect=1)
                self._start()
            return condition()

        wait_until(holds, 90, "the task to go on", interval=0.02)

    def _kill(self):
        task, random = self.task, self.random
        aim = random.choice([*probes.PHASES, None, None, None])
        skips, delay = random.choice([0, 0, 1, 2]), random.expovariate(300)
        seconds, choice = random.uniform(0, 0.5), random.random()
        if aim and task.running:
            task.terminate()
        self._provoke(aim, choice)
        if not task.running:
            once = aim in ("taking the lease", "swapping in a reload", "applying DDL")
            self._start(aim, 0 if once or self._caught_up else skips, delay)
        deadline = time.monotonic() + (_AIM_SECONDS if aim else seconds)
        while task.running and time.monotonic() < deadline:
            time.sleep(0.01)
        task.process.kill()
        if (code := task.wait(expect=None)) != -signal.SIGKILL:
            assert code == 1, f"exited with {code}\n{task.log_tail()}"
            return self._kill()
        self.tally.kills[self.target.kind] += 1
        self.tally.phases.update(self.probes.phases())
        return None

    def _provoke(self, aim, choice):
        """Give the next life of the daemon a reason to enter that phase."""
        if aim == "applying DDL" or (aim is None and choice < 0.3):
            self._count("DDL statements", self._migrations.exact)
        elif aim == "using the spill":
            self.source.sql(f"UPDATE notes SET edits = edits + 1 WHERE id % 3 = {int(choice * 3)}")
        elif aim in (None, "taking the lease", "applying changes") or not self._has_the_money():
            pass
        elif choice < 0.3 and aim != "swapping in a reload":
            self._count("DDL statements", self._migrations.new_table)
        elif choice < 0.6:
            self._count("DDL statements", self._migrations.lossy)
        else:
            name = f"{self.source.name}.{self._reloaded}"
            self._count("reloads asked for", lambda: self.task.command("reload", name))

    def _count(self, what, action):
        action()
        self.tally.work[what] += 1

    def _fault(self):
        end, seconds = self.random.choice(list(self.links)), self.random.uniform(0, 1)
        faults = {
            f"{end} link cut": self._cut,
            f"{end} stalled": self._stall,
            f"{end} restarted": self._restart,
            f"{end} crashed": partial(self._restart, crash=True),
            "state folder lost": self._lose_state,
            "state folder damaged": self._damage_state,
        }
        if end == "source" or self._is_database:  # The AWS SDK waits for a whole minute.
            faults[f"{end} link black-holed"] = self._black_hole
        if end == "target":
            faults["commit's answer lost"] = self._lose_answer
        name = self.random.choice(list(faults))
        self._wait_until(lambda: self.probes["windows"])
        faults[name](end, seconds)
        life, windows = self.probes, self.probes["windows"]
        self._wait_until(lambda: self.probes["windows"] > windows * (self.probes is life))
        self.tally.faults[name] += 1

    def _cut(self, end, seconds):
        self.links[end].cut(refuse=True)
        time.sleep(seconds / 2)
        self.links[end].restore()

    def _stall(self, end, seconds):
        self.links[end].freeze()
        time.sleep(seconds * 3)
        self.links[end].restore()

    def _black_hole(self, end, _):
        life, connections = self.probes, self.probes["connections"]
        self.links[end].black_hole()
        self._wait_until(lambda: self.probes["connections"] > connections * (self.probes is life))

    def _lose_answer(self, end, _):
        def commits(request):
            if self._is_database:
                return b"COMMIT" in request.replace(b"COMMITTED", b"")
            return request.startswith(b"PUT") and b"/state.jsonl.gz " in request

        link, lost = self.links[end], self.links[end].answers_lost
        link.lose_answer(commits)
        self._wait_until(lambda: link.answers_lost > lost)

    def _restart(self, end, _, crash=False):
        server = getattr(self, end).server
        self._source_restarts += end == "source"
        server.crash() if crash else server.stop()
        server.start()

    def _lose_state(self, *_):
        # Without the folder's identity, a killed task would wait for S3's lease to run out.
        self.task.kill() if self._is_database else self.task.terminate()
        shutil.rmtree(self.task.state)

    def _damage_state(self, _, fraction):
        self.task.kill()
        for path in [*self.task.state.glob("spill*"), *self.task.state.glob("*.json")]:
            with path.open("r+b") as file:
                file.seek(int(path.stat().st_size * fraction))
                file.write(bytes(range(64)))
