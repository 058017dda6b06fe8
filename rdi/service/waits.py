"""Serves many callers of `wait` at once: those that come during one wait share the next."""

import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field

import msgspec

from rdi.collector.registry import module_for
from rdi.collector.settings import NativeSettings
from rdi.errors import ConfigurationError, Trouble
from rdi.service.errors import Conflict, StandingBy
from rdi.service.service import Service
from rdi.supervisor.scope import Scope
from rdi.supervisor.status import View
from rdi.supervisor.waiting import GivenUp, Waiting
from rdi.threads import in_thread

_CHANGE_SECONDS = 0.02
_NOTICE_SECONDS = 2  # within which a processor notices that its target has lost data


@dataclass
class Party:
    """The callers of one wait."""

    until: float = 0  # when the last of them gives up
    done: Future[None] = field(default_factory=Future)
    waiting: Waiting | None = None


def require_running(view: View, scope: Scope) -> None:
    if view.status == "standby":
        raise StandingBy
    if not (view.active and view.pipeline):
        raise Conflict(f"the pipeline {view.name} is stopped", f"run `redis-di start {view.name}`")
    for name in scope.sources:
        if not (name in view.pipeline.config.sources and view.pipeline.config.sources[name].active):
            remedy = f"run `redis-di start {view.name} --source {name}`, or name another with --source"
            raise Conflict(f"the source {name} is not active", remedy)


def require_log(view: View, scope: Scope) -> None:
    for name, source in view.pipeline.config.sources.items() if view.pipeline else ():
        settings = name in scope.sources and module_for(name, source).check_settings(view.name, name, source)
        if isinstance(settings, NativeSettings) and not settings.streams:
            raise ConfigurationError(
                f"the source {name} has snapshot.mode: initial_only, so its commits never reach the target",
                f"`redis-di describe {view.name}` shows how far its snapshot has come",
            )


class Waits:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._lock = threading.Lock()
        self._not_before = 0.0
        self._next: dict[tuple[str, Scope], Party | None] = {}  # has a key for as long as its thread runs
        self._current: dict[tuple[str, Scope], Party] = {}

    def note_flush(self) -> None:
        """Any pipeline may write to that target, and has yet to ask for its repair."""
        self._not_before = time.monotonic() + _NOTICE_SECONDS

    def join(self, name: str, scope: Scope, seconds: float) -> Party:
        with self._lock:
            if (name, scope) not in self._next:
                in_thread(self._serve, name, scope)
            party = self._next[name, scope] = self._next.get((name, scope)) or Party()
            party.until = max(party.until, time.monotonic() + seconds)
            return party

    def waits_for(self, name: str, scope: Scope, party: Party) -> str:
        """The party's own wait tells, also once it has given up. Before its turn, the one ahead does."""
        waiting = party.waiting or self._current.get((name, scope), party).waiting
        return waiting.waits_for if waiting else "its processes to start"

    def _serve(self, name: str, scope: Scope) -> None:
        while party := self._take_next(name, scope):
            party.done.set_running_or_notify_cancel()  # so that a caller who leaves cancels no other's wait
            try:
                self._wait(name, scope, party)
            except Exception as error:
                party.done.set_exception(error)
            else:
                party.done.set_result(None)

    def _take_next(self, name: str, scope: Scope) -> Party | None:
        with self._lock:
            if party := self._next.pop((name, scope)):
                self._next[name, scope], self._current[name, scope] = None, party
            else:
                self._current.pop((name, scope), None)
            return party

    def _wait(self, name: str, scope: Scope, party: Party) -> None:
        def is_wanted() -> bool:
            require_running(self._service.view(name), scope)
            return time.monotonic() < party.until

        # Until a deploy or a reset is in force, its copies have yet to be asked for.
        while not (view := self._service.view(name)).current or time.monotonic() < self._not_before:
            if not is_wanted():
                raise GivenUp("it waits for its processes to start")
            time.sleep(_CHANGE_SECONDS)
        party.waiting = Waiting(self._service.client, view.keys, *scope, is_wanted, party.until)
        party.waiting.run()
        self._refuse_unfollowed(view, scope)

    def _refuse_unfollowed(self, view: View, scope: Scope) -> None:
        """A barrier does not wait for a table whose changes are not sent."""
        client, conditions = self._service.client, view.keys.conditions
        for each in client.hkeys(conditions):
            kind, _, table = each.partition(":")
            is_awaited = table in scope.tables if scope.tables else table.partition(".")[0] in scope.sources
            if kind == "waiting" and is_awaited and (text := client.hget(conditions, each)):
                trouble = msgspec.json.decode(text, type=Trouble).naming(view.name, table)
                raise Conflict(f"the table {table} is not being followed: {trouble.message}", trouble.remedy)
