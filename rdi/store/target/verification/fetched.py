"""Tells which of a verification's rows are being fetched, and so may rightly differ for a moment.

Such a fetch is among the source's requests or, if it was served after the rows were read, behind them in
their stream. While a table is verified, its collector therefore keeps the fetches that it has served.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from rdi.store.streams.conditions import Command
from rdi.store.streams.notes import Notes
from rdi.store.streams.requests import Fetch, decode_request
from rdi.transform.events.decoder import Record
from rdi.transform.values import to_text

_PAGE = 1000


class Fetched:
    def __init__(self, notes: Notes, table: str) -> None:
        self._notes = notes
        self._table = table
        own = notes.ownership.keys.of_source(table.partition(".")[0])
        self._requests, self._served = own.requests, own.fetched(table)
        self._wanted: defaultdict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)

    async def read(self) -> bool:
        """Returns whether there are any."""
        for stream in (self._requests, self._served):  # in the order in which a fetch moves
            start = "-"
            while page := await self._notes.call("XRANGE", stream, start, "+", "COUNT", _PAGE):
                start = f"({page[-1][0].decode()}"
                for fetch in self._fetches(page):
                    self._wanted[fetch.columns].update(fetch.values)
        return bool(self._wanted)

    def _fetches(self, entries: list[list[list[bytes]]]) -> Iterator[Fetch]:
        for _, fields in entries:
            with suppress(msgspec.DecodeError):
                if isinstance(request := decode_request(fields[-1]), Fetch) and request.table == self._table:
                    yield request

    def has(self, record: Record) -> bool:
        row = (record.after or {}) | (record.key or {})
        return any(
            tuple(to_text(row[name]) for name in columns) in values
            for columns, values in self._wanted.items()
            if row.keys() >= set(columns)
        )

    def trimming(self, entry_id: str) -> Command:
        """Forgets those that were served before an entry of the table's stream, which has been written."""
        return "XTRIM", self._served, "MINID", entry_id.partition("-")[0]

    def ending(self) -> Command:
        return "DEL", self._served
