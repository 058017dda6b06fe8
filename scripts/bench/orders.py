"""A table of 20 mixed columns, whose rows depend only on their ids."""

TABLE = "orders"
_ROWS_A_TRANSACTION = 100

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
        for start in range(first, last + 1, _ROWS_A_TRANSACTION):
            connection.execute(query, [start, min(start + _ROWS_A_TRANSACTION - 1, last)])
