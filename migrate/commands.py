"""What each command does, from the first check to the closing summary."""

import time
from pathlib import Path
from typing import Any

from migrate.config import rewrite
from migrate.config.folder import Folder, digest
from migrate.journal import Entry
from migrate.remote.installation import Installation
from migrate.steps import rollback
from migrate.steps.compare import compare
from migrate.steps.preflight import Choices, differences, preflight
from migrate.steps.procedure import Migration, new_entry, step_to_resume
from rdi.errors import ConfigurationError, RdiError


def classic_to_flink(installation: Installation, path: Path, choices: Choices, dry_run: bool) -> None:
    name, console = installation.name, installation.console
    if dry_run:
        _plan(installation, Folder.read(path), choices)
        return _finish(installation, "dry run", "Nothing was changed.")
    with installation.journal.locked():
        folder, entry = Folder.read(path), installation.journal.read()
        if entry and entry.outcome == "rolling back":
            raise RdiError("a rollback of this pipeline was cut short", "run `rdi-migrate rollback` first")
        if entry and entry.outcome == "migrating":
            migration = _resumed(installation, folder, entry, choices)
            first = step_to_resume(entry, installation.state())
        else:
            if not (plan := _plan(installation, folder, choices)):
                return _finish(installation, "unchanged", f"The pipeline {name} is on Flink already.")
            console.confirm(f"Migrate {name} to Flink?" + ("" if choices.live else " Its sources pause."))
            if not installation.state().runs_only("classic"):  # the question may have waited for long
                raise RdiError(f"nothing was changed: {installation.state()}")
            entry = new_entry(folder, *plan, choices, name)
            migration, first = Migration(installation, folder, folder, entry, choices), "save"
        migration.run(first)
    verification = migration.verification
    compare(installation, choices.compare_seconds, verification)
    pause = entry.flowing_at - entry.paused_at if entry.flowing_at and entry.paused_at else 0
    stale = round(max(pause, installation.longest_wait), 1)
    lines = [
        f"The pipeline {name} is on Flink.",
        *([] if pause else ["The sources were not paused."]),
        f"The cache was stale for {stale} s.",
        *(f"Verified: {each}." for each in verification.verified),
        *(f"Not verified: {each}." for each in verification.unverified),
    ]
    return _finish(installation, "migrated", *lines, stale_seconds=stale, **vars(verification))


def _plan(installation: Installation, folder: Folder, choices: Choices) -> tuple[str, int | None] | None:
    state = installation.state()
    if state.runs_only("flink"):
        return None
    installation.console.step("preflight", "Checking the pipeline")
    return preflight(installation, state, folder, choices)


def _resumed(installation: Installation, folder: Folder, entry: Entry, choices: Choices) -> Migration:
    original = folder if entry.step == "save" else rollback.saved_copy(folder, entry)
    if not original or digest(original.text) != entry.original:
        raise ConfigurationError(
            f"an unfinished migration began from other files, in {entry.folder}", "run it there, or roll back"
        )
    installation.console.info(f"A migration was cut short at the step {entry.step}, at {entry.updated}.")
    installation.console.confirm("Resume it?")
    migration, state = Migration(installation, folder, original, entry, choices), installation.state()
    if not (state.pipeline["active"] and migration.is_ours(state)):
        raise RdiError(
            "nothing was changed: the pipeline was deployed or stopped since, and resuming would undo that",
            "run `rdi-migrate rollback`, which keeps the folder's edits, and then migrate again",
        )
    return migration


def back_to_classic(installation: Installation, path: Path, dry_run: bool) -> None:
    name, console = installation.name, installation.console
    with installation.journal.locked():
        folder, entry, state = Folder.read(path), installation.journal.read(), installation.state()
        text = rollback.classic_config(folder, rollback.saved_copy(folder, entry), entry)
        document = folder.with_config(text)
        for source in document["sources"].keys() & rollback.switched_off(state, entry):
            document["sources"][source]["active"] = False
        different = differences(document, state.pipeline["config"])
        if not entry or entry.folder != str(path.resolve()):
            _refuse_other_servers(folder, different)
        if not different and text == folder.text and state.runs_only("classic"):
            if entry and entry.outcome != "rolled back" and not dry_run:
                rollback.record_outcome(installation, entry, "rolled back")
            return _finish(installation, "unchanged", f"The pipeline {name} is on classic already.")
        if text != folder.text:
            console.info("\n".join(rewrite.diff(folder.text, text)))
        if others := [path for path in different if not path.startswith("processors")]:
            console.info(f"Note: the folder is deployed, which also changes {', '.join(others)}.")
        if dry_run:
            return _finish(installation, "dry run", "Nothing was changed.")
        console.confirm(f"Return {name} to the classic processor?")
        is_paused = entry and entry.outcome in ("migrating", "rolling back") and not state.collectors
        paused_at = entry.paused_at if entry and is_paused and not entry.flowing_at else None
        entry = entry or Entry("rolling back", str(path.resolve()))
        rollback.return_to_classic(installation, folder, text, document, entry, state.pipeline["active"])
    lines = [f"The pipeline {name} is on classic."]
    if not state.pipeline["active"]:
        return _finish(installation, "rolled back", *lines, "It is stopped, as it was.")
    pause = time.time() - paused_at if paused_at else 0
    stale = round(max(pause, installation.longest_wait), 1)
    lines.append(f"The cache was stale for {stale} s.")
    return _finish(installation, "rolled back", *lines, stale_seconds=stale)


def _refuse_other_servers(folder: Folder, different: list[str]) -> None:
    """Another pipeline's folder would replace this pipeline."""
    if servers := [path for path in different if ".connection." in path]:
        raise ConfigurationError(
            f"{folder.path} names other servers than the deployed pipeline, in {', '.join(servers[:5])}",
            "check --dir, or roll back a folder from `redis-di export`",
        )


def _finish(installation: Installation, outcome: str, *lines: str, **facts: Any) -> None:
    installation.console.finish({"pipeline": installation.name, "outcome": outcome, **facts}, list(lines))
