"""Confirms that a migrated pipeline works, and says what could not be confirmed."""

import time
from dataclasses import dataclass, field

from migrate.journal import Entry
from migrate.observe import State
from migrate.site import Site
from migrate.streams import EntryId
from rdi.errors import RdiError

_QUIET_SECONDS = 3


@dataclass
class Findings:
    verified: list[str] = field(default_factory=list)
    unverified: list[str] = field(default_factory=list)

    def add(self, is_verified: bool, claim: str, why_not: str) -> None:
        if is_verified:
            self.verified.append(claim)
        else:
            self.unverified.append(f"{claim}: {why_not}")


def verify(site: Site, entry: Entry, accept_rejections: bool) -> Findings:
    findings = Findings(["Flink is healthy, and the classic processor is gone"])
    is_past_the_pause = _wait_for_collectors(site, entry)
    # All that arrives from here on can only be Flink's work.
    at_handover = _last_ids(site)
    arrived = _after_an_arrival(site, at_handover)
    state = site.wait_for(
        "the changes so far to be applied", lambda now: now.runs_only("flink") and _applied(site, arrived)
    )
    _check_positions(site, entry, state, findings)
    quiet = "the sources sent no change"
    if not entry.live:
        findings.add(
            is_past_the_pause and arrived != entry.streams,
            "changes made since the pause began were applied",
            quiet if is_past_the_pause else "a collector is still reading them",
        )
    findings.add(arrived != at_handover, "Flink applies new changes", f"{quiet} within {_QUIET_SECONDS} s")
    rejecting = [name for name, queue in site.streams.dlqs().items() if queue.last_id != entry.dlqs.get(name)]
    if rejecting and not accept_rejections:
        raise RdiError(
            f"records of {', '.join(rejecting)} were rejected since the switch",
            "see `redis-di list-dlq-records`; if classic rejects them too, pass --accept-rejections",
        )
    findings.add(not rejecting, "nothing new is in the dead-letter queues", f"{', '.join(rejecting)} grew")
    return findings


def _wait_for_collectors(site: Site, entry: Entry) -> bool:
    """Until they read commits made after the pause, or fall quiet. False if the time ran out."""
    if not (entry.paused_at and entry.flowing_at):
        return True
    deadline = time.monotonic() + site.timeout
    while site.metrics(site.state()).seconds_behind() > time.time() - entry.flowing_at:
        if time.monotonic() > deadline:
            return False
        site.console.progress("waiting for the collectors to read the changes made in the pause")
        if _after_an_arrival(site, seen := _last_ids(site)) == seen:
            break
    return True


def _after_an_arrival(site: Site, seen: dict[str, EntryId]) -> dict[str, EntryId]:
    """The last ids once they have moved on, or as they were if the sources are quiet."""
    deadline = time.monotonic() + _QUIET_SECONDS
    while (now := _last_ids(site)) == seen and time.monotonic() < deadline:
        time.sleep(0.1)
    return now


def _last_ids(site: Site) -> dict[str, EntryId]:
    return {name: stream.last_id for name, stream in site.streams.inputs().items()}


def _applied(site: Site, marks: dict[str, EntryId]) -> bool:
    """A processor deletes an entry only once the target or the DLQ has it."""
    streams = site.streams.inputs().items()
    return all(not stream.first_id or stream.first_id > marks.get(name, (0, 0)) for name, stream in streams)


def _check_positions(site: Site, entry: Entry, state: State, findings: Findings) -> None:
    metrics = site.metrics(state)
    positions = metrics.positions()
    for collector, is_streaming in metrics.snapshots().items():
        before, now = entry.positions.get(collector), positions.get(collector)
        if is_streaming is False or (before and now and now < before):
            raise RdiError(f"{collector} did not resume from its saved position")
        claim = f"{collector} resumed from its saved position, with no new snapshot"
        findings.add(bool(is_streaming), claim, "the API does not tell")
