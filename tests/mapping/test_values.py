from datetime import date, datetime, timedelta
from decimal import Decimal as D

import pyarrow as pa
import pytest

from tailrace.config import expression
from tailrace.config.characters import CharacterSetSettings
from tailrace.config.transformations import DataType
from tailrace.mapping.added import Moment, compute
from tailrace.mapping.convert import convert, to_text
from tailrace.mapping.masks import Substitution, randomize_digits
from tailrace.mapping.types import TEXT, retyped
from tailrace.model.arrow import arrow_type
from tailrace.model.errors import BadValue
from tests.mapping.rules import data_type

NOON = datetime(2020, 1, 2, 12)


def column(kind):
    return retyped(TEXT, DataType.model_validate(data_type(kind)))


def array(kind, *values):
    return pa.array(values, arrow_type(column(kind)))


@pytest.mark.parametrize(
    ("old", "new", "good", "result", "bad"),
    [
        ("int1", "boolean", 1, 1, 2),
        ("int1", "boolean", 0, 0, -1),
        ("string", "boolean", "TRUE", 1, "yes"),
        ("int8", "int1", -128, -128, 128),
        ("int2", "uint2", 7, 7, -1),
        ("uint8", "int8", 2**63 - 1, 2**63 - 1, 2**63),
        ("string", "uint8", str(2**64 - 1), 2**64 - 1, str(2**64)),
        ("string", "int4", "1e3", 1000, "0x10"),
        ("string", "int2", "007", 7, ""),
        ("numeric(5,2)", "uint1", D("3.00"), 3, D("3.01")),
        ("real8", "uint4", 4.0, 4, 4.5),
        ("real8", "numeric(5,2)", 0.1, D("0.10"), 1e300),
        ("int4", "numeric(4,2)", 99, D(99), 100),
        ("int8", "numeric(48,30)", 1 - 10**18, D(1 - 10**18), -(10**18)),
        ("numeric(50,1)", "numeric(4,2)", D("-99.9"), D("-99.9"), D(-100)),
        ("numeric(6,3)", "numeric(4,2)", D("1.25"), D("1.25"), D("1.255")),
        ("numeric(65,0)", "numeric(65,30)", D(10**34), D(10**34), D(10**64)),
        ("numeric(38,0)", "numeric(38,30)", D(5), D(5), D(10**37)),
        ("real8", "real4", 0.5, 0.5, 0.1),
        ("int8", "real8", 2**53, 2.0**53, 2**53 + 1),
        ("int4", "real4", 2**24, 2.0**24, 2**24 + 1),
        ("string", "real8", "0.1", 0.1, "1e999"),
        ("string", "wstring(2)", "éé", "éé", "abc"),
        ("numeric(9,8)", "string(10)", D("1e-8"), "0.00000001", D(-1)),
        ("string", "bytes(2)", "é", "é".encode(), "éa"),
        ("blob", "nclob", b"a", "a", b"\xff"),
        ("datetime", "date", datetime(1960, 1, 2), date(1960, 1, 2), NOON),
        ("datetime", "datetime(0)", NOON, NOON, NOON.replace(microsecond=1)),
        ("clob", "datetime(1)", "2020-01-02 12:00:00.000", NOON, "2020-01-02 12:00:00.25"),
        ("string", "date", "2020:01:02", NOON.date(), "2020-13-01"),
        ("string", "time", "-838:00:01", -timedelta(hours=838, seconds=1), "01:00:00.5"),
    ],
)
def test_a_type_change_is_exact_or_names_the_row(old, new, good, result, bad):
    values = array(old, bad, None, good, bad, good)[1:]
    assert convert(values[:2], column(old), column(new)).to_pylist() == [None, result]
    with pytest.raises(BadValue) as caught:
        convert(values, column(old), column(new))
    assert caught.value.row == 2 and not caught.value.__context__


@pytest.mark.parametrize("day", ["0000-00-00", "2023-02-30", "0001-01-01", "9999-12-31"])
def test_any_date_of_mysql_survives_a_type_change(day):
    dates = convert(array("string", day, None), TEXT, column("date"))
    moments = convert(dates, column("date"), column("datetime(2)"))
    assert to_text(moments, column("datetime(2)")).to_pylist() == [f"{day} 00:00:00.00", None]


def test_random_digits_fit_their_type_and_depend_on_the_key():
    values = array("int1", *range(-128, 128))
    one, other = (randomize_digits(values, column("int1"), key) for key in (b"1", b"2"))
    assert one != other and one[100:] == randomize_digits(values[100:], column("int1"), b"1")
    assert [len(str(abs(n))) for n in one.to_pylist()] == [
        len(str(abs(n))) for n in values.to_pylist()
    ]
    wide = array("numeric(65,2)", D(f"-{'7' * 63}.25"), None)
    masked = randomize_digits(wide, column("numeric(65,2)"), b"1")
    assert masked != wide and [len(str(n)) for n in masked.to_pylist()] == [67, len("None")]


def test_replacements_are_not_chained_and_the_character_set_comes_last():
    pairs = [(61, 62), (62, 63), (0, 20), (64, 65), (64, 0)]
    keys = "SourceCharacterCodePoint", "TargetCharacterCodePoint"
    settings = {
        "CharacterReplacements": [dict(zip(keys, pair, strict=True)) for pair in pairs],
        "CharacterSetSupport": {
            "CharacterSet": "ISO-8859-1",
            "ReplaceWithCharacterCodePoint": "3F",
        },
    }
    substitute = Substitution(CharacterSetSettings.model_validate(settings))
    assert substitute(array("string", "ab\0dé€", None, "x")).to_pylist() == ["bc é?", None, "x"]


def computed(text, kind, *numbers):
    known = {"n": (array("int8", *numbers), column("int8"))}
    return compute(expression.parse(text), known, Moment(), column(kind), len(numbers)).to_pylist()


def test_an_expression_sees_nulls_and_literals_as_they_are():
    text = """CASE WHEN $n >= '2' THEN '$n)' || "x" ELSE ifnull(${n}, -1) / 2.0 END -- )"""
    assert computed(text, "string", 1, None, 2, 1) == ["0.5", "-0.5", "$n)x", "0.5"]
    assert len(set(computed("random()", "int8", 1, 1, 1))) == 3


@pytest.mark.parametrize(
    ("text", "kind", "says"),
    [
        ("zeroblob($n)", "blob", "too large"),
        ("$n / 4.0", "int8", "can't hold exactly"),
        ("$n * $n * $n", "numeric(40)", "more digits"),
        ("iif($n > 4, json_extract('1', $n), 1)", "string", "can't evaluate"),
    ],
)
def test_a_failing_expression_quotes_no_value(text, kind, says):
    with pytest.raises(BadValue, match=says) as caught:
        computed(text, kind, 4, 4, 987654321)
    assert "987654321" not in str(caught.value)


def test_an_expression_has_limited_time(monkeypatch):
    monkeypatch.setattr(expression, "MAX_SECONDS", -10)
    with pytest.raises(BadValue, match="too long"):
        computed("$n + 1", "int8", *range(500))
