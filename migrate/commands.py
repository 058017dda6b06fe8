"""What each command does, from the first look to the closing summary."""

from pathlib import Path
from typing import Any

from migrate import rewrite, rollback
from migrate.folder import Folder, digest
from migrate.journal import Entry
from migrate.preflight import Choices, differences, preflight
from migrate.procedure import Migration, new_entry, step_to_resume
from migrate.site import Site
from rdi.errors import ConfigurationError, RdiError


def classic_to_flink(site: Site, path: Path, choices: Choices, dry_run: bool) -> None:
    if dry_run:
        _plan(site, Folder.read(path), choices)
        return _conclude(site, "dry run", "Nothing was changed.")
    with site.journal.locked():
        folder, entry = Folder.read(path), site.journal.read()
        if entry and entry.outcome == "migrating":
            migration, first = _resumed(site, folder, entry, choices), step_to_resume(entry, site.state())
        else:
            if entry and entry.outcome == "rolling back":
                raise RdiError(
                    "a rollback of this pipeline was cut short", "run `rdi-migrate rollback` first"
                )
            if not (plan := _plan(site, folder, choices)):
                return _conclude(site, "unchanged", f"The pipeline {site.name} is on Flink already.")
            site.console.confirm(
                f"Migrate {site.name} to Flink?" + ("" if choices.live else " Its sources pause.")
            )
            if not site.state().runs_only("classic"):  # the question may have waited for long
                raise RdiError(f"nothing was changed: {site.state()}")
            entry = new_entry(folder, *plan, choices, site.name)
            migration, first = Migration(site, folder, folder, entry, choices), "save"
        migration.run(first)
    findings = migration.findings
    stale = entry.flowing_at - entry.paused_at if entry.flowing_at and entry.paused_at else None
    lines = [
        f"The pipeline {site.name} is on Flink.",
        f"The cache was stale for {stale:.1f} s." if stale else "The sources were not paused.",
        *(f"Verified: {each}." for each in findings.verified),
        *(f"Not verified: {each}." for each in findings.unverified),
    ]
    return _conclude(site, "migrated", *lines, stale_seconds=round(stale or 0, 1), **vars(findings))


def _plan(site: Site, folder: Folder, choices: Choices) -> tuple[str, int | None] | None:
    state = site.state()
    if state.runs_only("flink"):
        return None
    site.console.step("preflight", "Checking the pipeline")
    return preflight(site, state, folder, choices)


def _resumed(site: Site, folder: Folder, entry: Entry, choices: Choices) -> Migration:
    original = folder if entry.step == "save" else folder.backup(entry.backup)
    if not original or digest(original.text) != entry.original:
        raise ConfigurationError(
            f"an unfinished migration began from other files, in {entry.folder}", "run it there, or roll back"
        )
    site.console.tell(f"A migration was cut short at the step {entry.step}, at {entry.updated}.")
    site.console.confirm("Resume it?")
    return Migration(site, folder, original, entry, choices)


def back_to_classic(site: Site, path: Path, dry_run: bool) -> None:
    with site.journal.locked():
        folder, entry, state = Folder.read(path), site.journal.read(), site.state()
        original = folder.backup(entry.backup) if entry and entry.step != "save" else None
        text = rollback.classic_config(folder, original, entry)
        different = differences(folder.with_config(text), state.pipeline["config"])
        if not different and text == folder.text and state.runs_only("classic"):
            if entry and entry.outcome != "rolled back" and not dry_run:
                rollback.note(site, entry, "rolled back")
            return _conclude(site, "unchanged", f"The pipeline {site.name} is on classic already.")
        if text != folder.text:
            site.console.tell("\n".join(rewrite.diff(folder.text, text)))
        if others := [path for path in different if not path.startswith("processors")]:
            site.console.tell(f"Note: the folder is deployed, which also changes {', '.join(others)}.")
        if dry_run:
            return _conclude(site, "dry run", "Nothing was changed.")
        site.console.confirm(f"Return {site.name} to the classic processor?")
        entry = entry or Entry("rolling back", str(path.resolve()))
        rollback.return_to_classic(site, folder, text, entry, state.pipeline["active"])
    return _conclude(site, "rolled back", f"The pipeline {site.name} is on classic.")


def _conclude(site: Site, outcome: str, *lines: str, **facts: Any) -> None:
    site.console.finish({"pipeline": site.name, "outcome": outcome, **facts}, list(lines))
