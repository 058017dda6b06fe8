"""Replication slots."""

import time
from typing import NamedTuple

import psycopg
from psycopg import sql

from rdi.collector.postgres.wire import Connection, parse_lsn


class Slot(NamedTuple):
    confirmed: int
    is_usable: bool  # by us: pgoutput, in this database
    is_lost: bool
    lag_bytes: int


class Export(NamedTuple):
    """A snapshot, and the place in the log where it ends. It lasts while its connection stays idle."""

    lsn: int
    snapshot: str


def find(connection: Connection, name: str) -> Slot | None:
    # The columns that tell of invalidation differ between versions.
    row = connection.execute(
        """SELECT coalesce(confirmed_flush_lsn, '0/0')::text,
                  coalesce(plugin = 'pgoutput' AND database = current_database(), false),
                  coalesce(wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL, false),
                  coalesce(pg_current_wal_lsn() - confirmed_flush_lsn, 0)::bigint
           FROM pg_replication_slots s WHERE slot_name = %s""",
        [name],
    ).fetchone()
    return Slot(parse_lsn(row[0]), *row[1:]) if row else None


def create(replication: Connection, name: str, temporary: bool = False) -> Export:
    """Waits for the transactions that are open."""
    statement = sql.SQL("CREATE_REPLICATION_SLOT {} {} LOGICAL pgoutput EXPORT_SNAPSHOT").format(
        sql.Identifier(name), sql.SQL("TEMPORARY" if temporary else "")
    )
    ((_, lsn, snapshot, _),) = replication.execute(statement).fetchall()
    return Export(parse_lsn(lsn), snapshot)


def drop(connection: Connection, name: str) -> None:
    """The server takes a moment to notice that the slot's last user has gone."""
    for attempts_left in reversed(range(100)):
        try:
            connection.execute(
                """SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
                   WHERE slot_name = %s AND database = current_database()""",
                [name],
            )
        except psycopg.errors.ObjectInUse:
            if not attempts_left:
                raise
            time.sleep(0.05)
        else:
            return
