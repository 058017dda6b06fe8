"""The service: the pipelines of one RDI database.

The main loop calls `supervise`, a thread calls `refresh`, and the API's threads call the rest. Status,
metrics and supervision need only `_lock`, under which nothing waits for a server. Records and witnesses are
read and written under `_records_lock`, which is taken first.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace as with_fields
from functools import partial

import redis
from msgspec.structs import replace

from rdi.errors import Trouble
from rdi.pipeline.config import RedisConnection
from rdi.pipeline.document import Document, source_names
from rdi.pipeline.names import check_pipeline_name
from rdi.redis.client import connect
from rdi.redis.errors import without_arguments
from rdi.service import records
from rdi.service.errors import Busy, Conflict, NotFound, StandingBy, holding
from rdi.service.leadership import Leadership
from rdi.service.secrets.resolver import Resolver
from rdi.service.secrets.rotation import Rotation
from rdi.service.secrets.store import SecretStore
from rdi.service.secrets.variables import Offer
from rdi.state_folder import StateFolder
from rdi.store.meter import now_ms
from rdi.store.stages import Deployment
from rdi.store.streams.lease import RENEW_SECONDS
from rdi.supervisor import repairs, replay
from rdi.supervisor.controller import Controller
from rdi.supervisor.monitors.eviction import EvictionWatch
from rdi.supervisor.monitors.witness import Witnesses
from rdi.supervisor.processes.supervisor import Supervisor
from rdi.supervisor.record import DeployOptions, Record, Teardown
from rdi.supervisor.status import View
from rdi.supervisor.verification.monitor import Verifications

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10
_LEASE_TIMEOUT_SECONDS = 3  # an outage shows in the status after it
_LOCK_TIMEOUT_SECONDS = 20  # how long a change waits for those before it
STALLED_SECONDS = 30  # of a supervision loop that has not come round


class Service:
    def __init__(self, state: StateFolder, database: RedisConnection, offer: Offer) -> None:
        self.state = state
        self.database = database
        self.client = connect(database, _TIMEOUT_SECONDS)
        self.secrets = SecretStore(state)
        self.resolve = Resolver(self.secrets, offer, lambda name: self._controller(name).record)
        self.rotation = Rotation(state, database, self.secrets, self.resolve, self.secrets_changed)
        self._witnesses = Witnesses(state, database)
        self._quick_client = connect(database, _LEASE_TIMEOUT_SECONDS)
        self._leadership = Leadership(self._quick_client)
        self.instance_id = self._leadership.token[:8]
        self.is_leader = False
        self._lock = threading.Lock()
        self._records_lock = threading.Lock()
        self._adoption_lock = threading.Lock()  # a record and the secrets that resolve it change in turn
        self._stamp = ""
        self._retired: list[Supervisor] = []  # of pipelines that another service deleted
        self._controllers: dict[str, Controller] = {}
        self._outage: Trouble | None = None
        self._has_loaded = False
        self._eviction = EvictionWatch(self._quick_client)
        self._must_load = False
        self._supervised_at = time.monotonic()

    @property
    def is_supervising(self) -> bool:
        return time.monotonic() < self._supervised_at + STALLED_SECONDS

    @property
    def reaches_database(self) -> bool:
        """As of the last `refresh`."""
        return self._outage is None

    def names(self) -> list[str]:
        with self._lock:
            return sorted(self._controllers)

    def views(self) -> list[View]:
        found = []
        for name in self.names():
            with contextlib.suppress(NotFound):  # deleted just now
                found.append(self.view(name))
        return found

    def view(self, name: str) -> View:
        with self._lock:
            view = self._controller(name).view(self.is_leader)
        view = with_fields(view, warnings=[*view.warnings, *self.rotation.warnings(name)])
        if errors := [("", trouble) for trouble in (self._outage, *self._eviction.troubles) if trouble]:
            return with_fields(view, status="error", errors=[*errors, *view.errors])
        return view

    def verifications(self, name: str) -> Verifications:
        with self._lock:
            return self._controller(name).verifications

    def put(
        self,
        name: str,
        document: Document,
        active: bool,
        deployed: bool = False,
        options: DeployOptions | None = None,
    ) -> None:
        """Stores a document that has been validated. Its pending secrets may take effect only afterwards."""
        check_pipeline_name(name)
        with self._changing():
            record = Record(document, active, predates_offers=False, options=options or DeployOptions())
            if name in self._controllers:
                old = self._changeable(name)
                removals = (
                    Teardown("remove", source, old.document, predates_offers=old.predates_offers)
                    for source in source_names(old.document)
                    if source not in source_names(document)
                )
                predates_offers = deployed and old.is_from_before_offers(document)
                teardowns = (*old.teardowns, *removals)
                record = replace(record, teardowns=teardowns, predates_offers=predates_offers)
            self.secrets.settle(name, source_names(document))
            self._store(name, record, retry=True)

    def set_active(self, name: str, active: bool) -> None:
        with self._changing():
            self._store(name, replace(self._changeable(name), active=active), retry=True)

    def reset(
        self, name: str, source: str | None = None, tables: Sequence[str] = (), is_forced: bool = False
    ) -> None:
        with self._changing():
            record, controller = self._changeable(name), self._controllers[name]
            with self._lock:
                stuck, kept = controller.stuck_teardown, controller.sources_to_keep(source)
            teardowns = record.teardowns
            if stuck and (stuck.kind, stuck.source) == ("remove", source) and not tables:
                log.warning(
                    "removing %s from %s, and leaving what it has on servers that are down", source, name
                )
                teardowns = tuple(
                    replace(each, leave_slots=True) if each == stuck else each for each in teardowns
                )
            elif source is not None and source not in source_names(record.document):
                raise NotFound(f"the pipeline {name} has no source {source}")
            elif tables:
                self._refuse_during_reset(name, record)
                pipeline = self.resolve.of_record(name, record, record.document)
                repairs.reset_tables(self.client, controller.keys, pipeline, source, tables, is_forced)
                return
            else:
                torn_down: Sequence[str | None] = [source]
                if kept:
                    pipeline = self.resolve.of_record(name, record, record.document)
                    repairs.reset_running(self.client, controller.keys, pipeline, source, kept, is_forced)
                    torn_down = [] if source else sorted(pipeline.config.sources.keys() - kept)
                if not torn_down:
                    return
                resets = (Teardown("reset", each, is_forced=is_forced) for each in torn_down)
                teardowns = (*teardowns, *(each for each in resets if each not in teardowns))
            self._store(name, replace(record, teardowns=teardowns), retry=True)

    def acknowledge(self, name: str, tables: Sequence[str], is_snapshot_sent: bool) -> repairs.Acknowledged:
        with self._changing():
            self._refuse_during_reset(name, self._changeable(name))
            return repairs.acknowledge(self.client, self._controllers[name].keys, tables, is_snapshot_sent)

    def replay(self, name: str, tables: Sequence[str]) -> dict[str, replay.Replay]:
        with self._changing():
            self._refuse_during_reset(name, self._changeable(name))
            return replay.replay(self.client, self.deployment(name), tables)

    def deployment(self, name: str) -> Deployment:
        with self._lock:
            controller = self._controller(name)
            record = controller.record
        return controller.deployment(record, self.resolve.of_record(name, record, record.document))

    @staticmethod
    def _refuse_during_reset(name: str, record: Record) -> None:
        """A reset that stops processes would remove what is asked for meanwhile."""
        if any(teardown.kind == "reset" for teardown in record.teardowns):
            raise Conflict(f"the pipeline {name} is being reset", "try again when that has finished")

    def delete(self, name: str, purges: bool = False) -> None:
        """A purge that was once asked for holds, as half of one would leave parts of documents."""
        with self._changing():
            with self._lock:
                controller = self._controller(name)
                record, is_too_late = controller.record, controller.is_dropping_records
            earlier = record.deletion
            if purges and earlier and not earlier.purges and (is_too_late or earlier.leave_slots):
                raise Conflict(
                    f"the pipeline {name} is being deleted without a purge, and it is too late to add one",
                    "its keys stay; to remove them, deploy it again, wait for its copy, and purge then",
                )
            if give_up := self.would_give_up(name, purges):
                log.warning("deleting %s, and leaving what it has on servers that are down", name)
            removals = [each for each in record.teardowns if each.kind == "remove" and not give_up]
            purges = purges or bool(earlier and earlier.purges)
            deletion = Teardown("delete", None, leave_slots=give_up, purges=purges)
            is_changed = earlier not in (None, deletion)
            self._store(name, replace(record, teardowns=(*removals, deletion)), retry=is_changed)

    def would_give_up(self, name: str, purges: bool) -> bool:
        """Whether a delete repeats one that is stuck. One that adds a purge asks for something new."""
        with self._lock:
            controller = self._controller(name)
            earlier, is_stuck = controller.record.deletion, controller.stuck_teardown is not None
        if not earlier:
            return False
        return earlier.leave_slots or (is_stuck and (earlier.purges or not purges))

    def secrets_changed(self, name: str) -> None:
        with self._adoption_lock:
            if controller := self._controllers.get(name):
                self._set_desired(name, controller, controller.record, retry=True)

    def _controller(self, name: str) -> Controller:
        if name not in self._controllers:
            raise NotFound(f"there is no pipeline {name}")
        return self._controllers[name]

    def _changeable(self, name: str) -> Record:
        record = self._controller(name).record
        if record.is_deleted:
            raise Conflict(f"the pipeline {name} is being deleted")
        return record

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        if not self.is_leader:
            raise StandingBy
        with holding(self._records_lock, _LOCK_TIMEOUT_SECONDS):
            self._load(leads=True)
            yield

    def _store(self, name: str, record: Record | None, retry: bool = False) -> None:
        """Stores a record, or deletes it if None. Call it after `_load`, which sets the fencing stamp."""
        witness = self._witnesses.of(name)
        earlier = witness.observed.version or records.deletions(self.client).get(name, 0)
        version = max(earlier + 1, now_ms())
        try:
            if record:
                record = replace(record, version=version)
                records.save(self.client, self._stamp, name, record)
                self._adopt(name, record, retry)
            else:
                records.delete(self.client, self._stamp, name, version)
                witness.note_deletion(version)
                self._retire(name)
                log.info("deleted the pipeline %s", name)
        except redis.RedisError:
            self._must_load = True  # the write may have been made all the same
            raise

    def _adopt(self, name: str, record: Record, retry: bool = False) -> None:
        witness = self._witnesses.of(name)
        controller = self._controllers.get(name) or Controller(
            name, witness, self.database, self.state.path, self.client,
            partial(self.resolve.of_record, name), partial(self.rotation.retry, name),
        )  # fmt: skip
        with self._adoption_lock:
            self._set_desired(name, controller, record, retry)
        witness.note_version(record.version)

    def _set_desired(self, name: str, controller: Controller, record: Record, retry: bool) -> None:
        resolved = controller.resolve(record)
        with self._lock:
            controller.set_desired(record, resolved)
            if retry:
                controller.retry_now()
            self._controllers[name] = controller

    def _retire(self, name: str) -> None:
        with self._adoption_lock, self._lock:
            self._retired.append(self._controllers.pop(name).supervisor)

    def step(self) -> None:
        self.refresh()
        self.supervise()

    def supervise(self) -> None:
        """Steps the controllers. Main thread only: a child process ends with the thread that started it."""
        with self._lock:
            for name, controller in self._controllers.items():
                try:
                    controller.step(self.is_leader)
                except Exception:  # one pipeline's trouble must not reach the others
                    log.exception("pipeline %s could not be brought up to date; trying again", name)
            for supervisor in self._retired:
                supervisor.step({})
            self._retired = [supervisor for supervisor in self._retired if supervisor.members]
        self._supervised_at = time.monotonic()

    def refresh(self) -> None:
        """Renews the lease, reloads the records when needed, and checks for loss.

        In an outage of the RDI database the processes keep running: they wait for it, and are fenced.
        """
        try:
            self._check_policy()
            if self._leadership.refresh():
                self._must_load = True
            if not (leads := self._leadership.is_held):
                self._take_role(leads)
            # Not for long, or a slow change would cost us the lease.
            with contextlib.suppress(Busy, StandingBy), holding(self._records_lock, RENEW_SECONDS):
                self._follow_records(leads)
        except redis.RedisError as error:
            outage = Trouble(f"the RDI database: {without_arguments(error)}", "it is retried")
            if outage != self._outage:
                log.error("%s; trying again", outage.message)
            self._outage = outage
            return
        self._outage = None

    def _follow_records(self, leads: bool) -> None:
        if self._must_load or not (leads and self.is_leader):
            self._load(leads)
            self._must_load = False
        for controller in self._controllers.values():
            if controller.check_for_loss(self._quick_client, leads):
                self._must_load = True
        self._take_role(leads)  # only now, as no process may start before a loss is noticed
        for name, controller in list(self._controllers.items()):
            if leads and controller.done_teardown:
                self._load(leads)
                if name in self._controllers and (done := controller.done_teardown):
                    self._store(name, controller.record_after(done))

    def _take_role(self, leads: bool) -> None:
        if leads != self.is_leader or not self._has_loaded:
            log.info("running the pipelines" if leads else "another service is running; standing by")
        self.is_leader, self._has_loaded = leads, True

    def _check_policy(self) -> None:
        if not self._has_loaded:
            self._eviction.refuse()
        for trouble in self._eviction.poll():
            log.error("%s", trouble)

    def _load(self, leads: bool) -> None:
        if leads:
            self._stamp = records.raise_fence(self.client)
            if not self._leadership.confirm():
                raise StandingBy
        stored = records.load(self.client)
        forgotten = self._forgotten(stored)
        for name, record in forgotten.items() if leads else ():
            log.error("the RDI database has lost the latest record of pipeline %s; storing it again", name)
            self._witnesses.of(name).keys(self.client)  # restores the hash tag
            records.save(self.client, self._stamp, name, record)
        for name, record in (stored | forgotten).items():
            if name in forgotten and not leads:
                continue
            if name not in self._controllers or self._controllers[name].record != record:
                self._adopt(name, record)
        for name in self._controllers.keys() - stored.keys() - forgotten.keys():
            self._retire(name)

    def _forgotten(self, stored: dict[str, Record]) -> dict[str, Record]:
        """What to store for each pipeline of which we have seen a later record than the RDI database has."""
        deletions, forgotten = records.deletions(self.client), {}
        for name, witness in self._witnesses.known.items():
            if witness.observed.version is None:
                continue
            if deletions.get(name, 0) > witness.observed.version:
                witness.note_deletion(deletions[name])
            observed, record = witness.observed, stored.get(name)
            version = observed.version or 0
            is_up_to_date = record.version >= version if record else observed.is_deleted
            if is_up_to_date:
                continue
            if record and record.is_deleted and observed.is_deleted:
                continue  # a deletion was cut short between its two writes
            if name in self._controllers and not observed.is_deleted:
                forgotten[name] = self._controllers[name].record
            else:
                document = record.document if record else {}
                predates_offers = bool(record and record.predates_offers)
                forgotten[name] = Record(
                    document, active=True, version=version, is_outdated=True, predates_offers=predates_offers
                )
        return forgotten

    def close(self) -> None:
        """Call it after the last `refresh`."""
        with self._lock:
            self.is_leader = False
            supervisors = [*self._retired, *(each.supervisor for each in self._controllers.values())]
            for supervisor in supervisors:
                supervisor.step({})
            for supervisor in supervisors:
                supervisor.stop_all()
        for witness in list(self._witnesses.known.values()):
            witness.save()
        self._leadership.release()
        self.client.close()
