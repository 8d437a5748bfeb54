"""What every rule of the table mappings has."""

import math

from pydantic import AliasGenerator, ConfigDict, PrivateAttr

from tailrace.config.document import Document


class MappingDocument(Document):
    model_config = ConfigDict(
        alias_generator=AliasGenerator(validation_alias=lambda name: name.replace("_", "-"))
    )


class Rule(MappingDocument):
    ignored = "rule-type rule-name "

    rule_id: str | None = None
    _place: int = PrivateAttr(0)

    @property
    def label(self) -> str:
        return f"rule {self.rule_id}" if self.rule_id else f"rules[{self._place}]"

    @property
    def precedence(self) -> tuple[float, int]:
        """The lowest number comes first. Rules without one follow, in the file's order."""
        digits = (self.rule_id or "").strip()
        return int(digits) if digits.isdecimal() and len(digits) < 99 else math.inf, self._place
