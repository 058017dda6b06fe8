"""Decides what a pass or a TRUNCATE does to the editions of a table's record."""

from collections.abc import Iterable
from typing import NamedTuple

from rdi.errors import Trouble
from rdi.store.streams.conditions import RESET_TABLE
from rdi.store.target.record.kept import Kept
from rdi.store.target.record.table_record import Description, Edition, Fate, PassStep, State
from rdi.transform.batch import Subject
from rdi.transform.claims import Placement
from rdi.transform.events.passes import Pass

MOST_REMOVED_UNASKED = 1000

_FORCE = "if that is right, run `redis-di reset <pipeline> --table <table> --force`"
_INCOMPLETE = Trouble("the target has not had all rows of the last pass, so no key was removed", RESET_TABLE)
UNSURE = Trouble(
    "the last pass could not work out a row's key, so the keys of deleted rows were not removed",
    f"mend the job or the rejected rows, then {RESET_TABLE}",
)


class Verdict(NamedTuple):
    step: PassStep | None
    trouble: Trouble | None = None


def at_begin(state: State, subject: Subject, begun: Pass) -> PassStep:
    unread = _unread(subject, begun)
    fates = {
        number: Fate("retired")
        for number, each in state.editions.items()
        if each.is_current and each.placement.recipe not in unread
    }
    entries = _counted(each for each in state.editions.values() if each.is_claim)
    return PassStep("begin", begun.id, entries=entries, identity=_identity(begun), fates=fates)


def at_truncate(state: State) -> PassStep:
    doomed = (
        number for number, each in state.editions.items() if each.is_claim and not each.placement.is_archive
    )
    return PassStep("other", fates=dict.fromkeys(doomed, Fate("condemned")))


def at_pruning(state: State) -> PassStep:
    expiring = (
        number for number, each in state.editions.items() if not each.phase and each.placement.expires
    )
    return PassStep("swept", fates=dict.fromkeys(expiring, Fate("pruning")))


def at_end(state: State, subject: Subject, ended: Pass, runs: int, kept: Kept) -> Verdict:
    if state.pass_id != ended.id:  # a later pass has begun, or the target has lost this one's beginning
        return Verdict(None)
    if state.runs != runs:
        return Verdict(None, _INCOMPLETE)
    unseen = _unseen(state, subject, ended)
    removable = {number: each for number, each in unseen.items() if not each.placement.is_archive}
    unread = _unread(subject, ended)
    written = _placements(each for each in state.editions.values() if each.is_current)
    # An output that was not read may still have a former key of the table.
    present_keys = {each.key_columns for each in written if each.recipe not in unread}
    fates = {
        number: Fate("dissolving")
        for number, each in removable.items()
        if kept.has(each.placement, present_keys) and _is_former(each.placement, written, subject)
    }
    sure = set(subject.recipes) - state.unsure.keys()
    doomed = {
        number: each
        for number, each in removable.items()
        if number not in fates and ended.removes and (not state.unsure or each.placement.recipe in sure)
    }
    trouble = _reason_to_wait(state, ended, _counted(doomed.values()))
    identity = None if trouble else _identity(ended)
    is_held = bool(trouble) or (state.is_held and not (ended.removes and not unread))
    if not trouble:
        fates |= dict.fromkeys(doomed, Fate("condemned"))
    if not trouble and removable.keys() - fates.keys():
        trouble = UNSURE if ended.removes else Trouble(ended.doubt, RESET_TABLE) if ended.doubt else None
    fates |= _joined({number: each for number, each in unseen.items() if number not in fates})
    copied = set(subject.recipes) - (unread - state.copied.keys())
    step = PassStep(
        "end",
        ended.id,
        runs,
        identity=identity,
        is_held=is_held,
        copied=dict.fromkeys(copied, True),
        fates=fates,
    )
    return Verdict(step, trouble)


def unverified(state: State, subject: Subject, ended: Pass) -> dict[int, Edition]:
    """The editions whose claims a verification has not seen. Those of a former job are left to its deploy."""
    written = _placements(each for each in state.editions.values() if each.is_current)
    return {
        number: each
        for number, each in state.editions.items()
        if each.is_retired and ended.removes and not each.placement.is_archive
        if each.placement.recipe in (ended.recipes or ()) and each.placement.recipe not in state.unsure
        if not _is_former(each.placement, written, subject)
    }


def at_verified(state: State, subject: Subject, ended: Pass, extras: int) -> Verdict:
    repairs = bool(ended.verification and ended.verification.repairs)
    doomed = unverified(state, subject, ended) if repairs else {}
    trouble = _reason_to_wait(state, ended, min(extras, _counted(doomed.values())))
    fates = {} if trouble else dict.fromkeys(doomed, Fate("condemned"))
    fates |= _joined({n: each for n, each in state.editions.items() if each.is_retired and n not in fates})
    step = PassStep(
        "end", ended.id, state.runs, is_held=state.is_held or bool(trouble), copied=state.copied, fates=fates
    )
    return Verdict(step if fates or trouble else None, trouble)


def _joined(staying: dict[int, Edition]) -> dict[int, Fate]:
    """Joins equal editions, or each pass could add another."""
    heirs: dict[Description, int] = {}
    fates: dict[int, Fate] = {}
    for number in sorted(staying, key=lambda each: -staying[each].count):
        if (heir := heirs.setdefault(staying[number].description, number)) != number:
            fates |= {number: Fate("dissolving", heir), heir: Fate("retired")}
    return fates


def _unread(subject: Subject, of: Pass) -> set[str]:
    return set() if of.recipes is None else set(subject.recipes) - set(of.recipes)


def _unseen(state: State, subject: Subject, ended: Pass) -> dict[int, Edition]:
    """The retired editions that the pass can speak for. An earlier one may have retired others."""
    unread = _unread(subject, ended)
    # If a deploy has overtaken the pass, a former job's keys wait for the pass of that deploy.
    is_overtaken = not set(ended.recipes or ()) <= set(subject.recipes) and not unread <= state.copied.keys()
    return {
        number: each
        for number, each in state.editions.items()
        if each.is_retired and each.placement.recipe not in unread
        if each.placement.recipe in subject.recipes or not is_overtaken
    }


def _reason_to_wait(state: State, ended: Pass, count: int) -> Trouble | None:
    if ended.is_forced or not count:
        return None
    if state.identity and ended.identities and state.identity not in ended.identities:
        origin = f"they came from {state.identity}, and the source is now {_identity(ended)}"
        return Trouble(f"{count:,} keys that the source does not give are not removed: {origin}", _FORCE)
    if ended.suspicion:
        return Trouble(f"{count:,} keys are not removed: {ended.suspicion}", _FORCE)
    is_unasked = state.is_held or not ended.is_requested
    if is_unasked and count > max(MOST_REMOVED_UNASKED, state.entries_before / 2):
        message = (
            f"{count:,} of its {state.entries_before:,} keys have no row in the source, and are not removed"
        )
        return Trouble(message, _FORCE)
    return None


def is_given_up(condemned: Placement, state: State, subject: Subject) -> bool:
    """Retired claims count too, as the next pass may begin before the sweep is over."""
    claims = _placements(each for each in state.editions.values() if each.is_claim)
    return _is_former(condemned, claims, subject)


def _is_former(old: Placement, later: list[Placement], subject: Subject) -> bool:
    """Whether the job, or the table's key, has changed since keys were written with this placement."""
    return old.recipe not in subject.recipes or any(
        each.recipe == old.recipe and each.key_columns != old.key_columns for each in later
    )


def _placements(editions: Iterable[Edition]) -> list[Placement]:
    return [each.placement for each in editions if not each.description.is_kept]


def _counted(editions: Iterable[Edition]) -> int:
    return sum(each.count for each in editions if each.placement.is_counted)


def _identity(of: Pass) -> str | None:
    return of.identities[-1] if of.identities else None
