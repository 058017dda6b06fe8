"""What the demo's steps act on, and how they show what arrived."""

import json
import os
import subprocess
import sys
from pathlib import Path

from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

FOLDER = Path(__file__).parent


class Stage:
    def __init__(self, console, database, pipeline, service):
        self.console = console
        self.database = database
        self.pipeline = pipeline
        self.service = service
        self._shown = {}

    def run(self, command, status=0):
        """One of OpenRDI's programs, as a user types it in the folder above the pipeline's."""
        self.console.print(f"$ {command}", style="bold")
        program, *arguments = command.split()
        argv = [Path(sys.executable).with_name(program), *arguments]
        env, folder = os.environ | self.service.env, self.pipeline.folder.parent
        if (found := subprocess.run(argv, env=env, cwd=folder).returncode) != status:
            raise SystemExit(f"{program} exited {found}")

    def damage(self, *command):
        self.console.print(f"redis> {' '.join(command)}", style="bold red")
        self.pipeline.target.client.execute_command(*command)

    def change(self, *statements):
        for statement in statements:
            self.console.print(Syntax(f"{statement};", "sql", theme="ansi_dark", word_wrap=True))
            self.database.sql(statement)
        self.show_arrivals()

    def show_arrivals(self):
        """The keys that are new, changed or gone since the last look."""
        before, now = self._shown, self._caught_up_target()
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

    def compare(self):
        """Ends the demo unless the target holds just what PostgreSQL computes from its tables."""
        found = self._caught_up_target()
        expected = dict(self.database.sql((FOLDER / "expected.sql").read_text()))
        if wrong := [key for key in sorted(expected | found) if expected.get(key) != found.get(key)]:
            examples = (f"{key}: tables {expected.get(key)}, Redis {found.get(key)}" for key in wrong[:10])
            raise SystemExit("\n".join([f"{len(wrong):,} keys differ from the tables, such as", *examples]))
        self.console.print(
            f"Redis equals the tables: all {len(found):,} keys, and no other.\n", style="green"
        )

    def _caught_up_target(self):
        with self.console.status("waiting for Redis"):
            self.service.cli("wait")
        if rejected := self.pipeline.rejected():
            raise SystemExit(f"a record was rejected: {rejected[0]['reason_rejected']}")
        return self.pipeline.dump()

    def _spelled(self, key, value):
        if self.pipeline.target.client.type(key) != "hash":
            return Text(json.dumps(value))
        return Text(" ").join(Text.assemble((f"{name}=", "dim"), item) for name, item in value.items())
