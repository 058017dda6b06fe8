"""Floats, and decimals in Debezium's three modes, from their text."""

import decimal
import math
from collections.abc import Callable
from typing import Any

from rdi.transform.values import Row

EXACT = decimal.Context(prec=decimal.MAX_PREC)
_SPECIAL_DECIMALS = {"NaN": "NAN", "Infinity": "POSITIVE_INFINITY", "-Infinity": "NEGATIVE_INFINITY"}


def floating(text: str) -> float | str:
    """JSON has no NaN or infinity, so those are text."""
    value = float(text)
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def decimal_of(mode: str, scale: int | None) -> tuple[Callable[[str], Any], Row | None]:
    """The converter, and the schema without which its values cannot be read."""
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
    number = int(decimal.Decimal(text).scaleb(scale, EXACT))
    return number.to_bytes(max(number, ~number).bit_length() // 8 + 1, signed=True)
