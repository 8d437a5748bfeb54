"""When the log first changes each of some keys, after the position that was compared."""

import numpy as np

from tailrace.model.changes import Changes
from tailrace.model.position import Position
from tailrace.model.reader import Found
from tailrace.validation.comparison import Comparison
from tailrace.validation.entries import KEY, Ints, Side
from tailrace.validation.residue import Mask
from tailrace.validation.trail import Gaps

_NEVER = 2**62


class Touches:
    def __init__(self, comparison: Comparison, keys: Ints) -> None:
        self.gaps = Gaps()
        self._comparison, self._reach = comparison, comparison.start
        self._keys = np.unique(keys)
        self._ordinals: Ints = np.full(len(self._keys), _NEVER)
        self._times = self._ordinals.copy()

    async def read_to(self, end: Position) -> None:
        comparison = self._comparison
        assert self._reach
        await comparison.bench.trail.read(comparison.view, self._reach, end, self._note, self.gaps)
        self._reach = max(self._reach, end)

    async def _note(self, changes: Changes) -> None:
        comparison, view = self._comparison, self._comparison.view
        rows = await comparison.as_stored(changes.rows.select(view.key or view.columns))
        keys = comparison.hasher.entries(Found(rows), view.key, Side.LOG)[:, KEY]
        ours = np.isin(keys, self._keys)
        index = self._keys.searchsorted(keys[ours])
        np.minimum.at(self._ordinals, index, changes.ordinals[ours])
        np.minimum.at(self._times, index, changes.stamps["time"][ours])

    def before(self, position: Position, keys: Ints) -> Mask:
        return self._ordinals[self._keys.searchsorted(keys)] < position.ordinal

    def first_times(self, keys: Ints) -> Ints:
        return self._times[self._keys.searchsorted(keys)]
