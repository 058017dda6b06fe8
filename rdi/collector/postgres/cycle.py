"""The PostgreSQL collector's procedure: check, publish, secure the slot, then stream with passes beside."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import NoReturn

import psycopg

from rdi.collector.cycles import CATALOG_SECONDS, RESET, Context
from rdi.collector.passes.coordinator import Coordinator
from rdi.collector.postgres import catalog
from rdi.collector.postgres.catalog import Table
from rdi.collector.postgres.checks.tables import needs_old_values, survey
from rdi.collector.postgres.connection import Connection
from rdi.collector.postgres.events import Encoders, origin_of
from rdi.collector.postgres.publication.upkeep import (
    Publication,
    ensure_publication,
    locked_against_publishing,
    read_publication,
)
from rdi.collector.postgres.publication.withdrawal import withdraw_harmful
from rdi.collector.postgres.reading import admission
from rdi.collector.postgres.reading.places import LogEnd, log_end, log_end_and_snapshot
from rdi.collector.postgres.reading.reader import Reader
from rdi.collector.postgres.replication.changes import Changes
from rdi.collector.postgres.replication.standbys import named_as_standby
from rdi.collector.postgres.replication.start import Start
from rdi.collector.postgres.replication.stream import Stream
from rdi.collector.postgres.replication.wire import format_lsn
from rdi.collector.postgres.settings import Settings
from rdi.collector.postgres.shapes.new_files import NewFiles
from rdi.collector.postgres.shapes.watch import ShapeWatch
from rdi.collector.postgres.state import Origin, State
from rdi.collector.tables.checks import TableChecks
from rdi.errors import RdiError

log = logging.getLogger(__name__)


def run_cycle(
    connection: Connection, settings: Settings, context: Context, note_poll: Callable[[], None]
) -> NoReturn:
    """Lasts until a connection breaks."""
    origin = Origin.of(connection, settings)
    state = State.read(context.feed.stored) or State(origin)
    if state.origin != origin:
        raise RdiError(f"the stored position is of {state.origin}, not of {origin}", RESET)
    reader = Reader(connection, settings, lambda table, present: passes.removed_columns(table, present))
    passes: Coordinator = Coordinator(context, settings, reader, origin_of(settings))
    with passes:
        if settings.streams:
            _Streaming(connection, settings, context, state, passes, reader, note_poll).run()
        reader.admission.open(passes.follow(survey(connection, settings, context.deployment.pipeline), {}))
        passes.identify(catalog.identity(connection), continues=False)
        state.save(context.feed)
        connection.close()
        passes.run_without_log()


class _Streaming:
    def __init__(
        self,
        connection: Connection,
        settings: Settings,
        context: Context,
        state: State,
        passes: Coordinator,
        reader: Reader,
        note_poll: Callable[[], None],
    ) -> None:
        self._catalog = connection
        self._settings = settings
        self._pipeline = context.deployment.pipeline
        self._feed = feed = context.feed
        self._state = state
        self._passes = passes
        self._progress = reader.progress
        self._admission = reader.admission
        self._note_poll = note_poll
        self._new_files = NewFiles(connection, passes, reader.progress, feed)
        self._watch = ShapeWatch(connection, passes, self._new_files, state, feed)
        encoders = Encoders(connection, settings, passes.removed_columns)
        is_too_narrow = partial(needs_old_values, TableChecks(self._pipeline), settings.source)
        self._changes = Changes(
            connection, encoders, passes, self._watch, self._new_files, feed, is_too_narrow, self._look_past
        )
        self._tables: list[Table] = []
        self._fingerprint = ""
        self._look_at = 0.0
        self._looked_lsn, self._looked_snapshot = 0, ""
        self._goal: int | None = None
        self.wants_new_stream = False

    def run(self) -> NoReturn:
        connection, feed = self._catalog, self._feed
        self._look()
        feed.while_blocked = self._ping_source
        Start(connection, self._settings, self._state, self._passes, feed).secure()
        self._admit()
        self._passes.identify(catalog.identity(connection), continues=False)
        self._goal = log_end(connection)
        log.info("streaming from %s", format_lsn(int(feed.stored["position"])))
        self._stream = Stream(connection, self._settings, self._changes, self._progress, feed, self)
        self._stream.follow()

    def _ping_source(self) -> None:
        """Notices a shutdown, which waits for our stream but ends the catalog's connection first."""
        self._catalog.execute("SELECT 1")

    def _look(self) -> bool:
        """Takes in what has changed in the catalogs. Returns whether that took a survey."""
        self._looked_lsn, self._looked_snapshot = log_end_and_snapshot(self._catalog)
        fingerprint = catalog.fingerprint(self._catalog)
        if needs_survey := fingerprint != self._fingerprint:
            self._fingerprint = fingerprint
            self._survey()
        self._watch.look(self._tables, are_others=needs_survey)
        self._look_at = time.monotonic() + CATALOG_SECONDS
        self._note_poll()
        return needs_survey

    def _survey(self) -> None:
        before = withdraw_harmful(self._catalog, self._settings)
        found = survey(self._catalog, self._settings, self._pipeline)
        if (as_standby := named_as_standby(self._catalog)) and as_standby not in self._feed.notices:
            log.error("%s", as_standby)
        self._watch.tell_renames(found.tables)
        self._tables = self._passes.follow(found, {}, [as_standby] if as_standby else [])
        self._changes.follow(self._tables)
        for table in self._state.follow_publication(self._tables, before, self._publish(before)):
            gap = "the publication was dropped or altered, or lacked the table for a while"
            self._passes.trigger(str(table), gap, gap=gap)
        self._state.save(self._feed)

    def _publish(self, before: Publication | None) -> Publication | None:
        """A new table that is locked is left for the next look, so that no other waits with it."""
        locked = locked_against_publishing(self._catalog)
        ready = [each for each in self._tables if each.oid not in locked or (before and before.holds(each))]
        try:
            ensure_publication(self._catalog, self._settings, ready)
        except psycopg.errors.LockNotAvailable:
            if not before:
                raise
            log.warning("the publication %s waits for a lock on a table", self._settings.publication)
            self._fingerprint = ""
        if len(ready) < len(self._tables):
            self._fingerprint = ""
        return read_publication(self._catalog, self._settings)

    def _admit(self) -> None:
        published = [table for table in self._tables if table.oid in self._state.memberships]
        self._admission.follow(published, self._state.just_published)

    def _look_past(self, lsn: float) -> None:
        if lsn >= self._looked_lsn and self._look():
            self._admit()

    def _look_to_the_end(self) -> LogEnd:
        """DDL is not in the log, so the catalogs are looked at too, unless nothing has happened since."""
        end = LogEnd.now(self._catalog)
        # A commit is logged before queries see it, so the last look may have passed one and missed it.
        self._look_past(end.lsn - 1 if end.snapshot == self._looked_snapshot else float("inf"))
        self._new_files.step()  # the log may be far enough already, and then `end` holds nothing back
        return LogEnd.now(self._catalog) if self._new_files.are_in_doubt else end

    def step(self) -> float:
        if time.monotonic() >= self._look_at:
            self._look_past(float("inf"))
        self.wants_new_stream = self._admission.step()
        self._new_files.step()
        if (
            self._goal is not None
            and self._progress.position >= self._goal
            and not self._new_files.are_in_doubt
        ):
            self._goal = None
            self._stream.save_position()
            self._passes.caught_up()
        seconds = self._passes.step()
        if self._passes.needs_log_end:
            seconds = self._passes.take_log_end(self._look_to_the_end())
        return min(seconds, admission.POLL_SECONDS) if self._admission.is_waiting else seconds

    def fileno(self) -> int:
        return self._passes.fileno()

    def note_new_stream(self) -> None:
        self.wants_new_stream = False
        if settled := self._admission.note_new_stream():
            self._state.just_published -= settled
            self._state.save(self._feed)

    def note_skipped_changes(self) -> None:
        self._look_past(float("inf"))  # which makes the publication anew, if it is ours
        gap = f"the publication {self._settings.publication} was missing for a while"
        log.warning("%s; copying the tables again", gap)
        for table in self._tables:
            self._passes.trigger(str(table), gap, gap=gap)
