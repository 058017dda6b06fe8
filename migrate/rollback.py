"""The way back to classic. It asks nothing of Flink, which may be dead."""

import contextlib

import redis

from migrate import rewrite
from migrate.folder import Folder, digest
from migrate.journal import Entry, Outcome
from migrate.site import Site


def classic_config(folder: Folder, original: Folder | None, entry: Entry | None) -> str:
    """The file as it was, byte for byte, unless the user has edited it since."""
    if entry and digest(folder.text) == entry.original:
        return folder.text
    if original and entry and digest(folder.text) == entry.rewritten:
        return original.text
    return rewrite.for_classic(folder.text, original.text if original else None)


def roll_back(site: Site, folder: Folder, original: Folder, entry: Entry) -> None:
    """Undoes an unfinished migration. What was deployed is deployed again, whatever the folder says."""
    note(site, entry, "rolling back")
    site.deploy(original.document)
    now = Folder.read(folder.path)
    _finish(site, now, classic_config(now, original, entry), entry, active=True)


def return_to_classic(site: Site, folder: Folder, text: str, entry: Entry, active: bool) -> None:
    note(site, entry, "rolling back")
    site.deploy(folder.with_config(text), active)
    _finish(site, folder, text, entry, active)


def _finish(site: Site, folder: Folder, text: str, entry: Entry, active: bool) -> None:
    if text != folder.text:
        folder.write_config(text)
    site.console.step("rollback", "Waiting for the classic processor")
    if active:
        site.wait_for(
            "classic to be healthy and Flink to be gone", lambda now: now.runs_only("classic"), True
        )
    note(site, entry, "rolled back")


def note(site: Site, entry: Entry, outcome: Outcome) -> None:
    entry.outcome, entry.step = outcome, ""
    with contextlib.suppress(redis.RedisError):  # switching the sources back on matters more
        site.journal.write(entry)
