"""The way back to classic. It asks nothing of Flink, which may be dead."""

import contextlib

import redis

from migrate import rewrite
from migrate.folder import Document, Folder, digest
from migrate.journal import Entry, Outcome
from migrate.observe import State
from migrate.site import Site
from rdi.errors import RdiError


def count_collectors(document: Document) -> int:
    """Of the sources that are switched on."""
    collected = (source for source in document["sources"].values() if source.get("type") != "external")
    return sum(map(_is_on, collected))


def _is_on(source: Document) -> bool:
    return str(source.get("active")).lower() != "false"


def saved_copy(folder: Folder, entry: Entry | None) -> Folder | None:
    """None if it is lost or damaged, and once it was restored: the file is the user's again."""
    if entry and entry.outcome != "rolled back":
        with contextlib.suppress(RdiError, OSError):
            if (copy := folder.backup(entry.backup)) and digest(copy.text) == entry.original:
                return copy
    return None


def switched_off(state: State, entry: Entry | None) -> list[str]:
    """The sources that are off, unless a migration may have paused them."""
    deployed = state.pipeline["config"]
    is_finished = entry and entry.outcome in ("migrated", "rolled back")
    if not is_finished and rewrite.value_at(deployed, rewrite.TYPE) == "classic":
        return []
    return [name for name, source in (deployed.get("sources") or {}).items() if not _is_on(source)]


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
    _restore(now, classic_config(now, original, entry))
    _wait_for_classic(site, original.document)
    note(site, entry, "rolled back")


def return_to_classic(
    site: Site, folder: Folder, text: str, document: Document, entry: Entry, active: bool
) -> None:
    note(site, entry, "rolling back")
    site.deploy(document, active)
    _restore(folder, text)
    if active:
        _wait_for_classic(site, document)
    note(site, entry, "rolled back")


def _restore(folder: Folder, text: str) -> None:
    if text != folder.text:
        folder.write_config(text)


def _wait_for_classic(site: Site, deployed: Document) -> None:
    site.console.step("rollback", "Waiting for the classic processor")
    collectors = count_collectors(deployed)
    site.wait_for(
        "classic and the collectors to be healthy, and Flink to be gone",
        lambda now: now.runs_only("classic") and now.is_flowing(collectors),
        through_errors=True,
    )


def note(site: Site, entry: Entry, outcome: Outcome) -> None:
    entry.outcome, entry.step = outcome, ""
    with contextlib.suppress(redis.RedisError):  # switching the sources back on matters more
        site.journal.write(entry)
