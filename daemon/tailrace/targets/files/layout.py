"""Which key each file gets. Keys are relative to the target's folder."""

import re
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from urllib.parse import quote
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from tailrace.config.files_endpoint import CompressionType, DataFormat, FilesEndpoint
from tailrace.config.task import Task
from tailrace.model.progress import Segment
from tailrace.model.rejection import is_control_table
from tailrace.model.schema import TableName
from tailrace.model.share import MOST_SHARES

# Athena and Spark pass over folders that begin with an underscore.
OWN_FOLDER = "_tailrace"
SHARES_FILE = f"{OWN_FOLDER}/%shares.json"  # No task's folder has this name.
STATE_FILE = "state.jsonl.gz"

_UNSAFE = re.compile(r"[/\\%\x00-\x1f\x7f-\x9f\ufffe\uffff]")
_LOAD_KEY = re.compile(r"((?:.*/)?(?:SEGMENT\d+_)?LOAD)([0-9A-F]{8})\.[^/]+")
_CHANGE_KEY = re.compile(r"(?:.*/)?(?:CDC_TXN-)?(\d{8})-?(\d{6})(\d{3})\d?\.[^/]+")
_DATE_PARTS = {"YYYY": "%Y", "MM": "%m", "DD": "%d", "HH": "%H"}
_DATE_DELIMITERS = {"SLASH": "/", "DASH": "-", "UNDERSCORE": "_", "NONE": ""}
# Every zone in use is a whole number of these away from UTC.
_QUARTER_HOUR = 900
_SLOT_SHIFT = 24


def folder_name(name: str) -> str:
    """One level of a path, whatever the name holds. Different names stay different."""
    if name in (".", "..", OWN_FOLDER):
        return f"%{ord(name[0]):02X}{name[1:]}"
    return _UNSAFE.sub(lambda found: quote(found[0], safe=""), name)


def load_series(segment: Segment) -> str:
    """What precedes the number in the names of a segment's files, within the table's folder."""
    if segment.name:
        return f"{folder_name(segment.name)}/LOAD"
    return f"SEGMENT{segment.number}_LOAD" if segment.ranged else "LOAD"


def parse_load_name(name: str) -> tuple[str, int] | None:
    found = _LOAD_KEY.fullmatch(name)
    return (found[1], int(found[2], 16)) if found else None


def parse_change_name(name: str) -> str | None:
    """The moment in a CDC file's name, as YYYYMMDD-HHMMSSmmm."""
    found = _CHANGE_KEY.fullmatch(name)
    return f"{found[1]}-{found[2]}{found[3]}" if found else None


def first_load_number(slot: int | None) -> int:
    return ((slot or 0) << _SLOT_SHIFT) + 1


def is_in_slot(name: str, slot: int | None) -> bool:
    """Shares of a table keep apart by a load's first two digits, and a CDC file's last two."""
    if slot is None:
        return True
    if load := parse_load_name(name):
        return load[1] >> _SLOT_SHIFT == slot
    moment = parse_change_name(name)
    return moment is not None and int(moment[-2:]) == slot


class Layout:
    def __init__(self, task: Task, endpoint: FilesEndpoint) -> None:
        self._endpoint = endpoint
        self._schema = task.settings.target_metadata.target_schema
        self.own = f"{OWN_FOLDER}/{folder_name(task.name)}/"
        self.transactions = f"{endpoint.cdc_path}/" if endpoint.preserve_transactions else None
        self._csv = ".csv.gz" if endpoint.compression_type is CompressionType.GZIP else ".csv"
        self.extension = ".parquet" if endpoint.data_format is DataFormat.PARQUET else self._csv
        dated = endpoint.date_partition_enabled
        self._zone = ZoneInfo(endpoint.date_partition_timezone) if dated else UTC
        parts = re.findall("|".join(_DATE_PARTS), endpoint.date_partition_sequence)
        delimiter = _DATE_DELIMITERS[endpoint.date_partition_delimiter]
        self._date_format = delimiter.join(_DATE_PARTS[part] for part in parts) + "/"

    def renamed(self, table: TableName) -> TableName:
        return TableName(self._schema or table.schema, table.table)

    def prefix(self, table: TableName) -> str:
        if is_control_table(table):
            return f"{self.own}{table.table}/"
        return "".join(f"{folder_name(name)}/" for name in self.renamed(table))

    def url(self, key: str) -> str:
        return f"{self._endpoint.identity.removesuffix('/')}/{key}"

    def history(self) -> str:
        return f"{self.own}history/{datetime.now(UTC):%Y%m%d-%H%M%S%f}/"

    def next_moment(self, last: str, slot: int | None) -> str:
        """The name of a CDC file written now. It sorts after `last`, whatever the clock does."""
        time = datetime.now(self._zone)
        if _moment(time) <= last:
            previous = datetime.strptime(last, "%Y%m%d-%H%M%S%f").replace(tzinfo=UTC)
            time = previous + timedelta(milliseconds=1)
        delay = 0 if slot is None else (slot - time.microsecond // 1000) % MOST_SHARES
        return _moment(time + timedelta(milliseconds=delay))

    def transactions_key(self, moment: str) -> str:
        return f"{self.transactions}CDC_TXN-{moment.replace('-', '')}{self._csv}"

    def date_runs(self, times: NDArray[np.int64]) -> list[tuple[str, int, int]]:
        """The folder, start and end of each run of changes that share a date folder."""
        if not self._endpoint.date_partition_enabled:
            return [("", 0, len(times))]
        quarters = times // (_QUARTER_HOUR * 1_000_000)
        runs: list[tuple[str, int, int]] = []
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(quarters)) + 1), len(times)]):
            date = datetime.fromtimestamp(int(quarters[start]) * _QUARTER_HOUR, self._zone)
            folder = date.strftime(self._date_format)
            first = runs.pop()[1] if runs and runs[-1][0] == folder else int(start)
            runs.append((folder, first, int(stop)))
        return runs


def _moment(time: datetime) -> str:
    return f"{time:%Y%m%d-%H%M%S%f}"[:-3]
