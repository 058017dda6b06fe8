"""Reads what information_schema says about tables."""

from dataclasses import dataclass, field

from rdi.collector.mysql.settings import quote
from rdi.collector.selection import NameFilter


@dataclass(frozen=True)
class Table:
    """A captured table."""

    database: str
    name: str
    key: tuple[str, ...] = ()
    all_columns: tuple[str, ...] = field(default=(), compare=False)
    snapshot_sql: str | None = field(default=None, repr=False)
    listed: bool = False
    engine: str = field(default="InnoDB", compare=False)
    listed_columns: frozenset[str] | None = None
    column_filter: NameFilter = field(default_factory=NameFilter)
    estimated_rows: int = field(default=0, compare=False)

    def __str__(self) -> str:
        return f"{self.database}.{self.name}"

    @property
    def sql_name(self) -> str:
        return quote(self.database, self.name)

    @property
    def columns(self) -> tuple[str, ...]:
        """What a snapshot has to read."""
        return tuple(name for name in self.all_columns if name in self.key or self.captures(name))

    def captures(self, column: str) -> bool:
        is_listed = self.listed_columns is None or column in self.listed_columns
        return is_listed and self.column_filter.allows(f"{self}.{column}")
