"""Decodes text as the server would. Python's tables for the older character sets differ from its own."""

import codecs
import re
from collections.abc import Callable
from typing import Any

from rdi.collector.mysql.columns import BINARY_COLLATION
from rdi.collector.mysql.settings import Connection, quote
from rdi.errors import RdiError

Decode = Callable[[bytes], Any]

_ASCII = bytes(range(128))
_REPLACEMENT = "\ufffd"
_CHARACTER_SET = """
    SELECT character_set_name, maxlen
    FROM information_schema.{view} JOIN information_schema.character_sets USING (character_set_name)
    WHERE id = %s"""
# Every sequence that could be a character, and what the server takes it for. `?` is its "no such character".
_CHARACTERS = """
    WITH digit AS ({digits}), byte AS (SELECT a.n * 16 + b.n AS n FROM digit a, digit b),
    code AS (
        SELECT n FROM byte
        UNION ALL SELECT a.n * 256 + b.n FROM byte a, byte b WHERE {longest} > 1 AND a.n > 128 AND b.n > 63
        UNION ALL SELECT 9371648 + a.n * 256 + b.n FROM byte a, byte b
            WHERE {longest} = 3 AND a.n > 160 AND b.n > 160)
    SELECT GROUP_CONCAT(n, ' ', HEX(CONVERT(CHAR(n USING {name}) USING utf8mb4)) SEPARATOR ' ') FROM code
    WHERE HEX(CHAR(n USING {name})) = HEX(CHAR(n)) AND CHAR_LENGTH(CHAR(n USING {name})) = 1
    GROUP BY n DIV 32"""
_DIGITS = " UNION ALL ".join(f"SELECT {digit} AS n" for digit in range(16))


def utf8(data: bytes) -> str:
    return data.decode("utf-8", "replace")  # the server lets surrogates in, which JSON cannot hold


def _unicode(encoding: str) -> Decode:
    return lambda data: data.decode(encoding, "replace")


_UNICODE = {
    **dict.fromkeys(("utf8", "utf8mb3", "utf8mb4"), utf8),
    **dict.fromkeys(("ucs2", "utf16"), _unicode("utf-16-be")),
    "utf16le": _unicode("utf-16-le"),
    "utf32": _unicode("utf-32-be"),
    "gb18030": _unicode("gb18030"),
}
_learned: dict[tuple[str, str], Decode] = {}  # by the server's version and the set's name


class Charsets:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._decoders: dict[int, Decode] = {BINARY_COLLATION: bytes}

    def decoder(self, collation: int) -> Decode:
        """`bytes` itself for binary strings."""
        if collation not in self._decoders:
            name, longest = self._character_set(collation)
            self._decoders[collation] = _UNICODE.get(name) or self._learn(name, longest)
        return self._decoders[collation]

    def _character_set(self, collation: int) -> tuple[str, int]:
        views = ["collations"]
        if "MariaDB" in self._connection.get_server_info():  # only here are its UCA 14 collations numbered
            views.append("collation_character_set_applicability")
        for view in views:
            for name, longest in self._query(_CHARACTER_SET.format(view=view) % collation):
                return name, longest
        raise RdiError(f"the server does not know collation {collation}, which a captured column has")

    def _learn(self, name: str, longest: int) -> Decode:
        known_as = self._connection.get_server_info(), name
        if known_as not in _learned:
            rows = self._query(_CHARACTERS.format(digits=_DIGITS, longest=longest, name=quote(name)))
            words = " ".join(text for (text,) in rows).split()
            codes = [code.to_bytes(max(code.bit_length() + 7, 8) // 8) for code in map(int, words[::2])]
            characters = [bytes.fromhex(word).decode() for word in words[1::2]]
            _learned[known_as] = _decoder_of(dict(zip(codes, characters, strict=True)))
        return _learned[known_as]

    def _query(self, statement: str) -> tuple[tuple[Any, ...], ...]:
        with self._connection.cursor() as cursor:
            cursor.execute(statement)
            return cursor.fetchall()


def _decoder_of(characters: dict[bytes, str]) -> Decode:
    leads = {size: bytes({code[0] for code in characters if len(code) == size}) for size in (3, 2)}
    if not any(leads.values()):
        table = "".join(characters.get(bytes([byte]), _REPLACEMENT) for byte in range(256))
        return lambda data: codecs.charmap_decode(data, "strict", table)[0]
    longer = [b"[%b]%b|" % (first, b"." * (size - 1)) for size, first in leads.items() if first]
    split = re.compile(b"".join(longer) + b".", re.DOTALL).findall

    def decode(data: bytes) -> str:
        return "".join([characters.get(code, _REPLACEMENT) for code in split(data)])

    if decode(_ASCII) != _ASCII.decode():
        return decode
    return lambda data: data.decode() if data.isascii() else decode(data)
