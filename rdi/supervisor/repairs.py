"""What a user asks of the tables with no process stopping: a new copy, or an acknowledgement."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from rdi.errors import ConfigurationError
from rdi.pipeline.model import Pipeline
from rdi.pipeline.problems import closest
from rdi.redis.client import Client
from rdi.store.repairs.asking import SOURCES_ROWS, asking, snapshot_sent
from rdi.store.streams import cleanup, known_tables, overview, rejections, scripts
from rdi.store.streams.conditions import ANY_EXTERNAL, Command, clearing, progressing
from rdi.store.streams.keys import Keys
from rdi.store.streams.requests import Recopy, posting
from rdi.supervisor.table_states import Stored, source_of

_REASON = "it was reset"


class Acknowledged(NamedTuple):
    gaps: list[str]
    snapshots: list[str]


def pick_tables(wanted: Iterable[str], names: Collection[str]) -> list[str]:
    """The full names of these tables, which may lack their source, or their source and schema."""
    return list(dict.fromkeys(_pick_table(each, names) for each in wanted))


def _pick_table(wanted: str, names: Collection[str]) -> str:
    if wanted in names:
        return wanted
    found = sorted(name for name in names if name.endswith(f".{wanted}"))
    found = found or sorted(name for name in names if f".{name.lower()}".endswith(f".{wanted.lower()}"))
    if len(found) > 1:
        raise ConfigurationError(f"{wanted} could be {' or '.join(found)}", "name it in full")
    if found:
        return found[0]
    as_short = {".".join(name.split(".")[-wanted.count(".") - 1 :]): name for name in names}
    near = closest(wanted, as_short)
    remedy = f"did you mean {as_short[near]}?" if near else "describe the pipeline for a list of its tables"
    raise ConfigurationError(f"the pipeline has no table {wanted}", remedy)


def reset_tables(
    client: Client, keys: Keys, pipeline: Pipeline, source: str | None, wanted: Iterable[str], is_forced: bool
) -> None:
    """The tables' DLQs stay, but what is in them no longer makes a table out of date."""
    stored = Stored.read(client, keys, pipeline.config.collected)
    tables = pick_tables(wanted, {name for name in stored.names() if source in (None, source_of(name))})
    counted, commands = overview.statistics(client, keys), list[Command]()
    for name in tables:
        stream = stored.known[name].stream if name in stored.known else keys.stream_prefix + name
        if (counts := counted.get(stream.removeprefix(keys.stream_prefix))) and counts.rejected:
            commands.append(rejections.settling(keys, stream, counts.rejected))
    recopy = Recopy("reset", _REASON, is_forced=is_forced)
    for collected in pipeline.config.collected:  # also for tables that the processor has yet to see
        if own := tuple(name for name in tables if source_of(name) == collected):
            commands.append(posting(keys, collected, replace(recopy, tables=own)))
    known = (stored.known[name] for name in tables if name in stored.known)
    external = [each for each in known if each.table.source not in pipeline.config.collected]
    send(client, keys, commands + asking(keys, pipeline, external, recopy))


def reset_running(
    client: Client, keys: Keys, pipeline: Pipeline, source: str | None, kept: Collection[str], is_forced: bool
) -> None:
    """Resets a source, or all, as far as they are among `kept` and so go on from their positions."""
    cleanup.forget_counts(client, keys, source)
    recopy = Recopy("reset", _REASON, is_forced=is_forced)
    commands = [posting(keys, each, recopy) for each in pipeline.config.collected if each in kept]
    external = [
        each
        for each in known_tables.read(client, keys).values()
        if source in (None, each.table.source) and known_tables.is_external(pipeline, each.table)
    ]
    send(client, keys, commands + asking(keys, pipeline, external, recopy))


def history_at_stake(client: Client, keys: Keys, pipeline: Pipeline, source: str | None) -> set[str]:
    """The sources and streams whose changes a teardown is about to lose.

    Also stores the external tables that only their backlog tells of, so that the status can name them.
    """
    at_stake = {name for name in pipeline.config.collected if client.exists(keys.of_source(name).state)}
    known, losses = known_tables.read(client, keys), client.hgetall(keys.losses)
    written = {each.stream for each in known.values()}
    waiting = {
        keys.stream_prefix + name for name, each in overview.statistics(client, keys).items() if each.pending
    }
    commands = []
    for each in (known_tables.of_stream(pipeline, stream) for stream in waiting - written):
        is_concerned = source in (None, each.table.source) and known_tables.is_external(pipeline, each.table)
        if is_concerned and str(each.table) not in known and overview.has_rows(client, each.stream):
            commands.append(known_tables.storing(keys, each))
    send(client, keys, commands)
    return at_stake | waiting | losses.keys() | (written if ANY_EXTERNAL in losses else set())


def ask_after_teardown(
    client: Client, keys: Keys, pipeline: Pipeline, source: str | None, is_forced: bool, lost: Collection[str]
) -> None:
    """Call it before the processes start. `lost` is what `history_at_stake` gave."""
    collected, commands = pipeline.config.collected, list[Command]()
    tables = [
        each
        for each in known_tables.read(client, keys).values()
        if source in (None, each.table.source) and known_tables.is_fed(pipeline, each.table)
    ]
    recopy = Recopy("reset", _REASON, is_forced=is_forced)
    # The changes between a forgotten position and the new one are never read.
    has_run = {*lost, *(each.table.source for each in tables)}
    for name in collected:
        if source in (None, name):
            commands.append(posting(keys, name, replace(recopy, has_gap=name in has_run)))
    # A table may have vanished, and its collector no longer remembers it.
    own = (each for each in tables if each.table.source in collected)
    commands += asking(keys, pipeline, own, replace(recopy, only_unknown=True))
    for each in tables:
        if each.table.source not in collected:
            commands += asking(keys, pipeline, [each], replace(recopy, has_gap=each.stream in lost))
    send(client, keys, commands)


def acknowledge(client: Client, keys: Keys, wanted: Iterable[str], is_snapshot_sent: bool) -> Acknowledged:
    """Acts on the tables named, or else on all."""
    stored = Stored.read(client, keys, ())
    named = pick_tables(wanted, stored.names())
    done, commands = Acknowledged([], []), list[Command]()
    for name in named or sorted(stored.names()):
        if "gap" in stored.conditions.get(name, ()):
            done.gaps.append(name)
            commands.append(clearing(keys, "gap", name))
        progress = stored.open_pass(name) if is_snapshot_sent else None
        if progress and progress.waits_for == SOURCES_ROWS and name in stored.known:
            done.snapshots.append(name)
            commands += snapshot_sent(keys, stored.known[name], progress.pass_id, progress.is_forced)
            commands.append(progressing(keys, name, replace(progress, waits_for="", is_read=True)))
        elif is_snapshot_sent and named:
            raise ConfigurationError(
                f"the table {name} does not wait for an external source's snapshot",
                "reset it first, and then have the source send its rows",
            )
    send(client, keys, commands)
    return done


def send(client: Client, keys: Keys, commands: list[Command]) -> None:
    """Runs the commands together."""
    if commands:
        names = [keys.meta, *dict.fromkeys(command[1] for command in commands)]
        client.eval(scripts.RUN_UNOWNED.source, len(names), *names, "", msgspec.json.encode(commands))
