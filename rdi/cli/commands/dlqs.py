"""The commands that show, replay and purge rejected records."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from rdi.client.options import (
    DEFAULT_TIMEOUT,
    Force,
    Output,
    PipelineFlag,
    Timeout,
    confirm,
    connect,
    connect_to_openrdi,
    seconds_in,
)
from rdi.client.output import Format, remark, say, show
from rdi.client.replies import ApiError, Json, Unreachable, explain
from rdi.errors import ConfigurationError, RdiError
from rdi.pipeline.names import DEFAULT_PIPELINE

if TYPE_CHECKING:
    from rdi.client.api import Client

app = typer.Typer()

_OPERATIONS = {"c": "create", "u": "update", "d": "delete", "r": "read", "t": "truncate"}
_QUEUE_HELP = "The queue, as <source>.<schema>.<table>."
_POLL_SECONDS = 0.1
_MOST_SECONDS_A_CALL = 60
SortOrder = Literal["asc", "desc"]
QueueOrAll = Annotated[
    str | None,
    typer.Argument(help="The queue, or as much of its name's end as tells it apart. Default: all."),
]


@app.command()
def list_dlqs(
    context: typer.Context, pipeline: PipelineFlag = DEFAULT_PIPELINE, output: Output = "table"
) -> None:
    """List a pipeline's dead-letter queues."""
    _show_queues(connect(context).dlqs(pipeline, dropped=True), output)


@app.command()
def get_dlq(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help=_QUEUE_HELP)],
    pipeline: PipelineFlag = DEFAULT_PIPELINE,
    output: Output = "table",
) -> None:
    """Show one dead-letter queue's length."""
    _show_queues(connect(context).dlq(pipeline, name, dropped=True), output)


@app.command("get-rejected", hidden=True)
@app.command()
def list_dlq_records(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help=_QUEUE_HELP)] = None,
    pipeline: PipelineFlag = DEFAULT_PIPELINE,
    limit: Annotated[
        int, typer.Option("--limit", "--max-records", min=1, max=1000, help="How many records.")
    ] = 20,
    offset: Annotated[int, typer.Option(min=0, help="How many to skip.")] = 0,
    sort_order: Annotated[SortOrder, typer.Option(help="asc is oldest first.")] = "desc",
    output: Output = "table",
    dlq_name: Annotated[str | None, typer.Option(hidden=True)] = None,
    oldest: Annotated[bool, typer.Option("--oldest", hidden=True)] = False,
) -> None:
    """List rejected records. Alias: get-rejected."""
    queue = name or dlq_name
    if queue is None:
        raise ConfigurationError("name a queue", f"see redis-di list-dlqs -p {pipeline}")
    order = "asc" if oldest else sort_order
    records = connect(context).dlq_records(pipeline, queue, limit=limit, offset=offset, sort_order=order)
    show(records, output, ("Id", "Time", "Operation", "Key", "Job", "Reason"), map(_record_row, records))


@app.command()
def replay_dlq(
    context: typer.Context,
    name: QueueOrAll = None,
    pipeline: PipelineFlag = DEFAULT_PIPELINE,
    wait: Annotated[bool, typer.Option(help="Return only once the rows are written.")] = True,
    timeout: Timeout = DEFAULT_TIMEOUT,
    output: Output = "table",
) -> None:
    """Write the rejected rows as the source has them now."""
    from rdi.client.api import path_of

    client = connect_to_openrdi(context, "replay-dlq")
    replays = client.request("POST", path_of(pipeline, "replay-dlq"), _selection(name))
    taken = {table: each for table, each in replays.items() if "refusal" not in each}
    states = _when_written(client, pipeline, taken, seconds_in(timeout)) if wait and taken else {}
    for table, state in states.items():
        taken[table] |= {"state": state["state"], "problems": state["problems"]}
        if "copying" not in state:
            taken[table]["rejected_again"] = state.get("rejected", {}).get("rows", 0)
    if replays or output != "table":
        headings = ("Name", "Records", "Rows", "Read By", "Rejected Again", "Records Kept", "State")
        show(replays, output, headings, (_replay_row(*each) for each in replays.items()))
    else:
        say("There is nothing to replay.")
    failures = [
        f"{table}: {explain(problem)}"
        for table, each in replays.items()
        for problem in ([each["refusal"]] if "refusal" in each else each.get("problems", []))
    ]
    if late := [table for table, state in states.items() if "copying" in state]:
        progress = f"it goes on, and `redis-di describe {pipeline}` shows the progress"
        failures.append(f"the replay of {', '.join(late)} is not over after {timeout}; {progress}")
    if kept := [table for table, each in taken.items() if each["kept"]]:
        remark(f"Records that cannot be replayed stay until purge-dlq: {', '.join(kept)}.")
    if failures:
        raise RdiError("\n".join(["not all tables are in step", *failures]))


@app.command()
def purge_dlq(
    context: typer.Context,
    name: QueueOrAll = None,
    pipeline: PipelineFlag = DEFAULT_PIPELINE,
    force: Force = False,
    output: Output = "table",
) -> None:
    """Empty dead-letter queues. Tables that are out of date stay so."""
    from rdi.client.api import path_of

    client, path, body = (
        connect_to_openrdi(context, "purge-dlq"),
        path_of(pipeline, "purge-dlq"),
        _selection(name),
    )
    purges = client.request("POST", path, body, dry_run=not force)
    if not force and any(each["removed"] for each in purges.values()):
        listed = ", ".join(f"{table} ({each['removed']:,})" for table, each in purges.items())
        remark(f"Rejected records: {listed}. An event for a stream or an archive has no other copy.")
        confirm("Delete them?", force)
        confirmed = {table: each["last_id"] for table, each in purges.items()}
        purges = client.request("POST", path, {"tables": list(purges), "last_ids": confirmed})
    if purges or output != "table":
        rows = ([table, each["removed"], each["out_of_date"]] for table, each in purges.items())
        show(purges, output, ("Name", "Removed", "Out of Date"), rows)
    else:
        say("There is nothing to purge.")
    if any(each["out_of_date"] for each in purges.values()):
        remark(f"A purge mends no key: `redis-di describe {pipeline}` gives each table's remedy.")


def _selection(name: str | None) -> Json:
    return {} if name is None else {"tables": [name]}


def _when_written(client: "Client", pipeline: str, replays: Json, seconds: float) -> Json:
    """The tables' states, once none is being copied or the time is up."""

    def read_states() -> Json:
        states = client.tables(pipeline)
        return {table: states[table] for table in replays if table in states}

    deadline, states = time.monotonic() + seconds, read_states()
    while any("copying" in each for each in states.values()) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        with suppress(Unreachable):  # the service may be restarting
            states = read_states()
    # A pass ends a moment before its last rejections are counted.
    in_step = [table for table, each in states.items() if each["state"] == "in_step"]
    if in_step and (left := min(deadline - time.monotonic(), _MOST_SECONDS_A_CALL)) > 0:
        with suppress(ApiError):  # as from a pipeline that was stopped since, which the states tell
            client.catch_up(pipeline, None, in_step, left)
    return read_states()


def _replay_row(table: str, replay: Json) -> list[object]:
    how = f"pass: {replay['pass_reason']}" if "pass_reason" in replay else "fetch" if replay["rows"] else None
    state = "not replayed" if "refusal" in replay else replay.get("state", "").replace("_", " ")
    return [
        table,
        replay["records"],
        replay["rows"],
        how,
        replay.get("rejected_again"),
        replay["kept"],
        state,
    ]


def _show_queues(queues: Json, output: Format) -> None:
    rows = (
        [name, queue["total_count"], queue.get("dropped_count")] for name, queue in sorted(queues.items())
    )
    show(queues, output, ("Name", "Records", "Dropped"), rows)


def _record_row(record: Json) -> list[object]:
    time, opcode = str(record.get("timestamp", "")), record.get("opcode", "")
    if time.isdecimal():
        time = f"{datetime.fromtimestamp(int(time) / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"
    details = map(record.get, ("key", "job", "reason_rejected"))
    return [record.get("__dlq_stream_entry_id"), time, _OPERATIONS.get(opcode, opcode), *details]
