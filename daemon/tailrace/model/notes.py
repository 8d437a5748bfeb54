"""What the log says about row images beside their values, as hidden columns of their batch.

Most batches have none. A note that bears a column's name marks the images that leave that column
out, as under binlog_row_image=MINIMAL. Its value there is NULL, which must not be written. Notes
reach only targets that asked for partial rows, and an inserted row is always whole.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.model.arrow import bitmap, flags
from tailrace.model.errors import BadValue

Notes = dict[str, NDArray[np.bool_]]

UNCHECKED = ""  # The note on images that were written with foreign key checks off.
FULL_IMAGES = "keep binlog_row_image=FULL in every session"
_HIDDEN = "\0"  # No column's name has this character.


def notes(rows: pa.RecordBatch) -> Notes:
    return {
        name[1:]: flags(rows.column(index))
        for index, name in enumerate(rows.schema.names)
        if name.startswith(_HIDDEN)
    }


def absences(rows: pa.RecordBatch) -> Notes:
    """For each column that some image leaves out, which images do."""
    return {name: mask for name, mask in notes(rows).items() if name != UNCHECKED and mask.any()}


def has_notes(rows: pa.RecordBatch) -> bool:
    return bool(rows.num_columns) and str(rows.schema.field(-1).name).startswith(_HIDDEN)


def without_notes(rows: pa.RecordBatch) -> pa.RecordBatch:
    if not has_notes(rows):
        return rows
    return rows.select([n for n, name in enumerate(rows.schema.names) if name[0] != _HIDDEN])


def with_notes(rows: pa.RecordBatch, added: Notes) -> pa.RecordBatch:
    if not added:
        return rows
    masks = [pa.Array.from_buffers(pa.bool_(), len(m), [None, bitmap(m)]) for m in added.values()]
    return pa.record_batch(rows.columns + masks, rows.schema.names + [_HIDDEN + n for n in added])


def carry_notes(
    rows: pa.RecordBatch, mapped: pa.RecordBatch, names: Mapping[str, str]
) -> pa.RecordBatch:
    """Give `mapped` the notes of `rows`. `names` has the new name of each column that is kept."""
    names = {**names, UNCHECKED: UNCHECKED}
    return with_notes(mapped, {names[n]: mask for n, mask in notes(rows).items() if n in names})


def with_same_notes(batches: Sequence[pa.RecordBatch]) -> Sequence[pa.RecordBatch]:
    if not any(map(has_notes, batches)):
        return batches
    found = [notes(rows) for rows in batches]
    names = sorted(set().union(*found))
    return [
        with_notes(without_notes(rows), {n: own.get(n, np.zeros(len(rows), bool)) for n in names})
        for rows, own in zip(batches, found, strict=True)
    ]


def require_columns(rows: pa.RecordBatch, columns: Iterable[str], needer: str) -> None:
    """Raises BadValue for the first image that lacks one of them. `needer` is "the filter", say."""
    absent = absences(rows) if has_notes(rows) else {}
    if lacking := [(int(absent[name].argmax()), name) for name in columns if name in absent]:
        row, name = min(lacking)
        message = f"the binlog has only part of a row, and {needer} needs its column {name}"
        raise BadValue(row, message, hint=FULL_IMAGES)
