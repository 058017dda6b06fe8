"""Turns the literals of the SQL files into the form that Debezium documents for their types."""

import base64
import struct
from datetime import date, datetime, timedelta

_EPOCH = datetime(1970, 1, 1)


def days(text):
    return (date.fromisoformat(text) - _EPOCH.date()).days


def microseconds(text):
    return (datetime.fromisoformat(text) - _EPOCH) // timedelta(microseconds=1)


def milliseconds(text):
    return microseconds(text) // 1000


def duration(**parts):
    """In microseconds."""
    return timedelta(**parts) // timedelta(microseconds=1)


def binary(data):
    return base64.b64encode(data).decode()


def bits(digits, length):
    return binary(int(digits, 2).to_bytes(length, "little"))


def point(x, y):
    return {"x": x, "y": y, "wkb": binary(struct.pack("<BIdd", 1, 1, x, y)), "srid": None}


def by_id(table, *rows):
    return {f"{table}:id:{row['id']}": row for row in rows}
