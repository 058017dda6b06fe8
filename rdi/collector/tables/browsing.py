"""Browsing a source database, to choose its tables, try jobs and explain keys. It changes nothing."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Protocol

from rdi.collector.events.rows import Rows
from rdi.collector.events.runs import single_events
from rdi.collector.tables.checks import KeyedTable
from rdi.errors import ConfigurationError, RdiError, Trouble
from rdi.pipeline.problems import closest

_MOST_BYTES = 32 * 2**20


@dataclass(frozen=True)
class ColumnInfo:
    name: str
    type: str
    size: int | None
    primary_key: bool
    unique: bool  # part of a unique index
    nullable: bool


@dataclass(frozen=True)
class TableInfo:
    schema: str  # the database, where a server has no schemas
    name: str
    columns: list[ColumnInfo]
    key: tuple[str, ...]  # what the collector would key its rows by; empty if nothing will do
    cdc_ready: bool  # the server logs enough of its changes, and the user may read it


@dataclass(frozen=True)
class Search:
    """For a captured table's rows with given values."""

    table: str  # schema.table
    where: Mapping[str, str]
    limit: int = 1
    seconds: int = 60
    is_spelled_as_key: bool = False  # as Debezium spells values, such as a date by its days; else as SQL does
    uses_snapshot_sql: bool = True


class SourceRow(NamedTuple):
    """A row as a snapshot would send it."""

    key: bytes
    value: bytes
    fault: str | None  # why a value could not be decoded


class Unsearchable(RdiError):
    """The server cannot find rows by these values, or not in time."""


class Browser(Protocol):
    """A failure, also of connecting, is an RdiError with a remedy."""

    def server_troubles(self) -> list[Trouble]:
        """What stands in the way of capturing any table at all."""

    def schemas(self) -> list[str]:
        """The schemas, without the server's own."""

    def tables(self, schemas: list[str]) -> list[TableInfo]:
        """All tables of these schemas, whether or not the source's settings select them."""

    def captured(self) -> dict[str, KeyedTable]:
        """The tables that the source's settings select, by schema.table."""

    def rows(self, search: Search) -> tuple[list[SourceRow], bool]:
        """The first rows found, and whether they are all. May raise Unsearchable."""


def sample(browser: Browser, table: str, where: Mapping[str, str]) -> tuple[str, bytes, bytes]:
    """A captured table's first row with these column values, as a snapshot would send it.

    `table` is written as under `tables` in config.yaml. Gives schema.table, the key and the value.
    """
    name = pick_table(table, browser.captured())
    rows, _ = browser.rows(Search(name, where))
    if not rows:
        raise RdiError(f"{name} has no {'such row' if where else 'rows'}")
    if rows[0].fault:
        raise RdiError(f"cannot read {name}: {rows[0].fault}")
    return name, rows[0].key, rows[0].value


def bounded(
    sent: Iterable[bytes], limit: int, decode: Callable[[list[bytes]], Rows]
) -> tuple[list[SourceRow], bool]:
    """Makes the result of `Browser.rows` from that of a query for one row more than `limit`."""
    kept: list[bytes] = []
    count = size = 0
    for row in sent:  # to the end, so that the connection can serve another query
        if count < limit and size < _MOST_BYTES:
            kept.append(row)
        count, size = count + 1, size + len(row)
    if not kept:
        return [], True
    rows = decode(kept)
    events = enumerate(single_events(rows))
    return [SourceRow(*event, rows.faults.get(at)) for at, event in events], count == len(kept)


def pick_table(wanted: str, captured: Collection[str]) -> str:
    """The one of these schema.table names that `wanted` means. The exact spelling wins."""
    spellings = wanted, wanted.replace('"', "").replace("`", "")
    folds: list[Callable[[str], str]] = [str, str.lower]
    for fold, spelling in product(folds, spellings):
        whole = [name for name in captured if fold(name) == fold(spelling)]
        found = whole or [name for name in captured if fold(name).endswith(f".{fold(spelling)}")]
        if len(found) > 1:
            raise ConfigurationError(f"{wanted} could be {' or '.join(found)}", "name its schema too")
        if found:
            return found[0]
    raise not_captured(wanted, captured)


def not_captured(wanted: str, captured: Collection[str]) -> ConfigurationError:
    near = closest(wanted, captured)
    remedy = f"did you mean {near}?" if near else "add it under the source's `tables`"
    return ConfigurationError(f"the source captures no table {wanted}", remedy)
