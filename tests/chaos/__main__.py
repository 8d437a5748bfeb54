"""Kills and faults under a random workload, and the bounds on what a task uses."""

import argparse
import random
import sys
import tempfile

from tests.chaos import bounds
from tests.chaos.campaign import campaign
from tests.chaos.rig import Rig
from tests.support import kinds
from tests.support.accounts import isolate_aws
from tests.support.process import exit_on_sigterm
from tests.support.servers import MariaDB
from tests.support.task import Task

BOUNDS = {case.__name__: case for case in (bounds.transaction, bounds.backlog, bounds.soak)}


def _add_kinds(parser, flag, known, default):
    def parse(text):
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"no kind is called {unknown.pop()}")
        return text.split(",")

    usable = [kind for kind in default if kind != "mariadb" or MariaDB.program()]
    parser.add_argument(flag, type=parse, default=usable, help=f"some of {','.join(known)}")


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    options = commands.add_parser("campaign", help="random kills and other faults")
    options.add_argument("--kills", type=int, default=1000)
    options.add_argument("--faults", type=int, default=200)
    options.add_argument("--seed", type=int, default=random.randrange(10**6))
    _add_kinds(options, "--sources", kinds.SOURCES, kinds.SOURCES)
    _add_kinds(options, "--targets", kinds.TARGETS, kinds.TARGETS)
    for name, case in BOUNDS.items():
        options = commands.add_parser(name, help=case.__doc__)
        options.add_argument("--scale", type=float, default=1, help="multiplies its size")
        known = [kind for kind in kinds.TARGETS if kind != "s3-csv"]
        _add_kinds(options, "--targets", known, ["postgres"])
    return parser.parse_args(sys.argv[1:] or ["campaign"])


def measure(rig, case, scale, target_kind):
    with (
        rig.ends("mysql-gtid", target_kind) as ends,
        tempfile.TemporaryDirectory(prefix="tailrace-chaos-") as folder,
        Task(folder, *ends, ReplicationTaskSettings=bounds.SETTINGS) as task,
    ):
        if not hasattr(task.target, "sql"):
            task.target.settings["CdcMaxBatchInterval"] = 5
        return case(task, scale)


def main():
    given = parse_arguments()
    isolate_aws()
    exit_on_sigterm()
    with Rig() as rig:
        if case := BOUNDS.get(given.command):
            results = [measure(rig, case, given.scale, kind) for kind in given.targets]
            return all(results)
        return campaign(rig, given.kills, given.faults, given.seed, given.sources, given.targets)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
