"""Text that is safe to show."""

import re


def printable(text: str) -> str:
    """A table's name or a server's message must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda c: repr(c[0])[1:-1], text)
