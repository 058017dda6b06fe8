"""Everything that can be known before a migration. It changes nothing."""

import os
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from migrate.config import effects, rewrite
from migrate.config.folder import Folder
from migrate.remote.installation import Installation
from migrate.remote.status import Metrics, State, arrival_ms
from migrate.remote.streams import StreamInfo, is_named
from rdi.client.replies import ApiError
from rdi.errors import ConfigurationError, RdiError
from rdi.pipeline.document import Document
from rdi.pipeline.files.job_names import without_file_names
from rdi.pipeline.secrets.masking import MASK

_CLOCK_MS = 2000


@dataclass(frozen=True)
class Choices:
    live: bool = False
    keep_classic_settings: bool = False
    accept_null_merge: bool = False
    accept_rejections: bool = False
    snapshots_done: bool = False
    max_taskmanagers: int | None = None
    compare_seconds: float = 0


def preflight(
    installation: Installation, state: State, folder: Folder, choices: Choices
) -> tuple[str, int | None]:
    """Returns the new config, and the number of TaskManagers written in it."""
    if not state.runs_only("classic"):
        raise RdiError(f"only a healthy pipeline on the classic processor can be migrated, and {state}")
    if choices.live and not installation.api.is_openrdi():
        raise ConfigurationError(
            "--live needs OpenRDI's handover, and this service is another", "leave it out"
        )
    if False in installation.metrics(state).snapshots().values():
        time.sleep(1)  # the status trails a snapshot's end
    metrics = installation.metrics(state)
    _check_snapshots(metrics, choices)
    if different := differences(folder.document, state.pipeline["config"]):
        raise ConfigurationError(
            f"{folder.path} differs from what is deployed, in {', '.join(different[:5])}",
            "deploy it first, or migrate a folder from `redis-di export`",
        )
    if not os.access(folder.path, os.W_OK) or not os.access(folder.config_file.resolve().parent, os.W_OK):
        raise ConfigurationError(f"cannot write to {folder.path}")
    check_database(installation, metrics)
    if refusal := _refusal(installation, folder.document):
        raise ConfigurationError(
            f"a migration deploys the pipeline anew, and that would be refused: {refusal}",
            "mend that and deploy it on classic first",
        )
    effects.refuse_other_data(folder.document)
    text, taskmanagers = _config_that_fits(installation, folder, choices)
    installation.console.info("\n".join(rewrite.diff(folder.text, text)))
    for remark in effects.remarks(folder.document, choices.live):
        installation.console.info(f"Note: {remark}")
    if example := effects.null_changes(folder.document):
        installation.console.info(
            "\n".join(["On Flink a null removes the member that classic stores:", *example])
        )
        if not choices.accept_null_merge:
            raise RdiError(
                "the move would change how nulls merge", "pass --accept-null-merge if readers cope"
            )
    return text, taskmanagers


def _check_snapshots(metrics: Metrics, choices: Choices) -> None:
    for collector, is_done in metrics.snapshots().items():
        if is_done is False:
            raise RdiError(
                f"the snapshot of {collector} is not finished", "wait: a pause would start it again"
            )
        if is_done is None and not choices.snapshots_done:
            raise RdiError(
                f"the API does not tell whether the snapshot of {collector} is finished",
                "if `redis-di describe <pipeline>` shows it streaming, pass --snapshots-done",
            )


def check_database(installation: Installation, metrics: Metrics) -> None:
    """Refuses an RDI database that is not the pipeline's: an empty one would pass any drain check."""
    found = installation.streams.inputs()
    if doubt := _what_is_missing(installation, metrics, found) or _time_mismatch(
        installation, metrics, found
    ):
        remedy = "check --rdi-url"
        if not (found or metrics.streams):
            remedy += "; if the pipeline has had no row yet, just set processors.type and deploy"
        raise ConfigurationError(f"the RDI database given is not this pipeline's: {doubt}", remedy)
    if not metrics.streams:
        installation.console.info(
            "Note: the API names no streams, so make sure that --rdi-url is this pipeline's."
        )
    elif _ends_early(metrics, found):
        installation.console.info(
            "Note: the API dates its last entry later than the newest in the RDI database, "
            "so make sure that --rdi-url is not a copy's."
        )


def _what_is_missing(
    installation: Installation, metrics: Metrics, found: dict[str, StreamInfo]
) -> str | None:
    queues = installation.api.dlqs(installation.name).items()
    rejecting = [name for name, queue in queues if rewrite.value_at(queue, ("total_count",))]
    if missing := _missing(rejecting, installation.streams.dlqs()):
        return f"it lacks the dead-letter queue {missing[0]}"
    missing = _missing(metrics.streams, found)
    # RDI's counters may outlive a stream.
    if len(missing) < len(metrics.streams) and not installation.api.is_openrdi():
        missing = _missing(metrics.backlogged(), found)
    if not found:
        return f"it has no stream with the hash tag {installation.streams.tag}"
    return f"it lacks the stream {missing[0]}" if missing else None


def _missing(names: Iterable[str], keys: Collection[str]) -> list[str]:
    return [name for name in names if name not in keys and not any(is_named(key, name) for key in keys)]


def _time_mismatch(installation: Installation, metrics: Metrics, found: dict[str, StreamInfo]) -> str | None:
    """Compares the streams' last entries with the API's times.

    Only OpenRDI is known to take `last_arrival` from the entry's id.
    """
    if not installation.api.is_openrdi():
        return None
    if _ends_early(metrics, found):
        return "each of its streams ends before the last entry that the pipeline processed"
    # What an empty stream has had was processed, so the statistics read after it must know of it.
    for name, statistics in installation.metrics(installation.state()).streams.items():
        arrival, stream = arrival_ms(statistics), found.get(name)
        if arrival and stream and not stream.length and stream.last_id[0] > arrival + _CLOCK_MS:
            return f"its stream {name} has had entries that the pipeline never saw"
    return None


def _ends_early(metrics: Metrics, found: dict[str, StreamInfo]) -> bool:
    newest = max((arrival_ms(each) or 0 for each in metrics.streams.values()), default=0)
    return max(stream.last_id[0] for stream in found.values()) < newest - _CLOCK_MS


def _refusal(installation: Installation, document: Document) -> str | None:
    """Why a dry-run deploy refuses the document, if it does."""
    try:
        installation.put(document, dry_run=True)
    except ApiError as error:
        if error.exit_status != 2:
            raise
        return error.message
    return None


def _config_that_fits(installation: Installation, folder: Folder, choices: Choices) -> tuple[str, int | None]:
    """Finds out by dry-run deploys whether Flink can run, and with how many TaskManagers."""
    count = rewrite.wanted_taskmanagers(folder.document)
    if count:
        # One core is left to the rest. Of another machine we know nothing.
        room = max(1, (os.cpu_count() or 1) - 1) if installation.api.is_local else 1
        count = min(count, choices.max_taskmanagers or room)
    while True:
        text = rewrite.for_flink(folder.text, count, choices.keep_classic_settings)
        if not (refusal := _refusal(installation, folder.with_config(text))):
            return text, count
        if not count or count == 1:
            raise ConfigurationError(f"the pipeline cannot run on Flink: {refusal}")
        count -= 1


def differences(local: Document, deployed: Document) -> list[str]:
    local, deployed = without_file_names(local), without_file_names(deployed)
    jobs = [sorted(map(repr, map(_plain, each.get("jobs") or []))) for each in (local, deployed)]
    found = _differences(_plain(local | {"jobs": None}), _plain(deployed | {"jobs": None}), ())
    return [*found, *(["jobs"] if jobs[0] != jobs[1] else [])]


def _plain(value: Any) -> Any:
    """Normalises what a round trip through JSON may change: order, the type of a scalar, empty sections."""
    if isinstance(value, dict):
        members = {name: _plain(value[name]) for name in sorted(value)}
        if isinstance(value.get("tables"), dict):  # a table is named by its key alone
            members["tables"] = {
                name: _plain(table) or "all" for name, table in sorted(value["tables"].items())
            }
        return {name: member for name, member in members.items() if member not in (None, {}, [])}
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if value is None else rewrite.as_text(value)


def _differences(local: Any, deployed: Any, path: tuple[str, ...]) -> Iterator[str]:
    if isinstance(local, dict | None) and isinstance(deployed, dict | None):
        local, deployed = local or {}, deployed or {}
        for name in sorted(local.keys() | deployed.keys()):
            yield from _differences(local.get(name), deployed.get(name), (*path, name))
    elif local != deployed and not (local and deployed == MASK):
        # `redis-di start --source` writes `active: true`, which is the default.
        is_default = path[-1] == "active" and (local or "true") == (deployed or "true")
        if not is_default:
            yield ".".join(path)
