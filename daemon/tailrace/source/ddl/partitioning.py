"""Reads PARTITION BY, and lists of partitions."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from tailrace.model.schema import Partition, Partitioning
from tailrace.source.ddl.constants import read_literal, to_utc
from tailrace.source.ddl.context import Unclear
from tailrace.source.ddl.parser import Parser
from tailrace.source.tokens import spell

_METHODS = (
    *("RANGE COLUMNS", "RANGE", "LIST COLUMNS", "LIST"),
    *("LINEAR HASH", "HASH", "LINEAR KEY", "KEY", "SYSTEM_TIME"),
)
_MOST_PARTITIONS = 8192
DAYS_BEFORE_YEAR_ONE = 365  # TO_DAYS() counts from the year 0.


def read_partitioning(parser: Parser) -> Partitioning:
    """From after PARTITION BY."""
    method, expression = _read_method(parser)
    count = read_count(parser) if parser.take("PARTITIONS") else 1
    parser.take("AUTO")
    submethod, subexpression, subcount = "", "", 0
    if parser.take("SUBPARTITION BY"):
        submethod, subexpression = _read_method(parser)
        subcount = read_count(parser) if parser.take("SUBPARTITIONS") else 1
    partitions = read_partitions(parser) if parser.at("(") else numbered(0, count)
    partitions = subdivided(partitions, subcount)
    return Partitioning(method, expression, partitions, submethod, subexpression)


def read_count(parser: Parser) -> int:
    if (count := parser.integer()) > _MOST_PARTITIONS:
        raise Unclear("it has too many partitions")
    return count


def numbered(first: int, count: int) -> tuple[Partition, ...]:
    return tuple(Partition(f"p{number}") for number in range(first, first + count))


def subdivided(partitions: tuple[Partition, ...], count: int) -> tuple[Partition, ...]:
    """Gives `count` subpartitions to those that list none."""
    if len(partitions) * count > _MOST_PARTITIONS:
        raise Unclear("it has too many partitions")
    return tuple(
        replace(p, subpartitions=p.subpartitions or tuple(f"{p.name}sp{n}" for n in range(count)))
        for p in partitions
    )


def _read_method(parser: Parser) -> tuple[str, str]:
    method = parser.expect(*_METHODS)
    if method == "SYSTEM_TIME":
        return method, spell(parser.until("(", "PARTITIONS", "SUBPARTITION"))
    if parser.take("ALGORITHM"):
        parser.setting()
    return method, spell(parser.group())


def read_partitions(parser: Parser) -> tuple[Partition, ...]:
    return parser.listed(lambda: _read_partition(parser))


def _read_partition(parser: Parser) -> Partition:
    parser.take("PARTITION")
    name = parser.name()
    values: tuple[tuple[str, ...], ...] = ()
    if parser.take("VALUES LESS THAN"):
        values = (_read_tuple(parser),)
    elif parser.take("VALUES IN"):
        values = parser.listed(lambda: _read_tuple(parser))
    elif parser.take("DEFAULT"):
        values = (("DEFAULT",),)
    parser.until(",", ")", "(")  # Its engine, comment and files.

    def read_subpartition() -> str:
        parser.expect("SUBPARTITION")
        name = parser.setting()
        parser.until(",", ")")
        return name

    return Partition(name, values, parser.listed(read_subpartition) if parser.at("(") else ())


def _read_tuple(parser: Parser) -> tuple[str, ...]:
    return parser.listed(lambda: _read_value(parser)) if parser.at("(") else (_read_value(parser),)


def _read_value(parser: Parser) -> str:
    """Works out the usual expressions, as the server does. Others stay as they are."""
    if word := parser.take("MAXVALUE", "DEFAULT"):
        return word
    tokens = parser.until(",", ")")
    inner = Parser(tokens, parser.session)
    function = inner.take("YEAR (", "TO_DAYS (", "TO_SECONDS (", "UNIX_TIMESTAMP (")
    literal = read_literal(inner)
    if literal and not function and not inner:
        return literal.sql
    if literal and literal.kind == "string" and function and inner.take(")") and not inner:
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(literal.text)
            if moment.tzinfo is None and not moment.microsecond:
                return str(_evaluate(function.split()[0], moment, parser))
    return spell(tokens)


def _evaluate(function: str, moment: datetime, parser: Parser) -> int:
    if function == "UNIX_TIMESTAMP":
        return int(to_utc(moment, parser.session).timestamp())
    days = moment.toordinal() + DAYS_BEFORE_YEAR_ONE
    seconds = ((days * 24 + moment.hour) * 60 + moment.minute) * 60 + moment.second
    return {"YEAR": moment.year, "TO_DAYS": days, "TO_SECONDS": seconds}[function]
