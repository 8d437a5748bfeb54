"""Holds a table's entries on disk, and gives back those that may not cancel out.

Keys fall into buckets, each with the sum of the source's hashes less the target's. Where that is
zero and nothing changed, the entries are never read again. No order of rows matters.
"""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import IO

import numpy as np

from tailrace.model.errors import ActionNeeded
from tailrace.validation.entries import KEY, VALUE, Ints, Side

_BUCKETS = 1 << 16
_ENTRY_BYTES = 24
_IN_MEMORY = 4 << 20


class Tally:
    """Its methods may be called from any thread."""

    def __init__(self, folder: Path, group_entries: int = 1 << 18) -> None:
        self._folder = folder if folder.is_dir() else Path(tempfile.gettempdir())
        self._group_entries = group_entries
        self._spool, self._grouped = self._file(), self._file()
        self._lock = threading.Lock()
        self._sums, self._counts = np.zeros((2, _BUCKETS), np.int64)
        self._changed = np.zeros(_BUCKETS, np.bool_)

    def _file(self) -> IO[bytes]:
        return tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=str(self._folder))

    def close(self) -> None:
        self._spool.close()
        self._grouped.close()

    @contextmanager
    def _on_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ActionNeeded(
                f"can't write to {self._folder}: {error.strerror}",
                hint="validation needs up to 96 bytes there for each row of a table",
            ) from None

    def add(self, entries: Ints, side: Side) -> None:
        if not len(entries):
            return
        buckets = _buckets(entries)
        values = entries[:, VALUE] * (1 if side is Side.SOURCE else -1)
        with self._lock, self._on_disk():
            self._spool.write(entries.data.cast("B"))
            np.add.at(self._counts, buckets, 1)
            if side in (Side.SOURCE, Side.TARGET):
                np.add.at(self._sums, buckets, values)
            else:
                self._changed[buckets] = True

    def groups(self) -> Iterator[Iterator[Ints]]:
        """All entries of a key are in one group, in the order in which they were added.

        A group comes in several slices only if some key has very many.
        """
        counts = self._counts * (self._changed | (self._sums != 0))
        if not counts.any():
            return
        firsts = np.cumsum(counts) - counts
        _, leaders, group_of = np.unique(
            firsts // self._group_entries, return_index=True, return_inverse=True
        )
        bounds = np.append(firsts[leaders], counts.sum())
        with self._on_disk():
            self._distribute(counts > 0, group_of.astype(np.uint16), bounds[:-1].copy())
        yield from (self._slices(start, stop) for start, stop in pairwise(bounds) if start < stop)

    def _slices(self, start: int, stop: int) -> Iterator[Ints]:
        for at in range(start, stop, step := 2 * self._group_entries):
            self._grouped.seek(at * _ENTRY_BYTES)
            yield _read(self._grouped, min(step, stop - at))

    def _distribute(self, wanted: np.ndarray, group_of: np.ndarray, places: Ints) -> None:
        self._spool.seek(0)
        while len(entries := _read(self._spool, self._group_entries)):
            entries = entries.compress(wanted[_buckets(entries)], axis=0)
            groups = group_of[_buckets(entries)]
            entries = entries.take(np.argsort(groups, kind="stable"), axis=0)
            for group, (start, stop) in enumerate(pairwise([0, *np.cumsum(np.bincount(groups))])):
                if start < stop:
                    self._grouped.seek(places[group] * _ENTRY_BYTES)
                    self._grouped.write(entries[start:stop].data.cast("B"))
                    places[group] += stop - start


def _buckets(entries: Ints) -> Ints:
    return entries[:, KEY] & (_BUCKETS - 1)


def _read(file: IO[bytes], count: int) -> Ints:
    return np.frombuffer(file.read(count * _ENTRY_BYTES), np.int64).reshape(-1, 3)
