"""What a PostgreSQL collector stores in the RDI database, beside its position."""

from collections.abc import Mapping
from typing import Literal, Self

import msgspec

from rdi.collector.feed import Feed
from rdi.collector.postgres.catalog import Table
from rdi.collector.postgres.publication import Publication
from rdi.collector.postgres.settings import Connection, Settings


class Origin(msgspec.Struct, frozen=True):
    """What a position belongs to."""

    server: int
    database: str
    slot: str
    publication: str

    @classmethod
    def of(cls, connection: Connection, settings: Settings) -> Self:
        [(server,)] = connection.execute("SELECT system_identifier FROM pg_control_system()")
        return cls(server, settings.database, settings.slot, settings.publication)

    def __str__(self) -> str:
        return ", ".join(f"{part} {name}" for part, name in msgspec.structs.asdict(self).items())


class TableState(msgspec.Struct):
    oid: int
    schema: str
    key: tuple[str, ...]
    # partial: some rows are out, so its changes must be too. stale: its keys cannot be mended by changes.
    phase: Literal["partial", "done", "stale"] = "partial"
    columns: list[str] = msgspec.field(default_factory=list)  # all that it has ever sent


class State(msgspec.Struct):
    origin: Origin
    made_slot: bool = False
    tables: dict[str, TableState] = msgspec.field(default_factory=dict)
    memberships: dict[int, int] = msgspec.field(default_factory=dict)  # the publication's, when last seen

    @classmethod
    def read(cls, stored: Mapping[str, str]) -> Self | None:
        return msgspec.json.decode(stored["postgres"], type=cls) if "postgres" in stored else None

    def save(self, feed: Feed) -> None:
        feed.remember(postgres=msgspec.json.encode(self).decode())

    def phase(self, table: Table) -> str:
        known = self.tables.get(str(table))
        return known.phase if known else "new"

    def follow(self, tables: list[Table]) -> None:
        """Marks the tables whose changes we miss from now on, and those replaced under their name."""
        captured = {str(table): (table.oid, table.key) for table in tables}
        for name, known in self.tables.items():
            if captured.get(name) != (known.oid, known.key):
                known.phase = "stale"

    def follow_publication(self, publication: Publication | None) -> bool:
        """Marks the tables that have left it, even if they came back. Tells whether there are any."""
        earlier, self.memberships = self.memberships, publication.memberships if publication else {}
        left = {oid for oid, membership in earlier.items() if self.memberships.get(oid) != membership}
        missed = [
            table
            for table in self.tables.values()
            if table.phase != "stale"
            and (
                table.oid in left
                or not (publication and publication.holds(Table(table.oid, table.schema, "")))
            )
        ]
        for table in missed:
            table.phase = "stale"
        return bool(missed)

    def removed_columns(self, table: Table, present: list[str]) -> list[str]:
        """Also takes note of new ones."""
        known = self.tables[str(table)]
        known.columns += [name for name in present if name not in known.columns and table.captures(name)]
        return [name for name in known.columns if name not in present]
