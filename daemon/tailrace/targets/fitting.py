"""Brings what a target holds back to its column's own type, never by rounding or cutting."""

import asyncio
import binascii
from collections.abc import Awaitable, Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.model.arrow import arrow_type, bitmap, flags, stored_bytes
from tailrace.model.reader import Found
from tailrace.model.schema import Column, Kind

Conversion = Callable[[pa.Array, Column], pa.Array]

_CLOCK = r"^(?P<sign>-?)(?P<h>\d{1,3}):(?P<m>[0-5]\d):(?P<s>[0-5]\d)(?:\.(?P<f>\d{1,6}))?$"


def fit(columns: Sequence[Column], arrays: Iterable[pa.Array], convert: Conversion) -> Found:
    """`convert` raises ValueError if any value doesn't fit."""
    fitted, unfit = [], {}
    for column, array in zip(columns, arrays, strict=True):
        values = _each_that_fits(array, column, convert)
        if values.null_count > array.null_count:
            unfit[column.name] = flags(values.is_null()) & flags(array.is_valid())
        fitted.append(values)
    return Found(pa.record_batch(fitted, [column.name for column in columns]), unfit)


def _each_that_fits(array: pa.Array, column: Column, convert: Conversion) -> pa.Array:
    try:
        return convert(array, column)
    except pa.ArrowNotImplementedError:
        return pa.nulls(len(array), arrow_type(column))
    except ValueError:
        if len(array) <= 1:
            return pa.nulls(len(array), arrow_type(column))
    halves = array[: len(array) // 2], array[len(array) // 2 :]
    return pa.concat_arrays([_each_that_fits(half, column, convert) for half in halves])


def cast(values: pa.Array, column: Column) -> pa.Array:
    """From any type, or from text as SQL prints it."""
    wanted, types = arrow_type(column), pa.types
    if values.type == wanted:
        return values
    if types.is_timestamp(wanted):
        zone = values.type.tz if types.is_timestamp(values.type) else None
        return values.cast(pa.timestamp("us", zone)).view(wanted)
    if types.is_large_string(values.type):
        return _duration(values) if column.kind is Kind.TIME else values.cast(wanted)
    # A float's digits are what was written, and its exact binary value is not.
    kinds = values.type, wanted
    if any(map(types.is_decimal, kinds)) and any(map(types.is_floating, kinds)):
        return values.cast(pa.large_string()).cast(wanted)
    result = values.cast(wanted)
    loses_quietly = types.is_date(wanted) or types.is_float32(wanted)
    if loses_quietly and not result.cast(values.type).equals(values):
        raise ValueError("a value would change")
    return result


def _duration(text: pa.Array) -> pa.Array:
    parts = pc.extract_regex(text, _CLOCK)
    if parts.null_count > text.null_count:
        raise ValueError("not a time")
    sign, *clock, fraction = parts.flatten()
    micros = pc.ascii_rpad(fraction, 6, "0").cast(pa.int64())
    for digits, seconds in zip(clock, (3600, 60, 1), strict=True):
        micros = pc.add(micros, pc.multiply(digits.cast(pa.int64()), seconds * 1_000_000))
    return pc.if_else(pc.equal(sign, "-"), pc.negate(micros), micros).view(pa.duration("us"))


def from_hex(text: pa.Array) -> pa.Array:
    text = text.fill_null("") if (present := text.is_valid()).false_count else text
    ends, data = stored_bytes(text)
    if (np.diff(ends) & 1).any():
        raise ValueError("half a byte")
    content = binascii.unhexlify(data[ends[0] : ends[-1]].data)
    buffers = [bitmap(flags(present)), pa.py_buffer((ends - ends[0]) // 2), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.large_binary(), len(text), buffers)


async def respelt(
    rows: pa.RecordBatch, name: str, pattern: str, ask: Callable[[list[str]], Awaitable[list[str]]]
) -> pa.RecordBatch:
    """Replace the column's texts that match `pattern` with the target's spelling of them."""
    values = rows.column(name)
    matches = await asyncio.to_thread(pc.match_substring_regex, values, pattern)
    if not (doubtful := matches.fill_null(False)).true_count:
        return rows
    texts = pc.dictionary_encode(values.filter(doubtful))
    spelt = pa.array(await ask(texts.dictionary.to_pylist()), values.type).take(texts.indices)
    index = rows.schema.get_field_index(name)
    return rows.set_column(index, name, pc.replace_with_mask(values, doubtful, spelt))
