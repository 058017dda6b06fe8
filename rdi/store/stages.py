"""Builds the stages that talk to Redis (reader, writer, acknowledger), for either processor."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rdi.errors import Trouble
from rdi.pipeline.config import RedisConnection
from rdi.pipeline.model import Pipeline
from rdi.redis.link import Link
from rdi.redis.resp import Command
from rdi.redis.slot_link import SlotLink
from rdi.store.repairs.watch import Watch
from rdi.store.retry import Retrier
from rdi.store.streams.acknowledge import Acknowledger
from rdi.store.streams.default_keys import DefaultKeys
from rdi.store.streams.keys import Keys
from rdi.store.streams.known_tables import KnownTables
from rdi.store.streams.lease import Lease, Ownership, OwnerStatus
from rdi.store.streams.notes import Notes
from rdi.store.streams.reader import MAX_BYTES, Reader
from rdi.store.target.fenced_target import FencedTarget
from rdi.store.target.markers import Markers, place_of
from rdi.store.target.record.kept import Kept
from rdi.store.target.record.records import Records
from rdi.store.target.router import TargetRouter
from rdi.store.target.upkeep import Upkeeper
from rdi.store.target.verification.verifier import Verifier
from rdi.store.target.writer import Writer


@dataclass(frozen=True)
class Deployment:
    """All that a process needs to work on a pipeline."""

    name: str
    keys: Keys
    database: RedisConnection
    pipeline: Pipeline
    record_id: str = ""  # names the pipeline's record of ownership in its targets
    recopies: bool = True  # whether a changed job or table starts a pass
    keeps_old_keys: bool = False  # whether keys that a former job wrote are disowned, and not removed
    kept: Mapping[str, Kept] = field(default_factory=dict)  # by table: what earlier deploys asked that for

    def kept_of(self, table: str) -> Kept:
        return Kept(is_all=True) if self.keeps_old_keys else self.kept.get(table, Kept())


class Stages:
    """Builds the stages. Each gets its own connections, so that none waits for another's replies."""

    def __init__(self, deployment: Deployment, retry: Retrier | None = None) -> None:
        self.deployment = deployment
        self.settings = deployment.pipeline.config.processors.effective()
        self.retry = retry or Retrier(self.settings)
        self.warnings: list[Trouble] = []  # problems that the start-up checks found and tolerated
        self._links: list[Link | TargetRouter] = []
        self.lookup_routers = {
            name: self._target_router(name, only_reads=True) for name in deployment.pipeline.config.targets
        }

    def for_one_term(self) -> "Stages":
        """Returns stages whose connections close separately from ours, but whose outages we report."""
        return Stages(self.deployment, self.retry)

    def database_link(self) -> Link:
        link = SlotLink("the RDI database", self.deployment.database, self.deployment.keys.tag)
        self._links.append(link)
        return link

    def _target_router(self, name: str, only_reads: bool = False) -> TargetRouter:
        server = self.deployment.pipeline.config.targets[name].connection
        self._links.append(router := TargetRouter(f"the target {name!r}", server, only_reads))
        return router

    def lease(self, token_prefix: str = "") -> Lease:
        def status() -> OwnerStatus:
            return OwnerStatus(self.settings.type, self.retry.problems)

        return Lease(self.database_link(), self.deployment.keys, self.retry, status, token_prefix)

    def reader(self, ownership: Ownership, max_bytes: int = MAX_BYTES) -> Reader:
        return Reader(self.database_link(), ownership, self.retry, self.settings, max_bytes)

    async def ask(self, connection: str, commands: list[Command]) -> list[Any]:
        router = self.lookup_routers[connection]
        return await self.retry(router.link, partial(router.ask, commands))

    def records(
        self, ownership: Ownership, number: int = 0, notes: Notes | None = None
    ) -> dict[str, Records]:
        """One writer's fenced access to each target. No two writers of a term may have the same `number`."""
        notes = notes or Notes(self.database_link(), ownership, self.retry)
        confirm = partial(self.retry, notes.link, partial(ownership.confirm, notes.link))
        targets, record_id = {}, self.deployment.record_id
        for name, target in self.deployment.pipeline.config.targets.items():
            router = self._target_router(name)
            markers = Markers(router, place_of(target.connection), record_id, f"{name}:{number}", notes)
            fenced = FencedTarget(router, ownership, confirm, self.retry, self.settings, markers)
            targets[name] = Records(fenced, record_id, self.retry)
        return targets

    def writer(self, ownership: Ownership, number: int = 0) -> Writer:
        """No two writers of a term may have the same `number`."""
        database = self.database_link()
        notes = Notes(database, ownership, self.retry)
        targets = self.records(ownership, number, notes)
        default_keys, known = (
            DefaultKeys(database, ownership, self.retry),
            KnownTables(notes, self.deployment.pipeline),
        )
        verifier = Verifier(targets, notes)
        upkeeper = Upkeeper(targets, default_keys, known, notes, self.deployment.kept_of, verifier)
        return Writer(targets, default_keys, known, upkeeper, verifier, notes)

    def watch(self, ownership: Ownership) -> Watch:
        own, notes = self.deployment, Notes(self.database_link(), ownership, self.retry)
        return Watch(own.pipeline, own.record_id, own.recopies, notes, self._target_router, self.retry)

    def acknowledger(self, ownership: Ownership) -> Acknowledger:
        return Acknowledger(self.database_link(), ownership, self.retry, self.settings)

    def close(self) -> None:
        for link in self._links:
            link.close()
