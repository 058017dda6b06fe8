"""Reads rows from a pipeline's native sources, over one connection to each."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, cast

from rdi.collector import registry
from rdi.collector.settings import NativeSettings
from rdi.collector.tables.browsing import Browser, Search, SourceRow, Unsearchable
from rdi.collector.tables.checks import KeyedTable
from rdi.errors import RdiError
from rdi.pipeline.model import Pipeline
from rdi.transform.events.decoder import peek_event

_QUERY_SECONDS = 5


class Found(NamedTuple):
    table: KeyedTable
    row: SourceRow
    is_copied: bool = True  # False if the table's `snapshot_sql` leaves it out

    @property
    def name(self) -> tuple[str, bytes]:
        """Tells the row from others. A table without a key has only the values."""
        return str(self.table.name), self.row.key if self.table.key else bytes(
            peek_event(self.row.value).after
        )


class Sources:
    def __init__(self, name: str, pipeline: Pipeline) -> None:
        self.native = {
            name: each for name, each in pipeline.config.sources.items() if registry.is_native(each)
        }
        self.failures: dict[str, RdiError] = {}  # of the sources whose tables could not be listed
        self._name = name
        self._open: dict[str, tuple[ExitStack, Browser]] = {}
        self._refused: dict[tuple[str, ...], Unsearchable] = {}  # by table and columns

    def close(self) -> None:
        for connection, _ in self._open.values():
            connection.close()

    @contextmanager
    def _browser(self, source: str) -> Iterator[Browser]:
        """A failure closes the connection, which also puts the driver's error into our words."""
        if source not in self._open:
            connection, config = ExitStack(), self.native[source]
            browsing = registry.module_for(source, config).browse(source, config)
            self._open[source] = connection, connection.enter_context(browsing)
        connection, browser = self._open.pop(source)
        with connection:
            yield browser
            self._open[source] = connection.pop_all(), browser

    def settings(self, source: str) -> NativeSettings:
        config = self.native[source]
        return cast(
            NativeSettings, registry.module_for(source, config).check_settings(self._name, source, config)
        )

    @cached_property
    def tables(self) -> dict[str, KeyedTable]:
        """By source.schema.table. A source that is down must not hide the keys of the others."""
        tables: dict[str, KeyedTable] = {}
        for source in self.native:
            try:
                with self._browser(source) as browser:
                    tables |= {str(each.name): each for each in browser.captured().values()}
            except RdiError as error:
                self.failures[source] = error
        return tables

    def find(
        self, table: KeyedTable, where: Mapping[str, str], limit: int, is_spelled_as_key: bool = True
    ) -> tuple[list[Found], bool]:
        """The first rows with these values, and whether they are all. May raise Unsearchable."""
        source, _, name = str(table.name).partition(".")
        if refusal := self._refused.get(kind := (source, name, *where)):
            raise refusal  # a query that takes too long is made only once
        with self._browser(source) as browser:
            try:
                return _find(browser, table, Search(name, where, limit, _QUERY_SECONDS, is_spelled_as_key))
            except Unsearchable as error:
                self._refused[kind] = error
        raise self._refused[kind]


def _find(browser: Browser, table: KeyedTable, search: Search) -> tuple[list[Found], bool]:
    rows, is_all = browser.rows(search)
    found = [Found(table, row) for row in rows]
    if table.query_digest and is_all:
        # The changes of all rows are written, also of those that no copy reads.
        rows, is_all = browser.rows(replace(search, uses_snapshot_sql=False))
        copied = {each.name for each in found}
        found += [each for row in rows if (each := Found(table, row, False)).name not in copied]
    return found, is_all
