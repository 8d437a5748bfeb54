"""Asks the source what decoding its text turns out to need."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from tailrace.connect.mysql import MySql, Refused, quote
from tailrace.connect.pool import Pool
from tailrace.model.schema import Column, Kind, TableName
from tailrace.wire.kernel import Ints
from tailrace.wire.text import Glossary, NeedCodeTable, NeedLabel

Result = TypeVar("Result")

_BYTES = "(" + " UNION ALL ".join(f"SELECT {byte} AS n" for byte in range(256)) + ")"


class Interpreter:
    def __init__(self, pool: Pool[MySql]) -> None:
        self.glossary = Glossary()
        self._pool = pool

    async def decode(self, work: Callable[[], Result], *, in_thread: bool = True) -> Result:
        """Run `work`, and again after each thing that it lacked has been looked up."""
        while True:
            try:
                return await asyncio.to_thread(work) if in_thread else work()
            except NeedCodeTable as need:
                async with self._pool.borrow() as connection:
                    table = await _code_table(connection, need.charset)
                self.glossary.code_tables[need.charset] = table
            except NeedLabel as need:
                async with self._pool.borrow() as connection:
                    self.glossary.labels[need.key] = await _label(connection, *need.key)


async def _code_table(connection: MySql, charset: str) -> Ints:
    longest = await connection.value(
        "SELECT maxlen FROM information_schema.character_sets WHERE character_set_name = %s",
        charset,
    )
    rows = await connection.query(
        f"SELECT code, hex(CONVERT(CHAR(code USING {quote(charset)}) USING utf8mb4))"
        f" FROM (SELECT high.n * 256 + low.n AS code FROM {_BYTES} high, {_BYTES} low"
        f" WHERE high.n = 0 OR high.n > 127 AND {longest} > 1) codes"
    )
    table = np.full(1 << 16, -1, np.int64)
    for code, utf8 in rows:
        encoded = bytes.fromhex(utf8 or "")
        # The server puts "?" for a code that means nothing.
        if len(encoded.decode()) == 1 and (encoded != b"?" or code == ord("?")):
            table[code] = int.from_bytes(encoded, "little")
    return table


async def _label(connection: MySql, table: TableName, column: Column, index: int) -> str | None:
    name = quote(column.name)
    holds = f"{name} + 0 = {index + 1}" if column.kind is Kind.ENUM else f"{name} >> {index} & 1"
    try:
        rows = await connection.query(
            f"SELECT concat({name}), {name} | 0 FROM {quote(*table)} WHERE {holds} LIMIT 1"
        )
    except Refused:
        return None
    for text, number in rows:
        earlier_members = (number & ~(-1 << index)).bit_count()
        return str(text if column.kind is Kind.ENUM else text.split(",")[earlier_members])
    return None
