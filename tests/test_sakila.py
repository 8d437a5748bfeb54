"""MySQL's Sakila sample database, replicated while it is being changed."""

import os
import re
from pathlib import Path

import pytest

from tests.support.equality import assert_equal
from tests.support.kinds import DATABASE_TARGETS, on_targets
from tests.support.writer import Writer, lock_random_row

FOLDER = os.environ.get("SAKILA_DIR")

pytestmark = pytest.mark.skipif(
    not FOLDER, reason="set SAKILA_DIR to the folder with Sakila's schema.sql and data.sql"
)


def load_sakila(source):
    for name in ("schema.sql", "data.sql"):
        script = Path(FOLDER, name).read_text(encoding="utf-8")
        source.run_script(re.sub(r"\bsakila(?=;|\.\w+ )", source.name, script))
    source.sql("SET autocommit = 1")


def some(cursor, random, table):
    # The other connection may renumber the last row meanwhile.
    while not (row := lock_random_row(cursor, random, table, f"{table}_id")):
        pass
    return row[0]


def rent(cursor, random):
    inventory, customer = some(cursor, random, "inventory"), some(cursor, random, "customer")
    cursor.execute(
        "INSERT INTO rental (rental_date, inventory_id, customer_id, staff_id)"
        " VALUES (NOW(), %s, %s, 1)",
        [inventory, customer],
    )
    cursor.execute(
        "INSERT INTO payment (customer_id, staff_id, rental_id, amount, payment_date)"
        " VALUES (%s, 1, %s, %s / 100, NOW())",
        [customer, cursor.lastrowid, random.randrange(1200)],
    )


def bring_back(cursor, random):
    rental = some(cursor, random, "rental")
    cursor.execute("UPDATE rental SET return_date = NOW() WHERE rental_id = %s", [rental])


def delete_rental(cursor, random):
    """ON DELETE SET NULL changes its payment, and the binlog does not say so."""
    cursor.execute("DELETE FROM rental WHERE rental_id = %s", [some(cursor, random, "rental")])


def renumber(cursor, random, table, offset):
    """ON UPDATE CASCADE changes the rows that refer to it, and the binlog does not say so."""
    key = some(cursor, random, table)
    new_key = key - offset if key > offset else key + offset
    cursor.execute(f"UPDATE {table} SET {table}_id = %s WHERE {table}_id = %s", [new_key, key])


def renumber_rental(cursor, random):
    renumber(cursor, random, "rental", 20_000)


def renumber_customer(cursor, random):
    renumber(cursor, random, "customer", 600)


def renumber_film(cursor, random):
    """This cascades into primary keys, and a trigger changes film_text."""
    renumber(cursor, random, "film", 1000)


def edit_film(cursor, random):
    cursor.execute(
        "UPDATE film SET description = %s, rating = %s, special_features = %s, release_year = %s"
        " WHERE film_id = %s",
        [
            f"Crème brûlée, take {random.randrange(1000)}",
            random.randint(1, 5),
            random.randrange(16),
            random.randint(1901, 2155),
            some(cursor, random, "film"),
        ],
    )


def move_house(cursor, random):
    cursor.execute(
        "UPDATE address SET location = POINT(%s, %s), address2 = %s WHERE address_id = %s",
        [
            random.random(),
            random.random(),
            random.choice([None, "", "Flat 2"]),
            some(cursor, random, "address"),
        ],
    )


def change_picture(cursor, random):
    picture = random.randbytes(random.randrange(40_000))
    cursor.execute("UPDATE staff SET picture = %s WHERE staff_id = 2", [picture])


STEPS = {
    rent: 6,
    bring_back: 4,
    delete_rental: 3,
    renumber_rental: 1,
    renumber_customer: 1,
    renumber_film: 1,
    edit_film: 2,
    move_house: 1,
    change_picture: 1,
}


@on_targets("postgres", "mysql", "s3-parquet")
def test_sakila_under_concurrent_writes_equals_its_source(source, target, task):
    load_sakila(source)
    steps = STEPS
    if target.kind not in DATABASE_TARGETS:  # There, each cascade would reload a table.
        cascading = delete_rental, renumber_rental, renumber_customer, renumber_film
        steps = {step: weight for step, weight in STEPS.items() if step not in cascading}
        task.configure(Tailrace={"UnloggedCascades": "ignore"})
    with Writer(source, steps, pause=0.02) as writer:
        writer.wait_for(each=1)
        task.start()
        task.wait_streaming()
        writer.wait_for(300, each=5)
    source.sql("UPDATE customer SET customer_id = 5000 ORDER BY customer_id LIMIT 1")
    task.stop()
    task.catch_up()

    counts = assert_equal(source, target)
    assert len(counts) == 16
    assert counts["payment"] > 16_049
