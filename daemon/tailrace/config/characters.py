"""CharacterSetSettings: characters to replace in text."""

import codecs
import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from tailrace.config.document import Document


def _code_point(given: object) -> int:
    """DMS reads a number's digits as hexadecimal."""
    found = re.fullmatch(r"(?:0x|u\+)?([0-9a-f]{1,8})", str(given).strip().lower())
    point = int(found[1], 16) if found else -1
    if not 0 <= point <= 0x10FFFF or 0xD800 <= point <= 0xDFFF:
        raise ValueError('should be a code point in hexadecimal, such as 62 or "E9"')
    return point


def _codec(name: str) -> str:
    if name.lower().startswith("utf"):
        return "utf-8"
    spelling = re.sub(r"^ibm-(\d+)_.*", r"cp\1", name.strip().lower())
    try:
        "".encode(spelling)
    except LookupError:
        raise ValueError("unknown character set; use a name such as ISO-8859-1") from None
    return codecs.lookup(spelling).name


CodePoint = Annotated[int, BeforeValidator(_code_point)]


class CharacterReplacement(Document):
    source_character_code_point: CodePoint
    target_character_code_point: CodePoint  # 0 removes the character.


class CharacterSetSupport(Document):
    character_set: Annotated[str, AfterValidator(_codec)] = "utf-8"
    replace_with_character_code_point: CodePoint = 0


class CharacterSetSettings(Document):
    character_replacements: tuple[CharacterReplacement, ...] = ()
    character_set_support: CharacterSetSupport | None = None
