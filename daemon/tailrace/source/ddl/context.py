"""What a statement's meaning depends on, besides its text."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntFlag
from typing import NamedTuple

from tailrace.model.schema import TableName


class Unclear(Exception):
    """Why a statement's effect can't be told exactly. It names columns, and never quotes values."""


class Mode(IntFlag):
    """Bits of sql_mode, as the binlog has it."""

    REAL_AS_FLOAT = 1
    ANSI_QUOTES = 1 << 2
    ORACLE = 1 << 9
    MAXDB = 1 << 12
    NO_BACKSLASH_ESCAPES = 1 << 20
    STRICT_TRANS_TABLES = 1 << 21
    STRICT_ALL_TABLES = 1 << 22
    NO_ENGINE_SUBSTITUTION = 1 << 30
    PAD_CHAR_TO_FULL_LENGTH = 1 << 31
    EMPTY_STRING_IS_NULL = 1 << 32  # In MariaDB.


class Charset(NamedTuple):
    collation: str  # Its default.
    width: int  # The most bytes that a character takes.


@dataclass(frozen=True)
class Server:
    mariadb: bool
    version: int  # 80403 for 8.4.3.
    charsets: Mapping[str, Charset]
    ignores_case: bool = False  # In the names of tables and databases.
    explicit_timestamps: bool = True  # explicit_defaults_for_timestamp
    collation: str = ""  # What a new database gets.
    engine: str = "innodb"  # What a new table gets.

    def runs(self, version: int, only_mariadb: bool) -> bool:
        """Whether it runs a version comment."""
        if self.mariadb and not only_mariadb and 50700 <= version <= 99999:
            return False
        return version <= self.version and (self.mariadb or not only_mariadb)

    def fold(self, name: str) -> str:
        return name.lower() if self.ignores_case else name

    def table_name(self, schema: str, table: str) -> TableName:
        return TableName(self.fold(schema), self.fold(table))

    def charset(self, name: str) -> str:
        """As this server spells it."""
        name = name.lower()
        spellings = ("utf8mb3", "utf8") if name in ("utf8", "utf8mb3") else (name,)
        for spelling in spellings:
            if spelling in self.charsets:
                return spelling
        raise Unclear("it names an unknown character set")

    def encoding(self, charset: str, collation: str, inherited: str) -> tuple[str, str]:
        """The character set and collation that these clauses, or else a collation above, give."""
        collation = collation.lower() if charset or collation else inherited
        if collation in ("", "default") or collation.startswith("uca1400"):
            charset = self.charset(charset or inherited.partition("_")[0])
            named = collation.startswith("uca1400")
            return charset, f"{charset}_{collation}" if named else self.charsets[charset].collation
        prefix, joint, rest = collation.partition("_")
        charset = self.charset(prefix)
        return charset, self.charsets[charset].collation.partition("_")[0] + joint + rest


@dataclass(frozen=True)
class Session:
    server: Server
    database: str = ""
    sql_mode: int = 0
    time_zone: str | None = None  # "+02:00" or "Europe/Oslo". "SYSTEM" is as good as unknown.
    explicit_timestamps: bool | None = None  # Where the event overrides the server's setting.
    client_charset: str = "utf8mb4"  # What the statement's text was decoded from.
    # The text is from SHOW CREATE TABLE: it is valid, and what is unknown in it is passed over.
    printed: bool = False

    def has(self, mode: Mode) -> bool:
        return bool(self.sql_mode & mode.value)

    @property
    def has_timestamp_magic(self) -> bool:
        """Whether a bare TIMESTAMP is NOT NULL, and a table's first one updates itself."""
        explicit = self.explicit_timestamps
        if explicit is None:
            explicit = self.server.explicit_timestamps
        return not (explicit or self.printed)
