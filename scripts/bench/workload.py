"""Seeded Debezium events of about 1 KB, for a table of 20 columns."""

import functools
import random
import string
import uuid

import hiredis

from tests.support.events import change_event, stream_name

TABLE = "orders"
STREAM = stream_name(TABLE)
KEY_PREFIX = f"{TABLE}:id:"

_DISTINCT_ROWS = 10_000
_ID, _LSN = "<id>", "<lsn>"
_ORIGIN = {
    "version": "3.6.3.Final",
    "ts_ms": 1767225600000,
    "ts_us": 1767225600000000,
    "ts_ns": 1767225600000000000,
    "txId": 7741,
    "xmin": None,
}


def is_cancelled(order_id):
    return order_id % 10 == 0


def load(server, stream, count, opcode):
    """Appends the events of orders 1 to `count`, and returns their mean size in bytes."""
    templates = _templates(opcode)
    total_bytes = 0
    connection = server.client.connection_pool.make_connection()
    for first in range(1, count + 1, _DISTINCT_ROWS):
        commands = []
        for order_id in range(first, min(first + _DISTINCT_ROWS, count + 1)):
            key = b'{"id":%d}' % order_id
            value = templates[order_id % _DISTINCT_ROWS] % {b"id": order_id, b"lsn": 10**8 + order_id}
            total_bytes += len(key) + len(value)
            commands.append(hiredis.pack_command(("XADD", stream, "*", "key", key, "value", value)))
        connection.send_packed_command([b"".join(commands)])
        for _ in commands:
            connection.read_response()
    connection.disconnect()
    return total_bytes / count


@functools.cache
def _templates(opcode):
    """Events with the id and the position left open: making a million from scratch takes too long."""
    seeded = random.Random(1)
    origin = _ORIGIN | {"snapshot": "true" if opcode == "r" else "false"}
    rows = (_row(seeded, is_cancelled(number)) for number in range(_DISTINCT_ROWS))
    values = (change_event(TABLE, opcode, None, after=row, lsn=_LSN, **origin)["value"] for row in rows)
    return [value.replace(f'"{_ID}"', "%(id)d").replace(f'"{_LSN}"', "%(lsn)d").encode() for value in values]


def _row(seeded, cancelled):
    def text(length):
        return "".join(seeded.choices(string.ascii_lowercase, k=length))

    return {
        "id": _ID,
        "reference": str(uuid.UUID(int=seeded.getrandbits(128), version=4)),
        "customer_id": seeded.randrange(10**9),
        "first_name": text(12),
        "last_name": text(16),
        "email": f"{text(28)}@example.com",
        "street": text(60),
        "city": text(24) + "é",
        "country": text(2),
        "product": text(60),
        "description": text(60),
        "status": "cancelled" if cancelled else seeded.choice(["new", "paid", "shipped"]),
        "quantity": seeded.randrange(1, 100),
        "price": f"{seeded.randrange(10**6) / 100:.2f}",
        "weight": seeded.randrange(10**5) / 1000,
        "is_gift": seeded.random() < 0.5,
        "ordered_on": seeded.randrange(19_000, 21_000),
        "updated_at": f"2026-01-01T00:00:00.{seeded.randrange(10**6):06}Z",
        "coupon": text(12) if seeded.random() < 0.5 else None,
        "internal_note": text(60),
    }
