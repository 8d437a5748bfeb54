"""Tracked schemas and predicted rows, against the server's."""

from contextlib import suppress
from itertools import product
from pathlib import Path

import pymysql
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.support.kinds import on_sources

MIGRATIONS = Path(__file__).with_name("migrations.sql").read_text().split("\n\n")[1:]
# Each type, with a value that some other type of its family would change.
FAMILIES = [
    {
        "tinyint": "-128",
        "tinyint unsigned": "255",
        "int": "-2147483648",
        "bigint unsigned": "18446744073709551615",
        "decimal(3,0)": "-999",
        "decimal(12,2)": "1.25",
        "float": "0.1",
        "double": "0.1",
        "varchar(4)": "'01'",
    },
    {
        "char(3)": "'é'",
        "varchar(2)": "'a '",
        "varchar(70) charset latin1": "'€   '",
        "tinytext": "'😀'",
        "text charset utf8mb3": "'ж '",
        "enum('a','b')": "'b'",
        "enum('B','a')": "'B'",
        "enum('c','a')": "'c'",
        "set('a','b')": "'a,b'",
    },
    {"binary(2)": "'a'", "binary(3)": "'abc'", "varbinary(3)": "'a '", "blob": "0xff00"},
    {
        "date": "'0000-00-00'",
        "datetime": "'2020-00-01 01:02:03'",
        "datetime(3)": "'2020-01-01 01:02:03.999'",
        "timestamp": "'2020-01-01 01:02:03'",
        "timestamp(6)": "0",
    },
]


@on_sources("mysql", "mariadb")
def test_migrations(tracker):
    flavour = "mariadb: " if tracker.catalog.server.mariadb else "mysql: "
    failures = []
    for paragraph in MIGRATIONS:
        tracker.reset()
        for line in (line.removeprefix(flavour) for line in paragraph.splitlines()):
            if line.startswith(("mysql:", "mariadb:")):
                continue
            try:
                reasons = [a.unclear for a in tracker.run(line.removeprefix("? "))]
                assert (reasons and all(reasons)) if line[0] == "?" else not any(reasons), reasons
            except (AssertionError, pymysql.Error) as error:
                failures.append(f"{line[:100]}\n    {str(error).splitlines()[0]}")
                names = [tracker.name(table) for table in tracker.source.tables()]
                tracker.tables = {name: tracker.catalog.describe(name) for name in names}
    assert not failures, "\n".join(failures)


@on_sources("mysql", "mariadb")
def test_a_retype_that_is_called_exact_keeps_every_value(tracker):
    exact = 0
    for mode, family in product(["STRICT_TRANS_TABLES", ""], FAMILIES):
        tracker.source.sql("SET sql_mode = %s", [mode])
        for old, value in family.items():
            tracker.run("DROP TABLE IF EXISTS t")
            columns = ", ".join(f"c{n} {old}" for n in range(len(family)))
            tracker.run(f"CREATE TABLE t ({columns})")
            tracker.run(f"INSERT INTO t VALUES ({', '.join([value] * len(family))})")
            for n, new in enumerate(family):
                sql = f"ALTER TABLE t MODIFY c{n} {new}"
                if new != old and not tracker.foresee(sql).unclear:
                    with suppress(pymysql.DataError, pymysql.OperationalError):
                        exact += len(tracker.run(sql))
    assert exact > 60


NAMES = st.sampled_from(["a", "b", "C", "d", "e"])
TYPES = st.sampled_from(
    [
        *("int", "bigint DEFAULT 3", "smallint NOT NULL", "decimal(20,1) DEFAULT 1", "text"),
        *("varchar(20)", "varchar(30) NOT NULL DEFAULT '2'", "char(4) CHARSET latin1", "json"),
        *(
            "enum('1','x') NOT NULL",
            "int UNIQUE",
            "datetime(1)",
            "timestamp NULL",
            "bool INVISIBLE",
        ),
    ]
)
PLACES = st.one_of(st.just(""), st.just("FIRST"), NAMES.map("AFTER {}".format))
CLAUSES = st.one_of(
    st.builds(template.format, NAMES, NAMES, TYPES, PLACES)
    for template in [
        *("ADD {0} {2} {3}", "MODIFY {0} {2} {3}", "CHANGE {0} {1} {2} {3}", "DROP {0}"),
        *("RENAME COLUMN {0} TO {1}", "ALTER {0} SET DEFAULT '1'", "ALTER {0} DROP DEFAULT"),
        *("ADD KEY ({0}, {1})", "ADD UNIQUE ({0})", "DROP KEY {0}", "ADD PRIMARY KEY ({0})"),
        *("DROP PRIMARY KEY", "CONVERT TO CHARSET utf8mb3", "CHARSET latin1"),
    ]
)


@on_sources("mysql", "mariadb")
def test_sequences_of_alterations(tracker):
    ran = []

    @settings(
        max_examples=40,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(
        st.lists(st.lists(CLAUSES, min_size=1, max_size=3), min_size=8, max_size=8), st.booleans()
    )
    def run(statements, strict):
        tracker.reset()
        tracker.run("CREATE TABLE t (a int, b varchar(9), c smallint NOT NULL, KEY (b(5), a))")
        tracker.run("INSERT INTO t VALUES (1, '1', 1), (2, NULL, -300)")
        tracker.run(f"SET sql_mode = '{'STRICT_ALL_TABLES' * strict}'")
        for clauses in statements:
            with suppress(pymysql.Error):
                ran.extend(tracker.run("ALTER TABLE t " + ", ".join(clauses)))

    run()
    assert sum(not alteration.unclear for alteration in ran) > 30
