"""Packs a row as the name and value pairs of HSET or XADD.

This is the largest cost of a plain record. A loop over the fields, or hiredis, takes half as long
again as the same steps written out, so they are written out once for each number of fields.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from rdi.transform.values import UNAVAILABLE, RecordError, Row, to_text

MAX_FIELDS = 4096  # MySQL allows the widest tables

_Packer = Callable[[Row, tuple[str, ...], Any, str, int], tuple[bytes | None, list[str]]]

_FUNCTION = r"""
def pack(row, labels, sizes, head, head_words):
    [{labels}] = labels
    [{values}] = row.values()
    count, nulls = {width}, []
    {fields}
    return f"*{{head_words + 2 * count}}{{head}}{pieces}\r\n".encode() if count else None, nulls
"""
_FIELD = """
    if type(value{n}) is str:
        size{n} = sizes[len(value{n}) if value{n}.isascii() else len(value{n}.encode())]
    elif type(value{n}) is int or type(value{n}) is float:
        value{n} = f"{{value{n}!r}}"
        size{n} = sizes[len(value{n})]
    elif value{n} is None or value{n} is UNAVAILABLE:
        if value{n} is None:
            nulls.append(label{n})
        label{n} = size{n} = value{n} = ""
        count -= 1
    else:
        value{n} = to_text(value{n})
        size{n} = sizes[len(value{n}.encode())]
"""


class _AnySize:
    def __getitem__(self, size: int) -> str:
        return f"\r\n${size}\r\n"


_ANY_SIZE = _AnySize()
_SMALL_SIZES = [_ANY_SIZE[size] for size in range(4096)]


def word(text: str) -> str:
    """One argument of a command. Each starts with the line end of the one before it."""
    return f"\r\n${len(text.encode())}\r\n{text}"


def command(words: list[str]) -> bytes:
    return f"*{len(words)}{''.join(words)}\r\n".encode()


def with_pairs(head: str, head_words: int, row: Row) -> tuple[bytes | None, list[str]]:
    """The command, if any field has a value, and the word for the name of each null field."""
    pack, labels = _layout(tuple(row))
    try:
        return pack(row, labels, _SMALL_SIZES, head, head_words)
    except IndexError:
        return pack(row, labels, _ANY_SIZE, head, head_words)


@lru_cache(maxsize=2048)
def _layout(names: tuple[str, ...]) -> tuple[_Packer, tuple[str, ...]]:
    if len(names) > MAX_FIELDS:
        raise RecordError(f"the row has {len(names)} fields; the limit is {MAX_FIELDS}")
    return _packer(len(names)), tuple(map(word, names))


@lru_cache(maxsize=256)
def _packer(width: int) -> _Packer:
    def each(template: str) -> str:
        return "".join(template.format(n=n) for n in range(width))

    source = _FUNCTION.format(
        width=width,
        labels=each("label{n},"),
        values=each("value{n},"),
        fields=each(_FIELD),
        pieces=each("{{label{n}}}{{size{n}}}{{value{n}}}"),
    )
    scope: dict[str, Any] = {"UNAVAILABLE": UNAVAILABLE, "to_text": to_text}
    exec(source, scope)  # holds no text of a user's
    packer: _Packer = scope["pack"]
    return packer
