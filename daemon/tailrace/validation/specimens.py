"""The rows behind some differences, found by their hashes."""

import threading
from collections.abc import Awaitable, Callable

import numpy as np
import pyarrow as pa

from tailrace.model.arrow import arrow_schema, take
from tailrace.model.reader import Found
from tailrace.validation.entries import Ints
from tailrace.validation.residue import Mask
from tailrace.validation.view import View


class Specimens:
    """Keeps one copy of each wanted row, with all of the target's columns."""

    def __init__(self, view: View, wanted: Ints) -> None:
        self._view = view
        self._wanted = np.unique(wanted)
        self._places = np.full(len(self._wanted), -1)
        self._unfit: dict[str, Mask] = {}
        self._batches = [pa.RecordBatch.from_pylist([], arrow_schema(view.mapped.columns))]
        self._count = self._from_source = 0
        self._lock = threading.Lock()

    def _index(self, hashes: Ints) -> Ints:
        return self._wanted.searchsorted(hashes).clip(max=len(self._wanted) - 1)

    def offer(self, found: Found, hashes: Ints, *, is_stored: bool) -> None:
        """The source's rows come first."""
        index = self._index(hashes)
        with self._lock:
            rows = np.flatnonzero((self._wanted[index] == hashes) & (self._places[index] < 0))
            if not len(rows):
                return
            index, firsts = np.unique(index[rows], return_index=True)
            found = self._view.widened(found.take(rows[firsts]))
            for name, mask in found.unfit.items():
                self._unfit.setdefault(name, np.zeros(len(self._wanted), np.bool_))[index] = mask
            self._places[index] = self._count + np.arange(len(index))
            self._count += len(index)
            self._from_source += 0 if is_stored else len(index)
            self._batches.append(found.rows)

    async def finish(
        self, as_stored: Callable[[pa.RecordBatch], Awaitable[pa.RecordBatch]]
    ) -> None:
        self._rows = pa.concat_batches(self._batches)
        self._batches.clear()
        rows, split = self._rows.select(self._view.columns), self._from_source
        self._compared = pa.concat_batches([await as_stored(rows[:split]), rows[split:]])

    def has(self, hashes: Ints) -> Mask:
        """The hash 0 stands for no row, which is never lacking."""
        return np.asarray((hashes == 0) | (self._places[self._index(hashes)] >= 0))

    def to_write(self, hashes: Ints) -> pa.RecordBatch:
        return take(self._rows, self._places[self._index(hashes)])

    def compared(self, hashes: Ints) -> Found:
        index = self._index(hashes)
        unfit = {name: mask[index] for name, mask in self._unfit.items()}
        return Found(take(self._compared, self._places[index]), unfit)
