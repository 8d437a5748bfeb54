"""Shows what a daemon was doing when it died, and lets it be killed inside a chosen phase.

The probes go around the daemon's own methods, in its process, and count in a mapped file.
"""

import mmap
import os
import signal
import threading
from functools import wraps

from tailrace.pipeline import attempt
from tailrace.pipeline.spill import Spill
from tailrace.targets.files.target import FilesTarget
from tailrace.targets.mysql.target import MySqlTarget
from tailrace.targets.postgres.target import PostgresTarget

TARGETS = (PostgresTarget, MySqlTarget, FilesTarget)
PHASES = {
    "taking the lease": (TARGETS, ["acquire"]),
    "preparing a table": (TARGETS, ["prepare"]),
    "loading a segment": (TARGETS, ["load"]),
    "building keys": (TARGETS[:2], ["finish_load", "finish_catch_up"]),
    "applying changes": (TARGETS, ["apply"]),
    "applying DDL": (TARGETS, ["alter"]),
    "swapping in a reload": (TARGETS, ["promote"]),
    "using the spill": ((Spill,), ["write", "read", "delete"]),
}
UNSAVED = "between a commit and the checkpoint"
SLOTS = [*PHASES, UNSAVED, "connections", "windows"]


def _map(path):
    with path.open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("i")


class Probes:
    """The driver's side, for one life of the daemon."""

    def __init__(self, path):
        path.unlink(missing_ok=True)
        path.write_bytes(bytes(4 * len(SLOTS)))
        self._counts = _map(path)

    def __getitem__(self, name):
        return self._counts[SLOTS.index(name)]

    def phases(self):
        found = [name for name in [*PHASES, UNSAVED] if self[name]]
        return found or ["waiting" if self["connections"] else "starting"]


def install(path, aim, skips, delay):
    """The daemon's side. It dies `delay` seconds into the phase `aim`, after `skips` of those."""
    counts, entered = _map(path), iter(range(10**9))

    def around(method, phase):
        @wraps(method)
        async def probed(*arguments, **options):
            if method.__name__ == "delete" and not arguments[1]:
                return await method(*arguments, **options)
            counts[SLOTS.index(phase)] += 1
            if phase == aim and next(entered) == skips:
                threading.Timer(delay, os.kill, [os.getpid(), signal.SIGKILL]).start()
            try:
                result = await method(*arguments, **options)
            finally:
                counts[SLOTS.index(phase)] -= 1
            counts[SLOTS.index("connections")] += method.__name__ == "acquire"
            counts[SLOTS.index("windows")] += method.__name__ == "apply"
            counts[SLOTS.index(UNSAVED)] |= method.__name__ in ("load", "apply", "alter")
            return result

        return probed

    for phase, (classes, names) in PHASES.items():
        for owner in classes:
            for name in names:
                setattr(owner, name, around(getattr(owner, name), phase))

    def write_checkpoint(*arguments, write=attempt.write_checkpoint):
        counts[SLOTS.index(UNSAVED)] = 0
        write(*arguments)

    attempt.write_checkpoint = write_checkpoint
