"""Until cli/operate.py imports Progress from its new place."""

from tailrace.model.status import Status
from tailrace.observe.progress import Progress as Progress


class Meter:
    def read(self, status: Status, now: float) -> Progress:
        return Progress.of(status)
