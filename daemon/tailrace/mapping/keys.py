"""Checks on a key that the rules chose, and the source doesn't enforce."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.model.arrow import differs, stored_numbers, take
from tailrace.model.changes import Changes, Op
from tailrace.model.errors import BadValue


def require_values(keys: pa.RecordBatch) -> None:
    for name, values in zip(keys.schema.names, keys.columns, strict=True):
        if values.null_count:
            raise BadValue(
                pc.index(values.is_null(), True).as_py(),
                f"the key column {name} holds NULL",
                hint="correct it on the source, or define another key",
            )


def require_unique(keys: pa.RecordBatch, changes: Changes) -> None:
    """Under one key, a row must leave before the next arrives.

    This finds the duplicates that collapsing the batch would hide. A database's own key finds
    those that meet a row from an earlier batch.
    """
    if len(keys) < 2:
        return
    order = stored_numbers(pc.sort_indices(keys, [(n, "ascending") for n in keys.schema.names]))
    ordered = take(keys, order)
    same_key = ~differs(ordered[1:].columns, ordered[:-1].columns)
    earlier, later = order[:-1][same_key], order[1:][same_key]
    arrives = changes.ops <= Op.AFTER
    clash = arrives[earlier] == arrives[later]
    if (leaves := arrives[earlier] & ~arrives[later]).any():
        images = (take(changes.rows, rows[leaves]).columns for rows in (earlier, later))
        clash[leaves] = differs(*images)
    if clash.any():
        raise BadValue(
            int(np.min(later[clash])),
            f"two rows have the same key ({', '.join(keys.schema.names)})",
            hint="correct them on the source, or define another key",
        )
