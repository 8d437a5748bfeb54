"""Differences as people read them: by key and column."""

from os.path import commonprefix

import numpy as np
import pyarrow as pa

from tailrace.mapping.convert import to_text
from tailrace.model.reader import Found
from tailrace.model.schema import BYTE_KINDS, Column
from tailrace.model.strings import as_text
from tailrace.validation.report import RowDifference
from tailrace.validation.residue import Differences, Flaw, Mask
from tailrace.validation.specimens import Specimens
from tailrace.validation.view import View
from tailrace.wire.hashing import absorb

_SHOWN = 200  # Characters of a value.
_SHOWN_OF_KEY = 3072  # As long as a key can be.
_UNFIT = "(a value that the source's type can't hold)"


def unequal_columns(specimens: Specimens, differing: Differences) -> dict[str, Mask]:
    def hashes(found: Found, name: str) -> np.ndarray:
        result = np.ones(len(differing), np.int64)
        absorb(result, found.rows.column(name), found.unfit.get(name))
        return result

    ours, theirs = (specimens.compared(differing[side]) for side in ("expected", "actual"))
    names = ours.rows.schema.names if len(differing) else []
    return {name: hashes(ours, name) != hashes(theirs, name) for name in names}


def listed(view: View, specimens: Specimens, found: Differences) -> list[RowDifference]:
    if not len(found):
        return []
    rows = specimens.compared(np.where(found["actual"], found["actual"], found["expected"]))
    keys = {name: _texts(view, rows, name) for name in view.key or view.columns}
    most = _SHOWN_OF_KEY if view.key else _SHOWN
    result = [
        RowDifference(
            Flaw(flaw).name.lower(),
            {name: _cut(texts[row], 0, most) for name, texts in keys.items()},
            copies,
        )
        for row, (flaw, copies) in enumerate(found[["flaw", "copies"]].tolist())
    ]
    differing = np.flatnonzero(found["flaw"] == Flaw.DIFFERING)
    for name, unequal in unequal_columns(specimens, found[differing]).items():
        if len(chosen := differing[unequal]):
            ours, theirs = (
                _texts(view, specimens.compared(found[side][chosen]), name)
                for side in ("expected", "actual")
            )
            for row, one, other in zip(chosen, ours, theirs, strict=True):
                # Long values are shown from just before where they part.
                common = len(commonprefix([one or "", other or ""]))  # noqa: RUF071
                start = common - _SHOWN // 4 if common >= _SHOWN else 0
                result[row].columns[name] = {
                    "source": _cut(one, start, _SHOWN),
                    "target": _cut(other, start, _SHOWN),
                }
    return sorted(result, key=lambda row: [(len(v or ""), v or "") for v in row.key.values()])


def _texts(view: View, found: Found, name: str) -> list[str | None]:
    texts: list[str | None] = _printed(found.rows.column(name), view.mapped.column(name))
    for row in np.flatnonzero(found.unfit.get(name, ())):
        texts[row] = _UNFIT
    return texts


def _printed(values: pa.Array, column: Column) -> list[str | None]:
    is_bytes = column.kind in BYTE_KINDS
    text = as_text(values) if is_bytes else to_text(values, column)
    return [
        None if value is None else value.decode(errors="backslashreplace")
        for value in text.view(pa.large_binary()).to_pylist()
    ]


def _cut(text: str | None, start: int, most: int) -> str | None:
    if text is None:
        return None
    return "…" * bool(start) + text[start : start + most] + "…" * (len(text) > start + most)
