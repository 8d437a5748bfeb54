"""Splits MySQL's SQL into just enough to find keywords and names."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_PATTERN = r"""(?xs)
    (?P<skip> \s+ | /\*M?!\d* | \*/ | /\*.*?\*/ | (?:\#|--\s)[^\n]* )
  | (?P<quoted> `(?:[^`]|``)*+` | "(?:{0}[^"]|"")*+" )
  | (?P<string> '(?:{0}[^']|'')*+' )
  | (?P<word> [\w$\x80-\U0010ffff]+ )
  | (?P<mark> . )
"""
# The server runs what is inside /*! */, so only that comment's marks are skipped.
_TOKENS = {True: re.compile(_PATTERN.format(r"\\.|")), False: re.compile(_PATTERN.format(""))}
_ESCAPES = {"0": "\0", "n": "\n", "r": "\r", "t": "\t", "b": "\b", "Z": "\x1a"}


class Token(NamedTuple):
    kind: str  # "word", "quoted", "string" or "mark"
    text: str

    @property
    def keyword(self) -> str:
        return self.text.upper() if self.kind in ("word", "mark") else ""

    @property
    def is_name(self) -> bool:
        return self.kind in ("word", "quoted")


def tokenize(sql: str, *, backslash_escapes: bool = True) -> Iterator[Token]:
    """Text in double quotes counts as a name, as it does under ANSI_QUOTES."""
    for match in _TOKENS[backslash_escapes].finditer(sql):
        kind, text = match.lastgroup or "skip", match[0]
        if kind == "quoted":
            yield Token(kind, text[1:-1].replace(text[0] * 2, text[0]))
        elif kind == "string":
            yield Token(kind, re.sub(r"(?s)''|\\(.)", _unescape, text[1:-1]))
        elif kind != "skip":
            yield Token(kind, text)


def _unescape(match: re.Match[str]) -> str:
    return "'" if match[1] is None else _ESCAPES.get(match[1], match[1])


class Cursor:
    """Reads tokens from left to right. Past the end it finds empty ones."""

    def __init__(self, tokens: Iterator[Token]) -> None:
        self._tokens = tokens
        self.token = Token("end", "")
        self.advance()

    def __bool__(self) -> bool:
        return self.token.kind != "end"

    def advance(self) -> Token:
        passed, self.token = self.token, next(self._tokens, Token("end", ""))
        return passed

    def accept(self, *keywords: str) -> bool:
        """Pass over any run of these keywords."""
        found = False
        while self.token.keyword in keywords:
            found = bool(self.advance())
        return found

    def skip_to(self, *keywords: str) -> str:
        """Move past the next of these keywords and return it, or "" at the end."""
        while self and self.token.keyword not in keywords:
            self.advance()
        return self.advance().keyword

    def qualified_name(self, default_schema: str) -> tuple[str, str]:
        first = self.advance().text
        return (first, self.advance().text) if self.accept(".") else (default_schema, first)

    def name_list(self) -> tuple[str, ...]:
        """Reads `(a, b)`."""
        names = []
        while self.accept("(", ","):
            names.append(self.advance().text)
        self.advance()
        return tuple(names)
