"""Seeded random transactions against a source, from several connections at once."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pymysql
from pymysql.constants import ER

from tests.support.waiting import wait_until

# Random transactions collide now and then; such a one is rolled back and forgotten.
COLLISIONS = {ER.LOCK_DEADLOCK, ER.DUP_ENTRY, ER.ROW_IS_REFERENCED_2, ER.NO_REFERENCED_ROW_2}


class Writer:
    """Writes inside a `with` block.

    `steps` maps each `step(cursor, random)` to its weight, and a step is one transaction.
    `commits` counts, by name, the steps that did not return False.
    """

    def __init__(self, source, steps, seed=1, connections=2, pause=0.005):
        self.source, self.steps, self.pause = source, steps, pause
        self._seeds = [f"{seed}/{number}" for number in range(connections)]
        self._committed = []
        self._stopping = threading.Event()

    def __enter__(self):
        self._pool = ThreadPoolExecutor(len(self._seeds))
        self._workers = [self._pool.submit(self._write, Random(seed)) for seed in self._seeds]
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._pool.shutdown()
        self._raise_failure()

    @property
    def commits(self):
        return Counter(self._committed[:])

    def wait_for(self, transactions=0, each=0, timeout=60):
        """Wait for that many more commits in all, and for `each` more of every step."""
        before = self.commits

        def enough():
            self._raise_failure()
            new = self.commits - before
            return new.total() >= transactions and all(new[s.__name__] >= each for s in self.steps)

        wait_until(enough, timeout, "the writer's transactions")

    def _raise_failure(self):
        for worker in self._workers:
            if worker.done():
                worker.result()

    def _write(self, random):
        with self.source.connect(autocommit=False) as connection, connection.cursor() as cursor:
            while not self._stopping.wait(self.pause):
                [step] = random.choices(list(self.steps), list(self.steps.values()))
                try:
                    wrote = step(cursor, random) is not False
                    connection.commit()
                except pymysql.MySQLError as error:
                    if error.args[0] not in COLLISIONS:
                        raise
                    connection.rollback()
                else:
                    if wrote:
                        self._committed.append(step.__name__)


def lock_random_row(cursor, random, table, key, *columns):
    """The key and columns of some row of a table with an integer key, or None if there is none."""
    cursor.execute(f"SELECT COALESCE(MIN({key}), 0), COALESCE(MAX({key}), 0) FROM {table}")
    fields = ", ".join([key, *columns])
    cursor.execute(
        f"SELECT {fields} FROM {table} WHERE {key} >= %s ORDER BY {key} LIMIT 1 FOR UPDATE",
        [random.randint(*map(int, cursor.fetchone()))],
    )
    return cursor.fetchone()
