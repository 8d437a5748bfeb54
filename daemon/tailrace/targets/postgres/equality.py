"""MySQL's idea of equal text, as far as PostgreSQL can repeat it for a foreign key.

Under most collations 'abc', 'ABC' and 'abc ' name the same parent. For printable ASCII and a
language-neutral collation that is a matter of case and padding. Beyond that it is not certain.
"""

import re

from tailrace.model.schema import Column, Kind

_NEUTRAL = re.compile(r"_(general|swedish|unicode|unicode_520|0900_a[is])_c[is]$")


def comparable(column: Column, value: str) -> str:
    if column.kind is not Kind.TEXT:
        return value
    if "_0900_" not in column.collation:
        value = f"rtrim({value}::text)"
    return f'lower({value}::text COLLATE "C")' if column.collation.endswith("_ci") else value


def uncertain(column: Column, value: str) -> str | None:
    """A condition that holds where `comparable` might miss an equal value."""
    if column.kind is not Kind.TEXT or column.collation.endswith("_bin"):
        return None
    if _NEUTRAL.search(column.collation):
        return f"""{value}::text COLLATE "C" ~ '[^ -~]'"""
    return f"{value} IS NOT NULL"
