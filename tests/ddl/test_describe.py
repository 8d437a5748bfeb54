"""What is parsed from SHOW CREATE TABLE, against what information_schema says."""

import pytest

from tailrace.model.errors import TableError
from tailrace.model.schema import Default, IndexKind, IndexPart, Kind, Partition
from tests.support.kinds import on_sources

TYPES = r"""bool; tinyint(1) unsigned; int(5) zerofill; int8; middleint unsigned; real; float(30);
float; float(7,2) unsigned; numeric; dec(65,30); bit; bit(64); year; date; time(3); datetime(6);
timestamp(2) null; char(0); nchar(4); varchar(9) binary; varchar(9) charset latin1; tinytext;
text(70); text charset utf16; longtext collate latin1_bin; long; binary(3); varbinary(7);
blob(300); char(2) charset binary; enum('a''b','c\\d ','é,\n'); set('x','yy') charset latin1;
json; point; geometrycollection"""


@on_sources("mysql", "mariadb")
def test_columns_are_as_information_schema_has_them(source, catalog):
    columns = ", ".join(f"c{n} {type}" for n, type in enumerate(TYPES.split(";")))
    source.sql(f"CREATE TABLE t ({columns}, id serial); CREATE VIEW v AS SELECT * FROM t")
    for name in "tv":
        expected = source.sql(
            "SELECT column_name, data_type, column_type, is_nullable = 'YES',"
            " coalesce(character_maximum_length, numeric_precision, 0),"
            " coalesce(numeric_scale, datetime_precision, 0), coalesce(character_set_name, ''),"
            " coalesce(collation_name, '') FROM information_schema.columns"
            " WHERE table_schema = database() AND table_name = %s ORDER BY ordinal_position",
            [name],
        )
        table = catalog.describe(name)
        assert (table.is_view, table.key) == ((True, ()) if name == "v" else (False, ("id",)))
        for c, row in zip(table.columns, expected, strict=True):
            length = row[4] if c.kind is Kind.INTEGER else c.length
            head = (c.name, c.data_type, c.declared, c.nullable)
            assert (*head, length, c.scale, c.charset, c.collation) == row


@on_sources("mysql", "mariadb")
def test_structure(source, catalog):
    source.sql(
        """CREATE TABLE p (x int, id int PRIMARY KEY);
        CREATE TABLE t (
            id int AUTO_INCREMENT PRIMARY KEY COMMENT 'it''s', p int DEFAULT -3,
            b binary(2) DEFAULT 'a', f bit(4) DEFAULT b'101', s varchar(20) DEFAULT 'a\\\\b',
            at datetime(3) DEFAULT now(3) ON UPDATE now(3), g int AS (p + 1) STORED,
            h int INVISIBLE, q int, KEY part (s(5), p DESC) COMMENT 'c',
            CONSTRAINT up FOREIGN KEY (q) REFERENCES p (id) ON DELETE CASCADE,
            CONSTRAINT small CHECK (p < 9)
        ) CHARSET latin1 COMMENT 'ENGINE=MyISAM' STATS_PERSISTENT=1 ROW_FORMAT=DYNAMIC;
        CREATE TABLE r (d date) ENGINE=InnoDB PARTITION BY RANGE (year(d))
            (PARTITION a VALUES LESS THAN (2000), PARTITION z VALUES LESS THAN MAXVALUE)"""
    )
    table = catalog.describe("t")
    defaults = [column.default for column in table.columns[1:6]]
    now = "CURRENT_TIMESTAMP(3)"
    assert defaults == [*map(Default, ["-3", "6100", "5", "a\\b"]), Default(expression=now)]
    assert (table.column("id").comment, table.column("at").on_update) == ("it's", now)
    assert table.column("g").expression.strip("()") == "`p` + 1"
    assert table.column("h").invisible and table.column("id").auto_increment
    assert [index.name for index in table.indexes] == ["PRIMARY", "part", "up"]
    assert table.indexes[1].parts == (IndexPart("s", 5), IndexPart("p", descending=True))
    assert [(c.name, c.parent_indexes) for c in table.cascades] == [("up", (1,))]
    assert [check.name for check in table.checks] == ["small"]
    assert (table.charset, table.comment, table.transactional) == ("latin1", "ENGINE=MyISAM", True)
    assert catalog.describe("r").partitioning.partitions == (
        Partition("a", (("2000",),)),
        Partition("z", (("MAXVALUE",),)),
    )
    with pytest.raises(TableError, match="doesn't exist"):
        catalog.describe("absent")


@on_sources("mariadb")
def test_what_only_mariadb_has(source, catalog):
    source.sql(
        """CREATE TABLE t (u uuid DEFAULT uuid(), a inet4, b inet6, j json, z text COMPRESSED,
            l text, UNIQUE (l), UNIQUE (a) USING HASH) PAGE_COMPRESSED=1;
        CREATE TABLE h (a int, s date, e date, PERIOD FOR p (s, e)) WITH SYSTEM VERSIONING
            PARTITION BY SYSTEM_TIME INTERVAL 1 WEEK (PARTITION a HISTORY, PARTITION b CURRENT)"""
    )
    table = catalog.describe("t")
    assert {column.kind for column in table.columns} == {Kind.TEXT}
    assert [(c.data_type, c.length, c.charset) for c in table.columns[:3]] == [
        ("uuid", 36, "ascii"),
        ("inet4", 15, "ascii"),
        ("inet6", 39, "ascii"),
    ]
    assert table.column("u").default == Default(expression="(uuid())")
    assert [column.name for column in table.columns if column.compressed] == ["z"]
    assert [index.kind for index in table.indexes] == [IndexKind.UNIQUE] * 2
    assert (table.hidden_columns, table.system_versioned) == (2, False)
    assert catalog.describe("h").system_versioned
