"""CSV in which NULL, the empty string and the text NULL stay distinct."""

import zlib
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.config.files_endpoint import CompressionType, FilesEndpoint
from tailrace.model.arrow import stored_bytes
from tailrace.model.errors import BadValue
from tailrace.model.strings import TEXT, as_text, joined, text
from tailrace.targets.files.values import first_true

# All that numbers, dates, booleans and hex are written with.
_PLAIN_CHARACTERS = frozenset("0123456789ABCDEFaefilnrstu+-.: ")


class Dialect:
    def __init__(self, endpoint: FilesEndpoint) -> None:
        self._endpoint = endpoint
        delimiters = (endpoint.csv_delimiter, endpoint.csv_row_delimiter)
        anywhere = set(delimiters)
        if endpoint.rfc4180 or not endpoint.csv_row_delimiter.strip("\r\n"):
            anywhere |= {"\r", "\n"}
        # Before the delimiter ||, a value that ends in | would be split one character early.
        endings = {
            delimiter[:size]
            for delimiter in delimiters
            for size in range(1, len(delimiter))
            if any((delimiter[:size] + after).startswith(delimiter) for after in delimiters)
        }
        patterns = [*map(_literal, anywhere), *(_literal(ending) + "$" for ending in endings)]
        if endpoint.rfc4180:
            patterns += ['"', "^$", "^" + _literal("\N{BYTE ORDER MARK}")]
        self._unsafe = "|".join([*patterns, f"^{_literal(endpoint.csv_null_value)}$"])
        null = endpoint.csv_null_value
        self._only_text_is_unsafe = _PLAIN_CHARACTERS.isdisjoint("".join(delimiters)) and not (
            null and _PLAIN_CHARACTERS.issuperset(null)
        )

    def lines(self, rows: pa.RecordBatch) -> pa.Array:
        """Each row as text, with its row delimiter."""
        fields = list(map(self._field, rows.columns, rows.schema.names))
        fields[-1] = joined(fields[-1], self._endpoint.csv_row_delimiter)
        return joined(*fields, separator=self._endpoint.csv_delimiter)

    def header(self, names: Sequence[str]) -> pa.Array:
        return self.lines(pa.record_batch([pa.array([name], TEXT) for name in names], names))

    def _field(self, values: pa.Array, name: str) -> pa.Array:
        field = as_text(values)
        if values.type in (TEXT, pa.large_binary()) or not self._only_text_is_unsafe:
            unsafe = pc.match_substring_regex(field, self._unsafe)
            if (row := first_true(unsafe)) is not None:
                if not self._endpoint.rfc4180:
                    raise BadValue(
                        row,
                        f"column {name} holds a delimiter, a line break or the text of "
                        "CsvNullValue, which CSV without quotes can't carry",
                        hint="set Rfc4180 to true, or choose other delimiters",
                    )
                quoted = joined('"', pc.replace_substring(field, '"', '""'), '"')
                field = pc.if_else(unsafe, quoted, field)
        return field.fill_null(text(self._endpoint.csv_null_value)) if field.null_count else field


def _literal(characters: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in characters)


class CsvEncoder:
    """Takes the lines that a Dialect made."""

    def __init__(self, endpoint: FilesEndpoint, header: pa.Array | None = None) -> None:
        gzip = endpoint.compression_type is CompressionType.GZIP
        self._gzip = zlib.compressobj(1, wbits=31) if gzip else None
        self._header = header

    def encode(self, lines: pa.Array) -> list[bytes]:
        if self._header is not None:
            lines, self._header = pa.concat_arrays([self._header, lines]), None
        ends, data = stored_bytes(lines)
        content = data[ends[0] : ends[-1]]
        return [self._gzip.compress(content.data) if self._gzip else content.tobytes()]

    def finish(self) -> list[bytes]:
        return [self._gzip.flush()] if self._gzip else []
