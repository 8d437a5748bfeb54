"""A selection rule's filters. A row must pass every filter, by any one of its conditions."""

from typing import Annotated, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from tailrace.config.document import Choice, fold, refuse
from tailrace.config.rule import MappingDocument


class FilterType(Choice):
    SOURCE = "source"


class Operator(Choice):
    EQ = "eq"
    NOTEQ = "noteq"
    GTE = "gte"
    LTE = "lte"
    BETWEEN = "between"
    NOTBETWEEN = "notbetween"
    NULL = "null"
    NOTNULL = "notnull"


class Condition(MappingDocument):
    may_be_empty = ("value", "start-value", "end-value")

    filter_operator: Operator
    # Text, even where a number was written, so that no digit is lost.
    value: str | None = None
    start_value: str | None = None
    end_value: str | None = None

    @field_validator("filter_operator", mode="before")
    @classmethod
    def _older_spelling(cls, value: object) -> object:
        return Operator.LTE if fold(str(value)) == "ste" else value

    @property
    def operands(self) -> tuple[str, ...]:
        """Nothing, the value, or the start and the end."""
        return tuple(value or "" for key, value in self._given.items() if key in self._needed)

    @property
    def _given(self) -> dict[str, str | None]:
        return {"value": self.value, "start-value": self.start_value, "end-value": self.end_value}

    @property
    def _needed(self) -> tuple[str, ...]:
        if self.filter_operator in (Operator.NULL, Operator.NOTNULL):
            return ()
        if self.filter_operator in (Operator.BETWEEN, Operator.NOTBETWEEN):
            return ("start-value", "end-value")
        return ("value",)

    @model_validator(mode="after")
    def _check_operands(self) -> Self:
        operator = self.filter_operator
        refuse(
            *(
                (value is None, f"{operator} needs {key}")
                if key in self._needed
                else (value, f"{operator} takes no {key}; remove it")
                for key, value in self._given.items()
            )
        )
        return self


class Filter(MappingDocument):
    filter_type: FilterType = FilterType.SOURCE
    column_name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    filter_conditions: tuple[Condition, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_negative_stands_alone(self) -> Self:
        operators = [condition.filter_operator for condition in self.filter_conditions]
        negative = [operator for operator in operators if operator.startswith("not")]
        if negative and len(operators) > 1:
            raise ValueError(
                f"{negative[0]} must be the only condition of its filter, since any one condition"
                " lets a row pass; give it a filter of its own"
            )
        return self
