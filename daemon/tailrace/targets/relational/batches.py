"""Cuts rows into batches that are worth one write each."""

from collections.abc import AsyncIterator

import pyarrow as pa

_STEP_BYTES = 1 << 20

Batches = AsyncIterator[pa.RecordBatch]


async def in_steps(rows: pa.RecordBatch) -> Batches:
    step = max(1, len(rows) * _STEP_BYTES // max(1, rows.get_total_buffer_size()))
    for start in range(0, len(rows), step):
        yield rows[start : start + step]
