"""The PostgreSQL collector's procedure: check, secure the slot, snapshot what needs it, then stream."""

import logging
import secrets
import threading
import time
from collections.abc import Mapping

import psycopg

from rdi.collector.feed import Feed
from rdi.collector.postgres import slots
from rdi.collector.postgres.catalog import Table, fingerprint
from rdi.collector.postgres.checks import Finding, check_across_sources, survey
from rdi.collector.postgres.events import Types
from rdi.collector.postgres.publication import drop_publication, ensure_publication
from rdi.collector.postgres.settings import Settings
from rdi.collector.postgres.slots import Export
from rdi.collector.postgres.snapshot import Snapshot
from rdi.collector.postgres.state import State, TableState
from rdi.collector.postgres.stream import Stream, TablesChanged
from rdi.collector.postgres.wire import Connection, format_lsn, parse_lsn
from rdi.collector.postgres.withdrawal import withdraw_harmful
from rdi.errors import ConfigurationError, RdiError
from rdi.pipeline.model import Pipeline
from rdi.pipeline.sources import Source
from rdi.report import Trouble
from rdi.store.retry import pauses
from rdi.store.stages import Deployment

log = logging.getLogger(__name__)

_CATALOG_SECONDS = 5
_RESET = (
    "reset the pipeline (`redis-di reset`, or `redis-di run --reset`) for a new snapshot; "
    "keys of rows deleted meanwhile stay until you flush them from the target"
)


def collect(deployment: Deployment, source_name: str, feed: Feed) -> None:
    settings = Settings.of(deployment.name, source_name, deployment.pipeline.config.sources[source_name])
    waits = pauses(deployment.pipeline.config.processors)
    snapshot_again = settings.snapshot_mode == "always"
    while True:
        began = time.monotonic()
        try:
            feed.settle()
            with settings.connect() as catalog:
                cycle = Cycle(catalog, settings, deployment.pipeline, feed)
                cycle.prepare(snapshot_again)
                snapshot_again = False
                cycle.run()
        except TablesChanged:
            log.info("the captured tables changed")
        except psycopg.Error as error:
            if error.diag.source_function == "get_publication_oid":
                # The log is decoded with the catalogs of its own time, so making one now does not help.
                raise RdiError(
                    f"the publication {settings.publication} was missing for a while", _RESET
                ) from None
            feed.status.connected = False
            feed.outage = Trouble(
                f"source {source_name}: {_one_line(error)}", "it is retried, and nothing is lost"
            )
            log.warning("%s; trying again, nothing is lost", feed.outage.message)
            if time.monotonic() > began + _CATALOG_SECONDS:
                waits = pauses(deployment.pipeline.config.processors)
            time.sleep(next(waits))


class Cycle:
    """Lasts until the connection breaks or the tables change."""

    def __init__(self, catalog: Connection, settings: Settings, pipeline: Pipeline, feed: Feed) -> None:
        self._catalog = catalog
        self._settings = settings
        self._pipeline = pipeline
        self._feed = feed
        self._types = Types(catalog, settings.decimal_mode)
        (system,) = catalog.execute("SELECT system_identifier FROM pg_control_system()").fetchall()[0]
        self._origin = f"server {system}, database {settings.database}, slot {settings.slot}"
        self._state = State.read(feed.stored) or State(self._origin)
        self._looked_at = time.monotonic()
        self._fingerprint = fingerprint(catalog)
        if self._state.origin != self._origin:
            raise RdiError(f"the stored position is of {self._state.origin}, not of {self._origin}", _RESET)
        self._note_unpublished()
        self._tables = self._survey()

    def _note_unpublished(self) -> bool:
        """A table that has left the publication has missed changes, even if it comes back."""
        if not self._settings.streams:
            return False
        publication = withdraw_harmful(self._catalog, self._settings)
        missed = [
            table
            for table in self._state.tables.values()
            if table.phase != "stale"
            and not (publication and publication.holds(Table(table.oid, table.schema, "")))
        ]
        for table in missed:
            table.phase = "stale"
        if missed:
            self._state.save(self._feed)
            self._feed.settle()
        return bool(missed)

    def _survey(self) -> list[Table]:
        found = survey(self._catalog, self._settings, self._pipeline)
        known = self._state.tables
        # A table that appears later in a captured schema must not stop those that work.
        fatal = [each for each in found.findings if not known or each.listed or each.table in (None, *known)]
        if fatal:
            raise _refusal(fatal)
        notices = [Trouble(f"not captured: {each.message}", each.remedy) for each in found.findings]
        for notice in set(notices) - set(self._feed.notices):
            log.error("%s; %s", notice.message, notice.remedy)
        self._feed.notices = notices
        return found.tables

    def prepare(self, snapshot_again: bool) -> None:
        self._state.follow(self._tables)
        for table in self._state.tables.values():
            if snapshot_again and table.phase == "done":
                table.phase = "partial"
        if self._state.tables:
            self._state.save(self._feed)
            self._feed.settle()
        self._feed.status.connected, self._feed.outage = True, None

    def run(self) -> None:
        if self._settings.snapshot_mode == "initial_only":
            self._snapshot_only()
        ensure_publication(self._catalog, self._settings, self._tables)
        with self._settings.connect(replication=True) as exporter:
            export = self._secure_slot(exporter)
            if pending := self._pending():
                self._snapshot(pending, export or self._export_and_catch_up(exporter))
        (goal,) = self._catalog.execute("SELECT pg_current_wal_flush_lsn()::text").fetchall()[0]
        self._feed.status.sync_mode = "streaming"
        log.info("streaming from %s", format_lsn(int(self._feed.stored["position"])))
        self._stream().follow(parse_lsn(goal), self._watch_catalog)

    def _secure_slot(self, exporter: Connection) -> Export | None:
        """Makes sure that the slot has all since our position. Gives the snapshot of a new slot."""
        name, state = self._settings.slot, self._state
        slot = slots.find(self._catalog, name)
        if slot and not slot.is_usable:
            raise ConfigurationError(f"the slot {name} is of another database or plug-in", "set slot.name")
        if position := self._feed.stored.get("position"):
            if not (gap := _gap(slot, int(position))):
                return None
            if self._settings.snapshot_mode != "when_needed":
                raise RdiError(f"the replication slot {name} {gap}, so changes were missed", _RESET)
            log.warning("the replication slot %s %s; taking a new snapshot", name, gap)
            state.follow([])
        elif slot and not state.made_slot:
            self._adopt(slot)
            return None
        # Stored first, so that a slot is known as ours even if we die right after making it.
        state.made_slot = True
        self._save(position="")
        slots.drop(self._catalog, name)
        export = slots.create(exporter, name)
        self._save(position=str(export.lsn))
        return export

    def _adopt(self, slot: slots.Slot) -> None:
        name = self._settings.slot
        if self._settings.slot_is_default:
            raise RdiError(
                f"the replication slot {name} exists, but the RDI database has no position for it: either "
                "that database lost its data, or another installation uses the slot",
                f"for another installation, set slot.name; else {_RESET}",
            )
        if slot.is_lost:
            raise RdiError(f"the replication slot {name} was invalidated", "drop it, and we make a new one")
        self._save(position=str(slot.confirmed))

    def _save(self, position: str) -> None:
        self._state.save(self._feed)
        self._feed.remember(position=position)
        self._feed.settle()

    def _pending(self) -> list[Table]:
        pending = [table for table in self._tables if self._state.phase(table) != "done"]
        if self._settings.snapshot_mode != "no_data" or not pending:
            return pending
        self._state.tables |= {
            str(table): TableState(table.oid, table.schema, table.key, "done") for table in pending
        }
        self._save(self._feed.stored["position"])
        return []

    def _export_and_catch_up(self, exporter: Connection) -> Export:
        """Changes up to the new snapshot go first: they remove what an interrupted one wrote and is gone."""
        export = slots.create(exporter, f"openrdi_snapshot_{secrets.token_hex(8)}", temporary=True)
        self._stream().catch_up(export.lsn)
        self._feed.settle()
        return export

    def _snapshot(self, tables: list[Table], export: Export) -> None:
        Snapshot(self._settings, self._types, self._state, self._feed).take(tables, export)

    def _snapshot_only(self) -> None:
        # With no log to follow, nothing tells which rows of an interrupted snapshot are gone.
        self._state.follow([table for table in self._tables if self._state.phase(table) == "done"])
        with self._settings.connect() as exporter, exporter.transaction():
            (name,) = exporter.execute("SELECT pg_export_snapshot()").fetchall()[0]
            self._snapshot(self._pending(), Export(0, name))
        self._catalog.close()
        self._feed.status.caught_up = True
        threading.Event().wait()

    def _stream(self) -> Stream:
        return Stream(self._settings, self._types, self._tables, self._state, self._feed)

    def _watch_catalog(self) -> None:
        if time.monotonic() < self._looked_at + _CATALOG_SECONDS:
            return
        self._looked_at = time.monotonic()
        slot = slots.find(self._catalog, self._settings.slot)
        self._feed.status.slot_lag_bytes = slot.lag_bytes if slot else None
        if (seen := fingerprint(self._catalog)) != self._fingerprint:
            self._fingerprint = seen
            if self._note_unpublished() or self._survey() != self._tables:
                raise TablesChanged


def _gap(slot: slots.Slot | None, position: int) -> str | None:
    if slot is None:
        return "is gone"
    if slot.is_lost:
        return "was invalidated (see max_slot_wal_keep_size)"
    if slot.confirmed > position:
        return f"is at {format_lsn(slot.confirmed)}, past our position {format_lsn(position)}"
    return None


def _refusal(findings: list[Finding]) -> ConfigurationError:
    if len(findings) == 1:
        return ConfigurationError(findings[0].message, findings[0].remedy)
    return ConfigurationError("\n".join(f"{each.message}; {each.remedy}" for each in findings))


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def check_before_start(pipeline_name: str, pipeline: Pipeline, sources: list[str]) -> None:
    each = [Settings.of(pipeline_name, name, pipeline.config.sources[name]) for name in sources]
    if len(each) > 1 and (findings := check_across_sources(pipeline, _survey_all(each, pipeline)[0])):
        raise _refusal(findings)


def validate(pipeline_name: str, pipeline: Pipeline, sources: list[str]) -> list[Trouble]:
    each = [Settings.of(pipeline_name, name, pipeline.config.sources[name]) for name in sources]
    tables, findings = _survey_all(each, pipeline)
    return [Trouble(each.message, each.remedy) for each in findings + check_across_sources(pipeline, tables)]


def _survey_all(sources: list[Settings], pipeline: Pipeline) -> tuple[dict[str, list[Table]], list[Finding]]:
    tables, findings = {}, []
    for settings in sources:
        try:
            with settings.connect() as connection:
                found = survey(connection, settings, pipeline)
            tables[settings.source] = found.tables
            findings += found.findings
        except psycopg.Error as error:
            message = f"source {settings.source}: {_one_line(error)}"
            findings.append(Finding(None, True, message, "check its connection settings and secrets"))
    return tables, findings


def check_settings(pipeline_name: str, source_name: str, source: Source) -> None:
    Settings.of(pipeline_name, source_name, source)


def forget(pipeline_name: str, source_name: str, source: Source, state: Mapping[str, str]) -> None:
    settings = Settings.of(pipeline_name, source_name, source)
    known = State.read(state)
    try:
        with settings.connect() as connection:
            if settings.slot_is_default or (known and known.made_slot):
                slots.drop(connection, settings.slot)
            drop_publication(connection, settings)
    except psycopg.Error as error:
        raise RdiError(
            f"cannot drop the replication slot {settings.slot} of source {source_name}: {_one_line(error)}",
            "try again when the database is reachable and the slot is not in use",
        ) from None
