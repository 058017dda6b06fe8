"""What the demo's steps act on, and how they show what arrived."""

import json
from pathlib import Path

from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from tests.support import mirror

FOLDER = Path(__file__).parent


class Stage:
    def __init__(self, console, database, pipeline):
        self.console = console
        self.database = database
        self.pipeline = pipeline
        self._shown = {}

    def change(self, *statements):
        for statement in statements:
            self.console.print(Syntax(f"{statement};", "sql", theme="ansi_dark", word_wrap=True))
            self.database.sql(statement)
        self.show_arrivals()

    def show_arrivals(self):
        """The keys that are new, changed or gone since the last look."""
        with self.console.status("waiting for Redis"):
            mirror.wait_until_caught_up(self.database, self.pipeline)
        if rejected := self.pipeline.rejected():
            raise SystemExit(f"a record was rejected: {rejected[0]['reason_rejected']}")
        before, now = self._shown, self.pipeline.dump()
        table = Table.grid(padding=(0, 2), pad_edge=True)
        for key in sorted(before | now):
            if key not in now:
                table.add_row(Text("gone", "red"), Text(key, "cyan"))
            elif before.get(key) != now[key]:
                mark = Text("changed", "yellow") if key in before else Text("new", "green")
                table.add_row(mark, Text(key, "cyan"), self._spelled(key, now[key]))
        for column in table.columns[:2]:
            column.no_wrap = True
        self.console.print(table, "")
        self._shown = now

    def _spelled(self, key, value):
        if self.pipeline.target.client.type(key) != "hash":
            return Text(json.dumps(value))
        return Text(" ").join(Text.assemble((f"{name}=", "dim"), item) for name, item in value.items())
