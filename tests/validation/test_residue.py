"""Hashes, buckets and the log's arithmetic, against a model in plain Python."""

from collections import Counter
from contextlib import closing
from decimal import Decimal
from random import Random

import numpy as np
import pyarrow as pa
import pytest

from tailrace.model.changes import Op
from tailrace.model.reader import Found
from tailrace.validation.entries import VALUE, Hasher, Side
from tailrace.validation.residue import DIFFERENCE, Flaw, residue
from tailrace.validation.tally import Tally
from tailrace.wire import csv_fields


def found(rows, ops=None):
    columns = [pa.array([row[index] for row in rows], pa.int64()) for index in range(2)]
    return Found(pa.record_batch(columns, ["k", "v"]), ops=ops and np.array(ops))


def differences(folder, group_entries, key, read, log, loaded, changes):
    hasher = Hasher()
    with closing(Tally(folder, group_entries=group_entries)) as tally:
        for side, images in ((Side.CHANGES, changes), (Side.LOG, log)):
            for start in range(0, len(images), 7):
                ops, rows = zip(*images[start : start + 7], strict=True)
                tally.add(hasher.entries(found(rows, ops), key, side), side)
        for side, rows in ((Side.TARGET, loaded), (Side.SOURCE, read)):
            tally.add(hasher.entries(found(rows), key, side), side)
        listed = [residue(group, keyed=bool(key)) for group in tally.groups()]
    every = [(k, v) for k in range(200) for v in range(3)]
    hashes = hasher.entries(found(every), key, Side.SOURCE)[:, VALUE]
    row_of = dict(zip(hashes.tolist(), every, strict=True))
    missing, extra = Counter(), Counter()
    for each in np.concatenate([np.zeros(0, DIFFERENCE), *listed]):
        if each["flaw"] != Flaw.EXTRA:
            missing[row_of[each["expected"]]] += each["copies"]
        if each["flaw"] != Flaw.MISSING:
            extra[row_of[each["actual"]]] += each["copies"]
    return missing, extra


@pytest.mark.parametrize("keyed", [True, False])
def test_exactly_the_damage_is_found_whatever_the_log_does(tmp_path, keyed):
    for seed in range(20):
        random = Random(seed)

        def row(random=random):
            return random.randrange(200), random.randrange(3)

        def write(rows, log, random=random):
            new = row()
            if rows and random.random() < 0.5:
                log.append((Op.DELETE, rows.pop(random.randrange(len(rows)))))
            elif not (keyed and new[0] in dict(rows)):
                rows.append(new)
                log.append((Op.INSERT, new))

        source = list(dict(row() for _ in range(150)).items())
        loaded, changes, log = source[:], [], []
        for _ in range(100):
            write(source, changes)
        expected, actual = Counter(source), Counter(source)
        for _ in range(seed):
            new, op = row(), random.choice([Op.INSERT, Op.DELETE, Op.AFTER][: 2 + keyed])
            changes.append((op, new))
            if keyed and op != Op.INSERT:
                actual = Counter({old: n for old, n in actual.items() if old[0] != new[0]})
            actual[new] += 1 if op != Op.DELETE else -(not keyed)
        # With a key, each row may be read at a moment of its own.
        read = []
        for part in range(4):
            for _ in range(30):
                write(source, log)
            read += [each for each in source if each[0] % 4 == part]
        key = ["k"] * keyed
        # With groups of one entry, a key's entries come in several slices.
        size, read = 40 if seed % 5 else 1, read if keyed else source
        result = differences(tmp_path, size, key, read, log, loaded, changes)
        expected.subtract(actual)
        assert result == (+expected, -expected), seed


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (
            pa.large_string(),
            [None, "", " ", "\0", "\0\0", "a", "A", "a ", "12345678", "12345678\0"],
        ),
        (pa.float64(), [None, 0.0, -0.0, 5e-324, 1.0, -1.0]),
        (pa.int8(), [None, 0, 1, 2, -1]),
        (pa.decimal256(65), [None, Decimal(0), Decimal(2**64), Decimal(2**128), Decimal(2**192)]),
    ],
)
def test_no_two_rows_of_close_values_hash_alike(kind, values):
    pairs = [(None, None), *((one, other) for one in values for other in values)]
    rows = pa.record_batch([pa.array(side, kind) for side in zip(*pairs, strict=True)], ["a", "b"])
    hasher = Hasher()
    whole, sliced = (hasher.entries(Found(r), [], Side.SOURCE)[:, VALUE] for r in (rows, rows[1:]))
    assert len(set(sliced)) == len(pairs) - 1
    assert list(whole[1:]) == list(sliced)


def test_csv_is_split_the_same_wherever_it_is_cut():
    content = b'a||"x""||;\n"||NULL;\n"NULL"||""||;\n"|"||b|c;\n'
    expected = [(b"a", b'x"||;\n', None), (b"NULL", b"", b""), (b"|", b"b|c", None)]
    for cut in range(len(content)):
        first, used = csv_fields.split(content[:cut], "||", ";\n", "NULL", True)
        second, _ = csv_fields.split(content[used:], "||", ";\n", "NULL", True)
        columns = [[rows.column(n).to_pylist() for n in range(3)] for rows in (first, second)]
        assert [row for part in columns for row in zip(*part, strict=True)] == expected
