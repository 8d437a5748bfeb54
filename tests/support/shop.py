"""A small shop: its tables, its first rows, and the transactions that change them.

Money only moves between customers' balances and orders' totals, so MONEY gives the same
answer at every commit, and STRAY_ORDERS gives 0. Both run on MySQL and PostgreSQL.
"""

import json
from datetime import datetime, timedelta
from decimal import Decimal
from random import Random

from tests.support.writer import Writer, lock_random_row

SCHEMA = """
CREATE TABLE customers (
    id INT UNSIGNED AUTO_INCREMENT PRIMARY KEY,
    email VARCHAR(80) NOT NULL UNIQUE,
    name VARCHAR(60) NOT NULL,
    tier ENUM('basic', 'silver', 'gold') NOT NULL,
    balance DECIMAL(14, 2) NOT NULL,
    profile JSON,
    joined TIMESTAMP(6) NOT NULL
);
CREATE TABLE products (
    sku VARCHAR(20) PRIMARY KEY,
    title VARCHAR(100) NOT NULL,
    price DECIMAL(8, 2) NOT NULL,
    weight FLOAT,
    thumbnail BLOB
);
CREATE TABLE orders (
    id BIGINT AUTO_INCREMENT PRIMARY KEY,
    customer_id INT UNSIGNED NOT NULL,
    status ENUM('placed', 'shipped') NOT NULL,
    total DECIMAL(14, 2) NOT NULL,
    note TEXT,
    placed DATETIME(3) NOT NULL,
    KEY (customer_id)
);
CREATE TABLE order_lines (
    order_id BIGINT,
    line TINYINT UNSIGNED,
    sku VARCHAR(20) NOT NULL,
    amount DECIMAL(10, 2) NOT NULL,
    PRIMARY KEY (order_id, line)
);
CREATE TABLE searches (
    day DATE NOT NULL,
    phrase VARCHAR(40)
)
"""

MONEY = "SELECT (SELECT SUM(balance) FROM customers) + (SELECT SUM(total) FROM orders)"
STRAY_ORDERS = """
SELECT COUNT(*) FROM orders
LEFT JOIN (SELECT order_id, SUM(amount) AS amount FROM order_lines GROUP BY order_id) AS billed
    ON billed.order_id = orders.id
WHERE billed.amount IS NULL OR billed.amount <> orders.total
"""

PRODUCTS = 200
TIERS = ["basic", "silver", "gold"]
NAMES = ["Anchor", "Birch", "Café", "Drâa", "Ελιά", "Fjörð", "銀杏", "Harbour 🚢"]
NOTES = [None, "", "NULL", "ring twice", 'the "side" door, please', "line one\nline two", "a\\b\t"]
OPENING_DAY = datetime(2024, 1, 1)


def _money(random):
    return Decimal(random.randint(1, 20_000)) / 100


def _moment(random):
    return OPENING_DAY + timedelta(microseconds=random.randrange(365 * 86_400 * 10**6))


def _sku(random):
    return f"SKU-{random.randrange(PRODUCTS):04}"


def _profile(random):
    profile = {"visits": random.randrange(10**18), "likes": random.sample(NAMES, 2), "vip": False}
    return random.choice([None, json.dumps(profile)])


def _customer(random, key, balance):
    email = f"{random.getrandbits(64):016x}@shop.example"
    name, tier = random.choice(NAMES), random.choice(TIERS)
    return key, email, name, tier, balance, _profile(random), _moment(random)


def _product(random, sku):
    return sku, random.choice(NAMES), _money(random), random.random(), random.randbytes(24)


def _order(random, key, customer, amounts):
    return key, customer, "placed", sum(amounts), random.choice(NOTES), _moment(random)


def _amounts(random):
    return [_money(random) for _ in range(random.randint(1, 3))]


def _lines(random, order, amounts):
    return [(order, line, _sku(random), amount) for line, amount in enumerate(amounts, 1)]


def _search(random):
    return OPENING_DAY.date() + timedelta(random.randrange(3)), random.choice([None, *NAMES])


def create_shop(source, customers=500, seed=1):
    """Create and fill the tables: about eight rows in all for each customer."""
    random = Random(seed)
    source.sql(SCHEMA)
    keys = range(1, customers + 1)
    bills = {order: _amounts(random) for order in range(1, 2 * customers + 1)}
    source.insert("customers", (_customer(random, key, 1000) for key in keys))
    source.insert("products", (_product(random, f"SKU-{n:04}") for n in range(PRODUCTS)))
    source.insert("orders", (_order(random, key, random.choice(keys), bills[key]) for key in bills))
    source.insert(
        "order_lines", (line for key in bills for line in _lines(random, key, bills[key]))
    )
    source.insert("searches", (_search(random) for _ in keys))


def _credit(cursor, customer, amount):
    cursor.execute("UPDATE customers SET balance = balance + %s WHERE id = %s", [amount, customer])


def _some_customer(cursor, random):
    return lock_random_row(cursor, random, "customers", "id")[0]


def sign_up(cursor, random):
    cursor.execute("INSERT INTO customers VALUES %s", [_customer(random, None, 0)])


def edit_profile(cursor, random):
    cursor.execute(
        "UPDATE customers SET tier = %s, profile = %s WHERE id = %s",
        [random.choice(TIERS), _profile(random), _some_customer(cursor, random)],
    )


def transfer(cursor, random):
    amount = _money(random)
    _credit(cursor, _some_customer(cursor, random), -amount)
    _credit(cursor, _some_customer(cursor, random), amount)


def swap_emails(cursor, random):
    """Two rows trade a unique value."""
    (one, first), (other, second) = (
        lock_random_row(cursor, random, "customers", "id", "email") for _ in range(2)
    )
    for key, email in [(one, f"swapping-{one}"), (other, first), (one, second)]:
        cursor.execute("UPDATE customers SET email = %s WHERE id = %s", [email, key])


def place_order(cursor, random):
    customer, amounts = _some_customer(cursor, random), _amounts(random)
    cursor.execute("INSERT INTO orders VALUES %s", [_order(random, None, customer, amounts)])
    lines = _lines(random, cursor.lastrowid, amounts)
    cursor.executemany("INSERT INTO order_lines VALUES (%s, %s, %s, %s)", lines)
    _credit(cursor, customer, -sum(amounts))


def ship_orders(cursor, random):
    first = random.randrange(1000)
    cursor.execute(
        "UPDATE orders SET status = 'shipped', note = %s WHERE id >= %s ORDER BY id LIMIT 5",
        [random.choice(NOTES), first],
    )
    return cursor.rowcount > 0


def cancel_order(cursor, random):
    if found := lock_random_row(cursor, random, "orders", "id", "customer_id", "total"):
        order, customer, total = found
        cursor.execute("DELETE FROM order_lines WHERE order_id = %s", [order])
        cursor.execute("DELETE FROM orders WHERE id = %s", [order])
        _credit(cursor, customer, total)
    return bool(found)


def renumber_order(cursor, random):
    """A primary key changes in two tables."""
    if found := lock_random_row(cursor, random, "orders", "id"):
        keys = [-found[0], found[0]]
        cursor.execute("UPDATE orders SET id = %s WHERE id = %s", keys)
        cursor.execute("UPDATE order_lines SET order_id = %s WHERE order_id = %s", keys)
    return bool(found)


def replace_product(cursor, random):
    """A key is deleted and inserted again."""
    sku = _sku(random)
    cursor.execute("DELETE FROM products WHERE sku = %s", [sku])
    cursor.execute("INSERT INTO products VALUES %s", [_product(random, sku)])


def search(cursor, random):
    """One of several equal rows changes, in the table with no key."""
    cursor.execute("INSERT INTO searches VALUES %s, %s", [_search(random), _search(random)])
    match = "WHERE day = %s AND phrase <=> %s LIMIT 1"
    cursor.execute(
        f"UPDATE searches SET day = %s, phrase = %s {match}", _search(random) + _search(random)
    )
    cursor.execute(f"DELETE FROM searches {match}", _search(random))


def change_mind(cursor, random):
    """A transaction that would break MONEY is rolled back."""
    _credit(cursor, _some_customer(cursor, random), _money(random))
    cursor.connection.rollback()


STEPS = {
    sign_up: 2,
    edit_profile: 2,
    transfer: 4,
    swap_emails: 1,
    place_order: 5,
    ship_orders: 2,
    cancel_order: 2,
    renumber_order: 1,
    replace_product: 1,
    search: 1,
    change_mind: 1,
}


def shop_writer(source, **options):
    return Writer(source, STEPS, **options)
