"""Every ordinary column type, with the values most likely to go wrong, as SQL."""


def integers(name, bits):
    half = 2 ** (bits - 1)
    return {name: [-half, half - 1, -1, 0], f"{name} UNSIGNED": [0, half, 2 * half - 1]}


def fractions(name, *wholes):
    return {
        f"{name}({digits})": [
            f"'{whole}.{fraction[:digits]}0'"
            for whole in wholes
            for fraction in ("987654", "010000")
        ]
        for digits in range(7)
    }


def labels(count):
    return ",".join(f"'m{number}'" for number in range(count))


JSON_VALUES = [
    "'null'",
    """'{"b": [1, -2, 70000, -70000, 4294967295, 1.5, true, false, null], "a": {"": [{}]}}'""",
    "'[18446744073709551615, -9223372036854775808, 9223372036854775807, 65535, -32768]'",
    "'[0.1, 1e300, -2.5e-300, 1e15, 1e16, 123456789012345678.0, 1e-15, 1e-16, 0.00001, 100.0]'",
    r"""JSON_OBJECT('é😀', 'q"b\\ \n\t\r\b', 'ctl', CHAR(1, 12, 31, 127 USING utf8mb4))""",
    "JSON_OBJECT('p', 1.10, 'n', -0.000001, 'big', 12345678901234567890123456789012345.678901)",
    "JSON_ARRAY(DATE '2024-01-02', TIME '-838:59:58.5', TIMESTAMP '2024-01-02 03:04:05.06')",
    "JSON_ARRAY(x'00ff', CAST(REPEAT('z', 200) AS BINARY), b'101')",
    "JSON_OBJECT('large', REPEAT('x', 70000), 'n', 70000, 'deep', JSON_ARRAY(JSON_ARRAY(1), -5))",
    """'"text"'""",
    "'12'",
]

TYPES = {
    **integers("TINYINT", 8),
    **integers("SMALLINT", 16),
    **integers("MEDIUMINT", 24),
    **integers("INT", 32),
    **integers("BIGINT", 64),
    "TINYINT(1)": [0, 1, 7, -3],
    "DECIMAL(65,30)": [
        "-57.000012",
        "0.00000001",
        f"{'9' * 35}.{'9' * 30}",
        f"-{'9' * 35}.{'9' * 30}",
    ],
    "DECIMAL(65,0)": ["9" * 65, "-1", 0],
    "DECIMAL(38,9)": [f"-{'9' * 29}.{'9' * 9}", "4294967296.000000001"],
    "DECIMAL(19,1)": [f"{'9' * 18}.9", "-0.1"],
    "DECIMAL(10,2)": ["-0.05", "99999999.99", 0, 10000],
    "DECIMAL(7,7)": ["0.9999999", "-0.0000001"],
    "DECIMAL(4,0) ZEROFILL": [2024, 7],
    "FLOAT": [1234567, 0.1, "-3.402823e38", "1.1754944e-38", 16777215],
    "DOUBLE": [0.1, "-1.7976931348623157e308", "5e-324", "0.30000000000000004"],
    "BIT(1)": [0, 1],
    "BIT(10)": [0, 513, 1023],
    "BIT(16)": ["x'0102'"],
    "BIT(64)": ["x'8000000000000001'", 1],
    "YEAR": [0, 1901, 2155],
    "DATE": [
        "'0001-01-01'",
        "'9999-12-31'",
        "'2024-02-29'",
        "'1900-03-01'",
        "'1969-12-31'",
        "'0000-00-00'",
    ],
    **fractions("DATETIME", "1000-01-01 00:00:00", "9999-12-31 23:59:59", "1969-12-31 23:59:59"),
    **fractions("TIMESTAMP", "1970-01-01 00:00:01", "2038-01-19 03:14:07"),
    **fractions("TIME", "-00:00:00", "-00:30:00", "838:59:58", "-838:59:58", "24:00:00"),
    "DATETIME": ["'0000-00-00 00:00:00'", "'2024-10-27 00:00:00'"],
    "TIMESTAMP": ["'0000-00-00 00:00:00'", "'2024-10-27 00:30:00'", "'2024-10-27 01:30:00'"],
    "TIME": ["'00:00:00'", "'-838:59:59'"],
    "CHAR(5)": ["''", "'a  '", "' é😀'"],
    "CHAR(255)": ["REPEAT('😀', 255)", "'x'"],
    "VARCHAR(20)": ["''", "'NULL'", r"'\\N'", r"""'a,"b"\nc'""", "'pad  '", r"'\t\r\\'"],
    "VARCHAR(300)": ["REPEAT('é', 300)", "REPEAT('a', 251)"],
    "TINYTEXT": ["'t'"],
    "TEXT": ["REPEAT('ab', 30000)"],
    "MEDIUMTEXT": ["REPEAT('m', 70000)"],
    "LONGTEXT": ["'l'", "''"],
    "VARCHAR(9) CHARSET latin1": ["x'80E981'", "'plain'", "x'8D8F909DFF'"],
    "VARCHAR(9) CHARSET gbk": ["'中文a'"],
    "VARCHAR(9) CHARSET sjis": ["'表ｱ'"],
    "TEXT CHARSET cp1251": ["'Жук'"],
    "CHAR(4) CHARSET ucs2": ["'Ωa'", "''"],
    "VARCHAR(4) CHARSET utf16": ["'😀a'"],
    "VARCHAR(4) CHARSET utf8mb3": ["'€'"],
    "BINARY(4)": ["x'AB000000'", "x''", "x'00FF5C0A'"],
    "VARBINARY(4)": ["x'AB00'", "x''"],
    "TINYBLOB": ["x'00'"],
    "BLOB": ["x'5C4E'", "REPEAT(x'FF00', 300)"],
    "LONGBLOB": ["x'FE'"],
    r"ENUM('a,b','it''s','x)','c\\d','é')": [1, 2, 3, 4, 5],
    "ENUM('é','€') CHARSET latin1": [1, 2],
    f"ENUM({labels(300)})": [1, 300],
    "SET('x','y','z')": ["'z,x'", "''", "'y'"],
    f"SET({labels(64)})": [2**64 - 1, "'m63'"],
    "JSON": JSON_VALUES,
    "GEOMETRY": ["ST_GeomFromText('LINESTRING(0 0, 1 1.5)')"],
    "POINT": ["ST_GeomFromText('POINT(10 50)', 4326, 'axis-order=long-lat')"],
}


def create_statement(table, types):
    columns = ", ".join(f"c{number} {type} NULL" for number, type in enumerate(types))
    return f"CREATE TABLE {table} (id INT PRIMARY KEY, touched INT, {columns})"


def insert_statement(table, types, first_id):
    """Rows that hold each value at least once, and a last one of NULLs."""
    height = max(map(len, types.values()))
    rows = [[values[row % len(values)] for values in types.values()] for row in range(height)]
    rows.append(["NULL"] * len(types))
    tuples = (f"({id}, 0, {', '.join(map(str, row))})" for id, row in enumerate(rows, first_id))
    return (
        f"SET sql_mode = '', time_zone = '+00:00'; INSERT INTO {table} VALUES {', '.join(tuples)}"
    )
