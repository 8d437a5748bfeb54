"""The record that keeps a task from writing to a target that has become production."""

from dataclasses import dataclass

from tailrace.model.errors import ActionNeeded
from tailrace.model.progress import Records

SEAL = '["seal"]'


@dataclass(frozen=True)
class Seal:
    time: str
    position: str
    finished: bool = False  # The target has its foreign keys and counters.


def refuse_if_sealed(task: str, records: Records) -> None:
    if SEAL in records:
        raise ActionNeeded(
            f"task {task} has been cut over, so its target may hold production data",
            hint=f"if nothing else has written there, `tailrace cutover {task} --undo` unseals it",
        )
