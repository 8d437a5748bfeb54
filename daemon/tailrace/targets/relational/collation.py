"""MySQL's idea of equal text, as far as it can be repeated without MySQL.

Under most collations 'abc', 'ABC' and 'abc ' name the same parent. For printable ASCII and a
language-neutral collation that is a matter of case and padding. Beyond that it is not certain.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.model.schema import Column, Kind

UNPRINTABLE = "[^ -~]"
_NEUTRAL = re.compile(r"_(general|swedish|unicode|unicode_520|0900_a[is])_c[is]$")


def ignores_padding(column: Column) -> bool:
    return "_0900_" not in column.collation and "_nopad_" not in column.collation


def ignores_case(column: Column) -> bool:
    return column.collation.endswith("_ci")


def is_binary(column: Column) -> bool:
    return column.kind is not Kind.TEXT or column.collation.endswith("_bin")


def is_neutral(column: Column) -> bool:
    return bool(_NEUTRAL.search(column.collation))


def folded(column: Column, values: pa.Array) -> pa.Array | None:
    """A form in which equal values are identical, or None if that is not certain."""
    if column.kind is not Kind.TEXT:
        return None if column.kind in (Kind.FLOAT, Kind.DOUBLE) else values
    if not is_binary(column) and (
        not is_neutral(column) or pc.any(pc.match_substring_regex(values, UNPRINTABLE)).as_py()
    ):
        return None
    values = pc.ascii_rtrim(values, " ") if ignores_padding(column) else values
    return pc.ascii_lower(values) if ignores_case(column) else values
