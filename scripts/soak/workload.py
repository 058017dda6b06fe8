"""Random transactions. Only the newest rows change, so damage to a row soon has no later write to heal it."""

import contextlib
import random
import threading
from collections import Counter

import psycopg
import pymysql

from scripts.soak.model import TABLES

_CHANGING_TABLES = [table for table in TABLES if table != "marks"]
_NEWEST_ROWS = 25
_FIRST_ROWS = 500  # for the snapshot
_PAUSE_SECONDS = 0.025
_CONFLICTS = psycopg.IntegrityError, pymysql.IntegrityError
_OUTAGES = psycopg.OperationalError, pymysql.OperationalError, pymysql.InterfaceError


class Changes:
    """Each change is a list of (statement, values). None leaves a line without its order."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self._last = Counter()

    def transaction(self):
        """Its statements, and whether it commits."""
        weights = {self.insert: 7, self.update: 8, self.move: 3, self.change_key: 1, self.delete: 1}
        weights[self.replace_order] = 0.5
        changes = self._random.choices(list(weights), list(weights.values()), k=self._random.randint(1, 3))
        return [statement for change in changes for statement in change()], self._random.random() > 0.1

    def insert(self, table=None, row_id=None, **given):
        table = table or self._random.choice(_CHANGING_TABLES)
        row = {"id": row_id or self._new(table)} | {name: self._value(name) for name in TABLES[table]} | given
        statement = f"INSERT INTO {table} ({', '.join(row)}) SELECT {', '.join(['%s'] * len(row))}"
        if table == "order_lines":
            return [(f"{statement} FROM orders WHERE id = %s", [*row.values(), row["order_id"]])]
        return [(statement, list(row.values()))]

    def update(self):
        return self._set(self._random.choice(_CHANGING_TABLES), self._random.choice(["note", "amount"]))

    def move(self):
        """To another key, set, member or parent."""
        places = [
            ("accounts", "email"),
            ("players", "team"),
            ("players", "shirt"),
            ("order_lines", "order_id"),
        ]
        return self._set(*self._random.choice(places))

    def change_key(self):
        table = self._random.choice(_CHANGING_TABLES)
        old, new = self._recent(table), self._new(table)
        lines = [("UPDATE order_lines SET order_id = %s WHERE order_id = %s", [new, old])]
        return [
            (f"UPDATE {table} SET id = %s WHERE id = %s", [new, old]),
            *(lines if table == "orders" else []),
        ]

    def delete(self, table=None, row_id=None):
        table = table or self._random.choice(_CHANGING_TABLES)
        row_id = row_id or self._recent(table)
        lines = [("DELETE FROM order_lines WHERE order_id = %s", [row_id])] if table == "orders" else []
        return [*lines, (f"DELETE FROM {table} WHERE id = %s", [row_id])]

    def replace_order(self):
        order = self._recent("orders")
        again = self.insert("orders", order) + self.insert("order_lines", order_id=order)
        return self.delete("orders", order) + again

    def _set(self, table, column):
        statement = f"UPDATE {table} SET {column} = %s WHERE id = %s"
        values = [self._value(column), self._recent(table)]
        if column == "order_id":
            return [(f"{statement} AND EXISTS (SELECT 1 FROM orders WHERE id = %s)", [*values, values[0]])]
        return [(statement, values)]

    def _value(self, column):
        if column == "order_id":
            return self._recent("orders")
        if column == "team":
            return f"t{self._recent('players') // 10}"
        if column == "shirt":
            return self._random.randrange(8)
        if column == "email":  # at times one that another row has given up
            pick = self._recent if self._last["emails"] > _FIRST_ROWS and self._chance(0.1) else self._new
            return f"u{pick('emails')}@example.com"
        if self._chance(0.2):
            return None
        number = self._random.randrange(10**9)
        return number if column == "amount" else f'é "{number}"'

    def _chance(self, share):
        return self._random.random() < share

    def _new(self, sequence):
        self._last[sequence] += 1
        return self._last[sequence]

    def _recent(self, sequence):
        return max(1, self._last[sequence] - self._random.randrange(_NEWEST_ROWS))


class Workload:
    """Writes to one database, through its outages."""

    def __init__(self, connect, seed):
        self.commits = 0
        self._connect = connect
        self._changes = Changes(seed)

    def create_tables(self, extra_statements):
        statements = []
        for table, columns in TABLES.items():
            definitions = ["id int PRIMARY KEY", *(f"{name} {kind}" for name, kind in columns.items())]
            statements.append(f"CREATE TABLE {table} ({', '.join(definitions)})")
        statements += ["CREATE INDEX by_order ON order_lines (order_id)", *extra_statements]
        rows = [self._changes.insert(table)[0] for table in _CHANGING_TABLES for _ in range(_FIRST_ROWS)]
        with contextlib.closing(self._connect()) as connection:
            self._run(connection, [(statement, None) for statement in statements] + rows, commits=True)

    def write_until(self, stop: threading.Event):
        while not stop.wait(_PAUSE_SECONDS):
            with contextlib.suppress(*_OUTAGES), contextlib.closing(self._connect()) as connection:
                while not stop.wait(_PAUSE_SECONDS):
                    try:
                        self._run(connection, *self._changes.transaction())
                    except _CONFLICTS:
                        connection.rollback()

    def _run(self, connection, statements, commits):
        cursor = connection.cursor()
        for statement, values in statements:
            cursor.execute(statement, values)
        if commits:
            connection.commit()
            self.commits += 1
        else:
            connection.rollback()
