"""A table of 20 mixed columns, whose rows depend only on their ids."""

from scripts.bench import checks

TABLE = "orders"
ROWS_A_TRANSACTION = 100
_KEYS_AT_ONCE = 5000
_CUSTOMERS = """
    local found = {}
    for at, key in ipairs(KEYS) do found[at] = redis.call('HGET', key, 'customer_id') end
    return found"""

_SCHEMA = """
    CREATE TABLE orders (
        id bigint PRIMARY KEY, reference uuid, customer_id integer, first_name varchar(40),
        last_name varchar(40), email text, street text, city text, country char(2), product text,
        description text, status text, quantity smallint, price numeric(10, 2), weight double precision,
        is_gift boolean, ordered_on date, updated_at timestamptz, coupon text, shipped_at timestamp
    );
    CREATE FUNCTION make_order(n bigint) RETURNS SETOF orders LANGUAGE sql STABLE AS $$
        SELECT n, h::uuid, (n * 7919 % 1000000)::integer, left(h, 12)::varchar(40), right(h, 16)::varchar(40),
            left(h, 28) || '@example.com', h || ' ' || left(h, 27), left(h, 24) || 'é', left(h, 2)::char(2),
            reverse(h) || left(h, 28), '"' || h || '" ' || right(h, 25),
            (ARRAY['new', 'paid', 'shipped'])[abs(n) % 3 + 1], (n % 99 + 1)::smallint,
            (n * 31 % 1000000 / 100.0)::numeric(10, 2), n % 100000 / 1000.0::float8, n % 2 = 0,
            date '2022-01-01' + (n % 2000)::integer,
            timestamptz '2026-01-01 00:00Z' + n * interval '1.000003 s',
            CASE WHEN n % 2 = 1 THEN left(h, 12) END, timestamp '2026-01-02' + n * interval '1.5 s'
        FROM md5(n::text) h
    $$"""

MARIADB_SCHEMA = """
    CREATE TABLE orders (
        id bigint PRIMARY KEY, reference char(32), customer_id integer, first_name varchar(40),
        last_name varchar(40), email text, street text, city text, country char(2), product text,
        description text, status enum('new', 'paid', 'shipped'), quantity smallint, price decimal(10, 2),
        weight double, is_gift boolean, ordered_on date, updated_at timestamp(6) NULL, coupon text,
        shipped_at datetime(6)
    )"""


def mariadb_insert(first, last):
    """No `updated_at` ends in a zero, which Debezium drops in a snapshot only."""
    return f"""
        INSERT INTO orders
        SELECT n, h, n * 7919 % 1000000, left(h, 12), right(h, 16), concat(left(h, 28), '@example.com'),
            concat(h, ' ', left(h, 27)), concat(left(h, 24), 'é'), left(h, 2),
            concat(reverse(h), left(h, 28)), concat('"', h, '" ', right(h, 25)), n % 3 + 1, n % 99 + 1,
            n * 31 % 1000000 / 100, n % 100000 / 1e3, n % 2 = 0, date '2022-01-01' + interval n % 2000 day,
            timestamp '2026-01-01 00:00:00.000003' + interval n * 1000010 microsecond,
            if(n % 2, left(h, 12), NULL), timestamp '2026-01-02 00:00:00' + interval n * 1500000 microsecond
        FROM (SELECT seq AS n, md5(seq) AS h FROM seq_{first}_to_{last}) numbers"""


def create(database, rows):
    database.sql(_SCHEMA)
    insert(database, 1, rows)
    database.sql("VACUUM ANALYZE orders")


def insert(database, first, last):
    query = "INSERT INTO orders SELECT o.* FROM generate_series(%s::bigint, %s::bigint) n, make_order(n) o"
    with database.connect() as connection:
        for start in range(first, last + 1, ROWS_A_TRANSACTION):
            connection.execute(query, [start, min(start + ROWS_A_TRANSACTION - 1, last)])


def copy(database, table, rows):
    """A table like `orders`, with its first rows."""
    database.sql(f"CREATE TABLE {table} AS SELECT * FROM orders WHERE id <= {rows}")
    database.sql(f"ALTER TABLE {table} ADD PRIMARY KEY (id); ANALYZE {table}")


def key(table, row_id):
    return f"{table}:id:{row_id}"


def update_statement(table, first):
    """Adds one to `customer_id` in a transaction's worth of rows. `first` is SQL."""
    among = f"id >= {first} AND id < {first} + {ROWS_A_TRANSACTION}"
    return f"UPDATE {table} SET customer_id = customer_id + 1 WHERE {among}"


def update(database, table, rows, changes):
    """Goes round the first `rows` rows, and returns how many changes it made."""
    with database.connect() as connection:
        starts = (1 + done % rows for done in range(0, changes, ROWS_A_TRANSACTION))
        statement = update_statement(table, "%(first)s::bigint")
        return sum(connection.execute(statement, {"first": first}).rowcount for first in starts)


def require_mirrored(database, target, tables):
    """The target has a key for each row and no other, and each has the last value of what is updated."""
    expected = {
        key(table, row_id): str(customer)
        for table in tables
        for row_id, customer in database.sql(f"SELECT id, customer_id FROM {table}")
    }
    checks.require_keys(target, expected)
    keys = list(expected)
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        some = keys[start : start + _KEYS_AT_ONCE]
        for name, found in zip(some, target.client.eval(_CUSTOMERS, len(some), *some), strict=True):
            if found != expected[name]:
                raise SystemExit(f"{name} has the customer {found}, and its row {expected[name]}")
