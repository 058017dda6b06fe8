"""What a statement in the binary log does to tables' rows. No row events tell of that."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import NamedTuple

Name = tuple[str, str]  # database and table

# The server runs what is within /*! */.
_TOKENS = r"""
    /\*M?!\d* | /\*.*?\*/ | (?:--\s|\#)[^\n]* | '(?:{in_single}[^'])*+'
    | (?P<quoted> `(?:[^`]|``)*+` | "(?:{in_double}[^"]|"")*+" ) | (?P<plain> [\w$\x80-\U0010ffff]+ | [.,(] )
"""
_ESCAPE = r"\\.|"
_ANSI_QUOTES, _NO_BACKSLASH_ESCAPES = 1 << 2, 1 << 20  # of sql_mode
# All are reserved words, so none can be a table's name.
_OPTIONS = {"LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "INTO", "TABLE", "IF", "EXISTS"}
_MOVES_ROWS = {
    *((verb, "PARTITION") for verb in ("DROP", "TRUNCATE", "EXCHANGE", "CONVERT", "DISCARD", "IMPORT")),
    ("CONVERT", "TABLE"), ("DISCARD", "TABLESPACE"), ("IMPORT", "TABLESPACE"),
}  # fmt: skip
_WRITES = {"INSERT", "REPLACE", "LOAD", "UPDATE", "DELETE", "WITH"}
_CALLS = {"SELECT", "DO", "CALL"}  # how a stored function's writes are logged
_ANALYZE_OPTIONS = {"FORMAT", "JSON", "TRADITIONAL", ""}  # a quoted format has no keyword
_DEFINITIONS = {"CREATE", "ALTER", "DROP", "RENAME"}


class _Token(NamedTuple):
    text: str
    keyword: str  # empty if it was quoted


@dataclass
class Effect:
    truncated: list[Name] = field(default_factory=list)
    replaced: list[Name] = field(default_factory=list)  # their rows are others now, or gone
    dropped_database: str | None = None
    written: list[Name] = field(default_factory=list)  # by a session that logs statements in place of rows
    called: list[Name] = field(default_factory=list)  # by such a write; built-in functions too
    writes_anywhere: bool = False
    is_definition: bool = False


def effect_of(text: str, database: str, sql_mode: int = 0) -> Effect:
    tokens = _tokens(text, sql_mode)
    verb = next(tokens, _Token("", "")).keyword
    if verb == "SET":  # MariaDB's SET STATEMENT ... FOR
        verb = next((next(tokens).keyword for token in tokens if token.keyword == "FOR"), "")
    if verb == "ANALYZE":  # MariaDB's runs the statement that follows
        verb = next((token.keyword for token in tokens if token.keyword not in _ANALYZE_OPTIONS), "")
    if verb in _CALLS:
        return Effect(writes_anywhere=True)
    if verb not in {*_WRITES, *_DEFINITIONS, "TRUNCATE"}:
        return Effect()
    statement = _Statement(list(tokens), database)
    if verb == "TRUNCATE":
        return Effect(truncated=statement.first_name())
    if verb in _WRITES:
        return Effect(written=statement.written(verb), called=statement.called())
    return statement.definition(verb)


def _tokens(text: str, sql_mode: int) -> Iterator[_Token]:
    in_single = "" if sql_mode & _NO_BACKSLASH_ESCAPES else _ESCAPE
    pattern = _TOKENS.format(in_single=in_single, in_double="" if sql_mode & _ANSI_QUOTES else in_single)
    for match in re.finditer(pattern, text, re.DOTALL | re.VERBOSE):
        if plain := match["plain"]:
            yield _Token(plain, plain.upper())
        elif quoted := match["quoted"]:
            yield _Token(quoted[1:-1].replace(2 * quoted[0], quoted[0]), "")


class _Statement:
    """What follows the verb."""

    def __init__(self, tokens: list[_Token], database: str) -> None:
        self._tokens = tokens
        self._words = [token.keyword for token in tokens]
        self._database = database

    def _name_at(self, at: int) -> tuple[Name, int]:
        if self._words[at + 1 : at + 2] == ["."] and at + 2 < len(self._words):
            return (self._tokens[at].text, self._tokens[at + 2].text), at + 3
        return (self._database, self._tokens[at].text), at + 1

    def _names(self, at: int = 0, until: str | None = None) -> Iterator[Name]:
        """Keywords and aliases come out as names too, which at worst costs a needless copy."""
        at += len(list(takewhile(_OPTIONS.__contains__, self._words[at:])))
        while at < len(self._words) and self._words[at] != until:
            if self._words[at] in (",", "(", "."):
                at += 1
            else:
                name, at = self._name_at(at)
                yield name

    def first_name(self, at: int = 0) -> list[Name]:
        return list(islice(self._names(at), 1))

    def written(self, verb: str) -> list[Name]:
        if verb in ("INSERT", "REPLACE"):
            return self.first_name()
        if verb == "LOAD":
            return self.first_name(self._words.index("INTO"))
        end = {"UPDATE": "SET", "DELETE": "WHERE"}.get(verb)
        may_be_in_subquery = "SELECT" in takewhile(lambda word: word != end, self._words)
        return list(self._names(until=None if may_be_in_subquery else end))

    def called(self) -> list[Name]:
        ends = (at for at, word in enumerate(self._words) if word == "(" and at)
        return [self._name_at(at - (3 if self._words[at - 2] == "." else 1))[0] for at in ends]

    def definition(self, verb: str) -> Effect:
        effect, words = Effect(is_definition=True), self._words
        replaces = words[:2] == ["OR", "REPLACE"]
        at = 2 if replaces else len(list(takewhile({"ONLINE", "IGNORE"}.__contains__, words)))
        what = words[at] if at < len(words) else ""
        if verb == "CREATE" and "TABLE" in words[at : at + 2] and "SELECT" in words:
            effect.called = self.called()  # logged as rows, it would have lost its SELECT
        if what in ("DATABASE", "SCHEMA") and (verb == "DROP" or replaces):
            effect.dropped_database = self.first_name(at + 1)[0][1]
        elif what not in ("TABLE", "TABLES"):
            pass
        elif verb in ("DROP", "RENAME"):
            effect.replaced = list(self._names(at + 1))
        elif verb == "ALTER":
            effect.replaced = self._altered(at)
        elif replaces:
            effect.replaced = self.first_name(at)
        return effect

    def _altered(self, start: int) -> list[Name]:
        others, moves_rows = [], "IGNORE" in self._words[:start]  # which drops duplicates
        for at, (word, following) in enumerate(zip(self._words, self._words[1:], strict=False)):
            moves_rows |= (word, following) in _MOVES_ROWS
            if word == "RENAME" and following not in ("COLUMN", "INDEX", "KEY"):
                others += self.first_name(at + (2 if following in ("TO", "AS") else 1))
            elif word == "TABLE" and at > start:
                others += self.first_name(at)
        return self.first_name(start) + others if moves_rows or others else []
