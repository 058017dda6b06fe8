"""The service: the pipelines of one RDI database. The API's threads and the main loop share it."""

import logging
import os
import threading
import time
from dataclasses import replace as with_fields
from functools import partial

import redis
from msgspec.structs import replace

from rdi.pipeline.config import RedisConnection
from rdi.pipeline.draft import Draft
from rdi.pipeline.load import validate
from rdi.pipeline.model import Pipeline
from rdi.pipeline.names import check_pipeline_name
from rdi.report import Trouble
from rdi.service import records
from rdi.service.components import check_runnable
from rdi.service.controller import Controller
from rdi.service.errors import Conflict, NotFound, StandingBy
from rdi.service.leadership import Leadership
from rdi.service.records import Chore, Document, Record, source_names
from rdi.service.secrets import SecretStore, with_tls_secrets
from rdi.service.status import View
from rdi.state import StateFolder
from rdi.store import connect, overview
from rdi.store.lease import RENEW_SECONDS
from rdi.transform.expressions import check_expression

log = logging.getLogger(__name__)

_LEASE_SILENCE_SECONDS = 3  # the main loop waits for it, and the status with it


class Service:
    def __init__(self, state: StateFolder, database: RedisConnection) -> None:
        self.state = state
        self.database = database
        self.client = connect.client(database)
        self.secrets = SecretStore(state)
        self._leadership = Leadership(connect.client(database, _LEASE_SILENCE_SECONDS))
        self.instance_id = self._leadership.token[:8]
        self.is_leader = False
        self._lock = threading.RLock()
        self._controllers: dict[str, Controller] = {}
        self._outage: Trouble | None = None
        self._refresh_at = 0.0
        self._loaded_from: str | None = None
        self._must_load = False
        self._last_resolved: tuple[Document, dict[str, str], Pipeline] | None = None

    def names(self) -> list[str]:
        with self._lock:
            return sorted(self._controllers)

    def view(self, name: str) -> View:
        with self._lock:
            view = self._controller(name).view(self.is_leader)
        if self._outage:
            return with_fields(view, status="error", errors=[("", self._outage), *view.errors])
        return view

    def resolve(self, name: str, document: Document) -> Pipeline:
        # Our own settings, the RDI database's URL among them, are not for pipelines to read.
        variables = {key: value for key, value in os.environ.items() if not key.startswith("RDI_")}
        variables |= self.secrets.variables(name, source_names(document))
        # A deploy asks three times about one document, and each answer compiles every expression.
        last = self._last_resolved
        if last and last[0] is document and last[1] == variables:
            pipeline = last[2]
        else:
            draft = Draft.from_document(with_tls_secrets(document, variables))
            pipeline = validate(draft, variables, check_expression)
            self._last_resolved = document, variables, pipeline
        check_runnable(name, pipeline)
        return pipeline

    def put(self, name: str, document: Document, active: bool, must_be_new: bool = False) -> bool:
        check_pipeline_name(name)
        self.resolve(name, document)
        self.secrets.settle(name, source_names(document))
        with self._lock:
            if name not in self._controllers:
                self._store(name, Record(document, active))
                return True
            if must_be_new:
                raise Conflict(f"the pipeline {name} exists already")
            old = self._changeable(name)
            gone = [source for source in source_names(old.document) if source not in source_names(document)]
            removals = (Chore("remove", source, old.document) for source in gone)
            self._store(name, Record(document, active, (*old.chores, *removals)))
            self._controllers[name].retry_now()
            return False

    def set_active(self, name: str, active: bool) -> None:
        with self._lock:
            self._store(name, replace(self._changeable(name), active=active))
            self._controllers[name].retry_now()

    def reset(self, name: str, source: str | None = None) -> None:
        with self._lock:
            record = self._changeable(name)
            stuck, chores = self._controllers[name].stuck_chore, record.chores
            if stuck and (stuck.kind, stuck.source) == ("remove", source):
                log.warning("removing %s from %s, and leaving its slot to be dropped by hand", source, name)
                chores = tuple(replace(each, leave_slots=True) if each == stuck else each for each in chores)
            elif source is not None and source not in source_names(record.document):
                raise NotFound(f"the pipeline {name} has no source {source}")
            elif (chore := Chore("reset", source)) not in chores:
                chores = (*chores, chore)
            self._store(name, replace(record, chores=chores))
            self._controllers[name].retry_now()

    def delete(self, name: str) -> None:
        with self._lock:
            controller = self._controller(name)
            record = controller.record
            give_up = record.is_deleted and controller.stuck_chore is not None
            if give_up:
                log.warning("deleting %s, and leaving its replication slots to be dropped by hand", name)
            removals = [chore for chore in record.chores if chore.kind == "remove" and not give_up]
            self._store(name, replace(record, chores=(*removals, Chore("delete", None, leave_slots=give_up))))

    def secrets_changed(self, name: str) -> None:
        with self._lock:
            if controller := self._controllers.get(name):
                controller.want(controller.record)
                controller.retry_now()

    def _controller(self, name: str) -> Controller:
        if name not in self._controllers:
            raise NotFound(f"there is no pipeline {name}")
        return self._controllers[name]

    def _changeable(self, name: str) -> Record:
        record = self._controller(name).record
        if record.is_deleted:
            raise Conflict(f"the pipeline {name} is being deleted")
        return record

    def _store(self, name: str, record: Record | None) -> None:
        if not self.is_leader:
            raise StandingBy
        records.save(self.client, name, record)
        if record:
            self._adopt(name, record)
        else:
            del self._controllers[name]
            log.info("deleted the pipeline %s", name)

    def _adopt(self, name: str, record: Record) -> None:
        if name not in self._controllers:
            self._controllers[name] = Controller(
                name, overview.keys_of(self.client, name), self.database, self.state.path, self.client,
                partial(self.resolve, name), partial(self._store, name),
            )  # fmt: skip
        self._controllers[name].want(record)

    def step(self) -> None:
        """From the main thread only: a child process ends with the thread that started it."""
        if time.monotonic() >= self._refresh_at:
            self._refresh_at = time.monotonic() + RENEW_SECONDS / (1 if self.is_leader else 4)
            self._refresh()
        with self._lock:
            for name, controller in list(self._controllers.items()):
                try:
                    controller.step(self.is_leader)
                except Exception:  # one pipeline's trouble must not reach the others
                    log.exception("pipeline %s could not be brought up to date; trying again", name)

    def _refresh(self) -> None:
        """While the RDI database is away, the processes stay: they wait for it, and are fenced."""
        try:
            self._must_load |= self._leadership.refresh()
            if self._must_load or not (self._leadership.is_held and self.is_leader):
                self._load()
                self._must_load = False
        except redis.RedisError as error:
            outage = Trouble(f"the RDI database: {connect.without_arguments(error)}", "it is retried")
            if outage != self._outage:
                log.error("%s; trying again", outage.message)
            self._outage = outage
            return
        self._outage = None

    def _load(self) -> None:
        leads, database_id = self._leadership.is_held, self._leadership.database_id
        with self._lock:
            # A standby may be the first to find the database emptied, which then bears its token.
            is_witness = self.is_leader or database_id == self._leadership.token
            if leads and is_witness and self._controllers and database_id != self._loaded_from:
                log.error("the RDI database has lost its data; storing the pipelines again")
                for name, controller in self._controllers.items():
                    overview.keep_tag(self.client, name, controller.keys)
                    records.save(self.client, name, controller.record)
            stored = records.load(self.client)
            for name, record in stored.items():
                if name not in self._controllers or self._controllers[name].record != record:
                    self._adopt(name, record)
            for name in self._controllers.keys() - stored.keys():
                self._controllers.pop(name).supervisor.stop_all()
            if leads != self.is_leader or self._loaded_from is None:
                log.info("running the pipelines" if leads else "another service is running; standing by")
            self.is_leader, self._loaded_from = leads, database_id or ""

    def close(self) -> None:
        with self._lock:
            self.is_leader = False
            for controller in self._controllers.values():
                controller.supervisor.step({})
            for controller in self._controllers.values():
                controller.supervisor.stop_all()
        self._leadership.release()
        self.client.close()
