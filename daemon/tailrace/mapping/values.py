"""Values that the source can hold and the target can't."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.config.settings import InvalidDates, NulInText, TailraceSettings
from tailrace.model.arrow import (
    ZERO_DATE,
    ZERO_DATETIME,
    flags,
    from_numbers,
    stored_bytes,
    stored_numbers,
)
from tailrace.model.errors import BadValue
from tailrace.model.notes import without_notes
from tailrace.model.schema import DATE_KINDS, TEXT_KINDS, Column, Kind, TableSchema
from tailrace.model.target import Traits

# In JSON, a NUL is this escape, unless its backslash is itself escaped.
_JSON_NUL = r"(^|[^\\])((?:\\\\)*)\\u0000"


class ValueMapper:
    def __init__(self, traits: Traits, settings: TailraceSettings) -> None:
        self._traits = traits
        self._settings = settings

    def map(
        self, table: TableSchema, rows: pa.RecordBatch
    ) -> tuple[pa.RecordBatch, list[NDArray[np.bool_]]]:
        """Returns the rows to write, and for each column that lost dates, which rows did."""
        columns = {column.name: column for column in table.columns}
        nulled = []
        for index, name in enumerate(without_notes(rows).schema.names):
            column = columns[name]
            if column.kind in DATE_KINDS and not self._traits.holds_irregular_dates:
                if mapped := self._dates(column, rows.column(index), name in table.key):
                    rows = rows.set_column(index, name, mapped[0])
                    nulled.append(mapped[1])
            elif column.kind in TEXT_KINDS and not self._traits.holds_nul:
                text = self._text(column, rows.column(index), name in table.key)
                rows = rows if text is None else rows.set_column(index, name, text)
        return rows, nulled

    def _dates(
        self, column: Column, array: pa.Array, is_key: bool
    ) -> tuple[pa.Array, NDArray[np.bool_]] | None:
        zero = ZERO_DATE if column.kind is Kind.DATE else ZERO_DATETIME
        numbers = stored_numbers(array)
        if numbers.min(initial=0) >= zero // 2:
            return None
        present = flags(array.is_valid())
        irregular = present & (numbers < zero // 2)
        if is_key and irregular.any():
            raise BadValue(
                int(irregular.argmax()),
                f"the key column {column.name} holds a zero or impossible date",
                hint="correct it on the source, since NULL can't stand in a key",
            )
        impossible = irregular & (numbers != zero)
        if impossible.any() and self._settings.invalid_dates is InvalidDates.SUSPEND:
            raise BadValue(
                int(impossible.argmax()),
                f"column {column.name} holds a date that no calendar has",
                hint="correct it on the source, or set Tailrace.InvalidDates=null",
            )
        regular = from_numbers(np.where(irregular, 0, numbers), array.type, present & ~irregular)
        return regular, irregular

    def _text(self, column: Column, array: pa.Array, is_key: bool) -> pa.Array | None:
        offsets, data = stored_bytes(array)
        data, is_json = data[offsets[0] : offsets[-1]], column.kind is Kind.JSON
        suspect = b"\\u0000" in data.tobytes() if is_json else data.min(initial=1) == 0
        if not suspect:
            return None
        pattern = _JSON_NUL if is_json else r"()()\x00"
        row = pc.index(pc.match_substring_regex(array, pattern), True).as_py()
        if row < 0:
            return None
        if is_key or self._settings.nul_in_text is NulInText.SUSPEND:
            mapping = "" if is_key else ", or set Tailrace.NulInText=strip or replace"
            raise BadValue(
                row,
                f"column {column.name} holds the character NUL, which the target's text can't",
                hint=f"correct it on the source{mapping}",
            )
        stand_in = "\ufffd" if self._settings.nul_in_text is NulInText.REPLACE else ""
        # Matches can't overlap, so a run of escapes takes more than one pass.
        while pc.any(pc.match_substring_regex(array, pattern)).as_py():
            array = pc.replace_substring_regex(array, pattern, rf"\1\2{stand_in}")
        return array
