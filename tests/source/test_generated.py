"""Generated tables and every character set, through load and changes, against SELECT."""

import json
from datetime import datetime

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.contract.edge_values import labels
from tests.support.equality import assert_equal
from tests.support.kinds import on_sources

_CHARACTERS = st.characters(codec="utf-8", exclude_characters="\0")
_DOUBLES = st.floats(allow_nan=False, allow_infinity=False).map(lambda number: number + 0.0)
_DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | _DOUBLES | st.text(_CHARACTERS),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(_CHARACTERS), inner),
    max_leaves=6,
)
_DATETIMES = st.datetimes(max_value=datetime(9999, 1, 1))
_MOMENTS = st.datetimes(datetime(1970, 1, 2), datetime(2038, 1, 18))
_DURATIONS = st.builds(
    "{}{}:{:%M:%S.%f}".format, st.sampled_from(["", "-"]), st.integers(0, 837), st.times()
)


def sized(sizes, type, values):
    return sizes.map(lambda size: (type(size), values(size)))


def integer(name, bits):
    half = 2 ** (bits - 1)
    signed = st.just((name, st.integers(-half, half - 1)))
    return signed | st.just((f"{name} UNSIGNED", st.integers(0, 2 * half - 1)))


# Each is a type, and a strategy for its values.
COLUMNS = st.one_of(
    st.sampled_from(
        [("TINYINT", 8), ("SMALLINT", 16), ("MEDIUMINT", 24), ("INT", 32), ("BIGINT", 64)]
    ).flatmap(lambda pair: integer(*pair)),
    sized(
        st.tuples(st.integers(1, 35), st.integers(0, 30)),
        lambda size: f"DECIMAL({sum(size)}, {size[1]})",
        lambda size: st.integers(1 - 10 ** sum(size), 10 ** sum(size) - 1).map(
            lambda digits: f"{digits}e-{size[1]}"
        ),
    ),
    sized(st.integers(2, 63), "BIT({})".format, lambda bits: st.integers(0, 2**bits - 1)),
    sized(st.integers(0, 6), "DATETIME({})".format, lambda _: _DATETIMES),
    sized(st.integers(0, 6), "TIMESTAMP({}) NULL".format, lambda _: _MOMENTS),
    sized(st.integers(0, 6), "TIME({})".format, lambda _: _DURATIONS),
    sized(st.integers(1, 255), "CHAR({})".format, lambda n: st.text(_CHARACTERS, max_size=n)),
    sized(st.integers(1, 300), "VARCHAR({})".format, lambda n: st.text(_CHARACTERS, max_size=n)),
    sized(st.integers(1, 255), "BINARY({})".format, lambda n: st.binary(max_size=n)),
    sized(st.integers(1, 300), "VARBINARY({})".format, lambda n: st.binary(max_size=n)),
    sized(st.integers(1, 300), lambda n: f"ENUM({labels(n)})", lambda n: st.integers(1, n)),
    sized(st.integers(1, 63), lambda n: f"SET({labels(n)})", lambda n: st.integers(0, 2**n - 1)),
    st.sampled_from(
        [("DOUBLE", _DOUBLES), ("DATE", st.dates()), ("JSON", _DOCUMENTS.map(json.dumps))]
    ),
)


@on_sources("mysql", "mariadb")
def test_generated_tables(source, target, task, set_global):
    set_global(time_zone="+05:45")
    names = []

    @settings(
        max_examples=25,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(COLUMNS, min_size=4, max_size=18), st.data())
    def create(columns, data):
        names.append(name := f"t{len(names)}")
        types = ", ".join(f"c{number} {type}" for number, (type, _) in enumerate(columns))
        source.sql(f"CREATE TABLE {name} (id INT PRIMARY KEY, {types})")
        row = st.tuples(*(st.one_of(values, values, st.none()) for _, values in columns))
        source.insert(name, [(id, *data.draw(row)) for id in range(5)])

    source.sql("SET sql_mode = ''")
    create()
    task.catch_up()
    assert_equal(source, target)
    source.sql(";".join(f"UPDATE {name} SET id = id + 10" for name in names))
    task.catch_up()
    assert sum(assert_equal(source, target).values()) == 125


@on_sources("mysql", "mariadb")
def test_every_character_of_every_character_set(source, target, task):
    """The server drops to "?" what a set lacks, so each table gets that set's whole repertoire."""
    charsets = [row[0] for row in source.sql("SHOW CHARACTER SET") if row[0] != "binary"]
    points = [*range(1, 0xD800), *range(0xE000, 0x10000), 0x10000, 0x1F600, 0x2A6D6, 0x10FFFF]
    columns = ", ".join(f"c_{name} MEDIUMTEXT CHARSET {name}" for name in charsets)
    source.sql(f"SET sql_mode = ''; CREATE TABLE t (id INT PRIMARY KEY, {columns})")
    source.sql("SET @text = %s", ["".join(map(chr, points))])
    source.sql(f"INSERT INTO t VALUES (1{', @text' * len(charsets)})")
    task.catch_up()
    assert_equal(source, target)
    source.sql("UPDATE t SET id = 2")
    task.catch_up()
    assert assert_equal(source, target) == {"t": 1}
    assert len(charsets) >= 39
