"""Reconciles one pipeline with its record, a step at a time, for `run` and `serve` alike.

The constructor, `resolve`, `check_for_loss` and `record_after` can be slow. The service calls the other
methods under its lock.
"""

import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import redis
from msgspec.structs import replace

from rdi.errors import RdiError, Trouble
from rdi.pipeline.config import RedisConnection
from rdi.pipeline.document import Document, source_names
from rdi.pipeline.model import Pipeline
from rdi.redis.client import Client
from rdi.store.stages import Deployment
from rdi.supervisor.monitors import inspections
from rdi.supervisor.monitors.inspections import Inspection, Inspections
from rdi.supervisor.monitors.lag import LagMonitor
from rdi.supervisor.monitors.witness import Witness
from rdi.supervisor.processes.components import Component, components_of
from rdi.supervisor.processes.supervisor import Supervisor
from rdi.supervisor.record import Record, Teardown
from rdi.supervisor.status import ComponentView, View, component_view, overall_status
from rdi.supervisor.teardown import TeardownRun, Work
from rdi.supervisor.verification.monitor import Verifications

log = logging.getLogger(__name__)

_STATUS_DURING = {"reset": "resetting", "delete": "deleting", "remove": "updating"}
_PROTECTION = "the protection of source {}"
_STILL_WORKING = " (the earlier processor is still at work)"
_OUTDATED = Trouble(
    "the RDI database has lost this pipeline's latest configuration",
    "deploy the pipeline again, or delete it",
)


class _Evaluation(NamedTuple):
    status: str
    current: bool
    errors: list[tuple[str, Trouble]]  # each with its component's name, or "" if it is the pipeline's
    components: list[ComponentView]


class Resolved(NamedTuple):
    """A record's document with its references filled in, and the processes that it needs."""

    pipeline: Pipeline
    components: dict[str, Component]
    is_checked: bool = False  # its jobs have just been checked against its sources


@dataclass
class Controller:
    _name: str
    _witness: Witness
    _database: RedisConnection
    _state_dir: Path
    _client: Client
    _resolve: Callable[[Record, Document], Pipeline]
    _retry_secrets: Callable[[Document], None] | None = None

    def __post_init__(self) -> None:
        self.keys = self._witness.keys(self._client)
        self.record_id = self._witness.record_id(self._client, self.keys)
        self.supervisor = Supervisor(f"{self._name}/")
        self.record = Record({}, active=False, predates_offers=False)
        self._pipeline: Pipeline | None = None
        self._components: dict[str, Component] = {}
        self._is_checked = False
        self._unresolved: Trouble | None = None
        self._teardown: TeardownRun | None = None
        self._status = ("", datetime.now(UTC))
        self._logged_losses: list[Trouble] = []
        self._mistakes: list[Trouble] = []
        self._logged_warnings: set[Trouble] = set()
        self._inspections = Inspections(self._name)
        self._lag = LagMonitor(self._name, self._client, self.keys)
        self.verifications = Verifications(self._name, self._client, self.keys)

    @property
    def stuck_teardown(self) -> Teardown | None:
        return self._teardown.teardown if self._teardown and self._teardown.failure else None

    @property
    def teardown_failure(self) -> Trouble | None:
        run = self._teardown
        return run.failure if run and run.teardown in self.record.teardowns else None

    @property
    def done_teardown(self) -> Teardown | None:
        """A finished teardown keeps its processes stopped until a record without it is stored."""
        run = self._teardown
        return run.teardown if run and run.is_done and run.teardown in self.record.teardowns else None

    @property
    def is_dropping_records(self) -> bool:
        run = self._teardown
        return bool(run and run.teardown.kind == "delete" and run.is_at_last_step)

    def sources_to_keep(self, source: str | None) -> set[str]:
        """Of the sources that a reset concerns, those that keep their position and backlog.

        The others were stopped on purpose, or their collector has given up, as on a lost position.
        """
        torn_down = {teardown.source for teardown in self.record.teardowns}
        if not self._pipeline or not self.record.active or None in torn_down or self.losses():
            return set()
        failed = {each.source for each in self._evaluate().components if each.has_failed}
        active = {name for name, each in self._pipeline.config.sources.items() if each.active}
        return {name for name in active - failed - torn_down if source in (None, name)}

    def retry_now(self) -> None:
        self.supervisor.retry_now()
        if self._teardown:
            self._teardown.retry_now()

    def resolve(self, record: Record) -> Resolved | Trouble:
        try:
            pipeline = self._resolve(record, record.document)
            if not record.is_deleted and record.version != self.record.version:
                # Another service may have deleted the pipeline, and deployed one of the same name.
                with contextlib.suppress(redis.RedisError):
                    self.record_id = self._witness.record_id(self._client, self.keys)
            return Resolved(pipeline, components_of(self.deployment(record, pipeline), self._state_dir))
        except RdiError as error:
            return Trouble(error.message, error.remedy or "set the secret, or deploy again")
        except Exception as error:  # one pipeline's trouble must not reach the others
            log.exception("pipeline %s could not be loaded", self._name)
            return Trouble(f"the pipeline could not be loaded: {type(error).__name__}", "see the log")

    def deployment(self, record: Record, pipeline: Pipeline) -> Deployment:
        return Deployment(
            self._name, self.keys, self._database, pipeline, self.record_id,
            record.options.recopies, record.options.keeps_old_keys, record.options.kept,
        )  # fmt: skip

    def set_desired(self, record: Record, resolved: Resolved | Trouble) -> None:
        """Adopts a record. If it did not resolve, say for a deleted secret, the processes keep running."""
        self.record = record
        if self._teardown and self._teardown.is_done and self._teardown.teardown not in record.teardowns:
            self._teardown = None
        if isinstance(resolved, Trouble):
            self._unresolved = resolved
            return
        self._pipeline, self._components, self._is_checked = resolved
        self._unresolved = None
        self._mistakes = [inspections.as_warning(self._pipeline, each) for each in self._pipeline.mistakes]

    def check_for_loss(self, client: Client, is_leader: bool) -> bool:
        """Returns whether the RDI database has lost data, for which a leader has then asked for passes."""
        if self._has_full_teardown:
            return False
        return self._witness.check(client, self.keys, self._pipeline, is_leader)

    @property
    def _has_full_teardown(self) -> bool:
        return any(teardown.source is None for teardown in self.record.teardowns)

    def losses(self) -> list[Trouble]:
        return [_OUTDATED] if self.record.is_outdated and not self.record.is_deleted else []

    def step(self, is_leader: bool) -> None:
        if not is_leader:
            self._teardown = None
            self.supervisor.step({})
            self._lag.step({}, {})
            self._inspections.step({})
            self.verifications.step(None, self.record_id)
            return
        if (losses := self.losses()) != self._logged_losses:
            self._logged_losses = losses
            for loss in losses:
                log.error("pipeline %s: %s", self._name, loss)
        teardown = self._current_teardown()
        desired = self._desired_components()
        self.supervisor.step(desired)
        self._lag.step(desired, self.supervisor.members)
        status, is_current, _, components = self._evaluate()
        self.verifications.step(self._pipeline if desired and is_current else None, self.record_id)
        self._inspections.step(self._desired_inspections(status, components))
        if teardown and not teardown.is_done and self._can_run(teardown):
            teardown.step()
        if status != self._status[0]:
            log.info("pipeline %s is %s", self._name, status)
            self._status = status, datetime.now(UTC)
        self._log_warnings()

    def _can_run(self, run: TeardownRun) -> bool:
        if any(run.holds_back(member.component) for member in self.supervisor.members.values()):
            return False
        sources = [run.teardown.source] if run.teardown.source else source_names(self.record.document)
        return not any(self._inspections.is_running(_PROTECTION.format(each)) for each in sources)

    def _desired_inspections(self, status: str, components: list[ComponentView]) -> dict[str, Inspection]:
        desired = {}
        if self._retry_secrets:
            retry = partial(self._retry_secrets, self.record.document)
            inspection = inspections.of_pending_secrets(retry, is_urgent=status == "error")
            desired["the trial of its pending secrets"] = inspection
        if not (pipeline := self._pipeline):
            return desired
        if pipeline.jobs and self.record.active and not self.record.is_deleted:
            desired["the check of its jobs"] = inspections.of_jobs(self._name, pipeline, self._is_checked)
        # A teardown drops what these protect, so the two never run together.
        teardowns = (*self.record.teardowns, *([self._teardown.teardown] if self._teardown else []))
        torn_down = {teardown.source for teardown in teardowns}  # None stands for every source
        for each in components:
            is_unattended = each.status in ("stopped", "error") and not torn_down & {None, each.source}
            if is_unattended and each.source and each.name in self._components:
                protection = inspections.of_unattended_source(self._name, pipeline, each.source)
                desired[_PROTECTION.format(each.source)] = protection
        return desired

    def _warnings(self) -> list[Trouble]:
        reported = (each for member in self.supervisor.members.values() for each in member.report.warnings)
        return list(dict.fromkeys([*self._mistakes, *self._inspections.findings, *reported]))

    def _log_warnings(self) -> None:
        """Leaves out the warnings that a process reports, as the process logs them."""
        for warning in (*self._mistakes, *self._inspections.findings):
            if warning not in self._logged_warnings:
                self._logged_warnings.add(warning)
                log.warning("pipeline %s: %s", self._name, warning)

    def _current_teardown(self) -> TeardownRun | None:
        run, teardown = self._teardown, next(iter(self.record.teardowns), None)
        if run and (run.is_busy or run.teardown == teardown):
            return run
        self._teardown = None
        if teardown:
            work = Work(
                self._name, teardown, self.keys, self.record_id, self._client,
                lambda: self._resolve(self.record, teardown.document or self.record.document),
                is_last=lambda: not source_names(self.record.document),
                deployment_of=partial(self.deployment, self.record),
            )  # fmt: skip
            self._teardown = TeardownRun(work)
        return self._teardown

    def record_after(self, done: Teardown) -> Record | None:
        """What to store once a teardown is done; None to remove the record."""
        teardowns = tuple(teardown for teardown in self.record.teardowns if teardown != done)
        return None if done.kind == "delete" else replace(self.record, teardowns=teardowns)

    def _desired_components(self) -> dict[str, Component]:
        if not self.record.active or self.record.is_deleted or self._has_full_teardown or self.losses():
            return {}
        torn_down = {teardown.source for teardown in self.record.teardowns}
        return {
            name: component
            for name, component in self._components.items()
            if component.is_active
            and component.source not in torn_down
            and not (self._teardown and self._teardown.holds_back(component))
        }

    def _evaluate(self) -> _Evaluation:
        desired, members = self._desired_components(), self.supervisor.members
        known = {name: member.component for name, member in members.items()} | self._components
        outgoing = [name for name in members if self.supervisor.awaits_successor(name, desired)]
        stalls = self._lag.watermarks.stalls
        components = [
            component_view(
                name, each, name in desired or name in outgoing, members.get(name), stalls.get(name)
            )
            for name, each in known.items()
        ]
        errors: list[tuple[str, Trouble]] = []
        for each in components:
            note = _STILL_WORKING if outgoing and each.name in desired and not each.source else ""
            noted = (Trouble(own.message + note, own.remedy) for own in each.troubles)
            errors += [(each.name, own.naming(self._name)) for own in noted]
        errors += [("", each) for each in (*self.losses(), self._unresolved, self.teardown_failure) if each]
        if self.record.teardowns and not self.teardown_failure:
            return _Evaluation(_STATUS_DURING[self.record.teardowns[-1].kind], False, errors, components)
        return _Evaluation(*overall_status(components, bool(errors), bool(outgoing)), errors, components)

    def view(self, is_leader: bool) -> View:
        status, current, errors, components = self._evaluate() if is_leader else ("standby", True, [], [])
        changed_at = self._status[1] if status == self._status[0] or not is_leader else datetime.now(UTC)
        return View(
            self._name, self.record.active, self.record.document, self.keys, self._pipeline,
            status, changed_at, current, errors, components, self._warnings(), self._lag.watermarks,
            self._lag.traffic, self.record.options, self.record_id,
        )  # fmt: skip
