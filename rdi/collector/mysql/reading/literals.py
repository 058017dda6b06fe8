"""Turns a value, as it is spelled in a key, back into SQL."""

import re
from base64 import b64decode
from datetime import datetime, timedelta

from rdi.collector.mysql.declared import Declared
from rdi.collector.mysql.settings import Settings

INTEGERS = frozenset({"tinyint", "smallint", "mediumint", "int", "bigint"})
TEXTS = frozenset({"char", "varchar", "tinytext", "text", "mediumtext", "longtext"})
BINARIES = frozenset({"binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"})

_EPOCH = datetime(1970, 1, 1)
_is_number = re.compile(r"-?[0-9]+(\.[0-9]+)?").fullmatch
_is_date = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9:.]+Z?)?").fullmatch


class Inexact(ValueError):
    """No literal finds exactly the rows whose value is spelled so, though there may be some."""


def number(text: str) -> str:
    if not _is_number(text):
        raise ValueError("not a number")
    return text


def literal(column: Declared, text: str, settings: Settings) -> str:
    """Raises ValueError or OverflowError unless the literal finds every row whose value is spelled so."""
    kind = column.kind
    if kind in INTEGERS or kind == "year" or (kind == "decimal" and settings.decimal_mode != "double"):
        return number(text)
    if kind in BINARIES or (column.labels and column.charset == "binary"):
        is_hex = settings.binary_mode == "hex"
        return f"_binary X'{(bytes.fromhex(text) if is_hex else _base64(text)).hex()}'"
    if kind in TEXTS or kind in ("enum", "set", "uuid", "inet4", "inet6"):
        return f"_utf8mb4 X'{text.encode().hex()}'"
    if kind == "bit":
        return number(text) if column.size == 1 else str(int.from_bytes(_base64(text), "little"))
    if kind in ("date", "time", "datetime", "timestamp"):
        return f"'{_temporal(column, text, settings.time_precision_mode == 'connect')}'"
    raise Inexact


def _base64(text: str) -> bytes:
    return b64decode(text.replace("-", "+").replace("_", "/"), validate=True)


def _temporal(column: Declared, text: str, is_in_milliseconds: bool) -> str:
    kind, has_microseconds = column.kind, column.size > 3
    if kind != "time" and _is_date(text):  # a TIMESTAMP, or an impossible date in a key
        return text.replace("T", " ").removesuffix("Z")
    count = int(text)
    if kind == "date":
        return (_EPOCH + timedelta(days=count)).date().isoformat()
    if kind == "timestamp" or (is_in_milliseconds and has_microseconds):
        raise Inexact
    if kind == "datetime":
        return (_EPOCH + timedelta(microseconds=count * (1 if has_microseconds else 1000))).isoformat(" ")
    seconds, fraction = divmod(abs(count) * (1000 if is_in_milliseconds else 1), 1_000_000)
    return f"{'-' * (count < 0)}{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:06}"
