"""Floats, decimals in their three modes, and bit strings."""

import decimal
import math
from collections.abc import Callable
from typing import Any

from rdi.transform.values import Row

_EXACT = decimal.Context(prec=decimal.MAX_PREC)
_SPECIAL_DECIMALS = {"NaN": "NAN", "Infinity": "POSITIVE_INFINITY", "-Infinity": "NEGATIVE_INFINITY"}


def floating(text: str) -> float | str:
    """JSON has no NaN or infinity, so those are text."""
    value = float(text)
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def bits(text: str) -> bytes:
    """Little-endian, without the high bytes that are zero."""
    number = int(text or "0", 2)
    return number.to_bytes((number.bit_length() + 7) // 8, "little")


def numeric_of(mode: str, modifier: int) -> tuple[Callable[[str], Any], Row | None]:
    """The converter, and the schema without which its values cannot be read."""
    # The low 11 bits are the scale, which may be negative since PostgreSQL 15.
    return _decimal_of(mode, None if modifier < 0 else (((modifier - 4) & 0x7FF) ^ 0x400) - 0x400)


def money_of(mode: str, scale: int) -> tuple[Callable[[str], Any], Row | None]:
    """The C locale's text shows the stored integer with two fraction digits, whatever the currency has."""
    convert, schema = _decimal_of(mode, scale)
    digits = str.maketrans("", "", "$,.")
    return lambda text: convert(f"{decimal.Decimal(text.translate(digits)).scaleb(-scale, _EXACT):f}"), schema


def _decimal_of(mode: str, scale: int | None) -> tuple[Callable[[str], Any], Row | None]:
    if mode == "string":
        return lambda text: _SPECIAL_DECIMALS.get(text, text), None
    if mode == "double":
        return floating, None
    if scale is None:
        fields = [{"type": "int32", "field": "scale"}, {"type": "bytes", "field": "value"}]
        name = "io.debezium.data.VariableScaleDecimal"
        return _variable_scale, {"type": "struct", "fields": fields, "name": name}
    name = "org.apache.kafka.connect.data.Decimal"
    schema = {"type": "bytes", "name": name, "parameters": {"scale": str(scale)}}
    return lambda text: None if text in _SPECIAL_DECIMALS else _unscaled(text, scale), schema


def _variable_scale(text: str) -> Row | None:
    if text in _SPECIAL_DECIMALS:
        return None
    scale = len(text.partition(".")[2].rstrip("0"))
    return {"scale": scale, "value": _unscaled(text, scale)}


def _unscaled(text: str, scale: int) -> bytes:
    """The shortest big-endian two's complement, as Java's BigInteger writes it."""
    number = int(decimal.Decimal(text).scaleb(scale, _EXACT))
    return number.to_bytes(max(number, ~number).bit_length() // 8 + 1, signed=True)
