"""The commands that change a pipeline."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rdi.cli.purge import announcement
from rdi.client.options import (
    DEFAULT_TIMEOUT,
    Force,
    ForceRemoval,
    KeepOldKeys,
    PipelineArgument,
    TableFlags,
    Timeout,
    Wait,
    confirm,
    connect,
    print_warnings,
    seconds_in,
)
from rdi.client.output import remark, say, show_section
from rdi.client.replies import ApiError, Json, NotFound, is_empty, resting_status
from rdi.errors import ConfigurationError, RdiError
from rdi.pipeline.names import DEFAULT_PIPELINE

if TYPE_CHECKING:
    from rdi.client.api import Client

app = typer.Typer()

SourceFlag = Annotated[str | None, typer.Option(help="Act on this source only.")]


@app.command("set", hidden=True)
@app.command()
def deploy(
    context: typer.Context,
    pipeline: PipelineArgument = DEFAULT_PIPELINE,
    folder: Annotated[
        Path | None, typer.Option("--dir", help="The folder with config.yaml and jobs/. Default: this one.")
    ] = None,
    empty: Annotated[bool, typer.Option("--empty", help="Deploy an empty configuration.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Validate, and change nothing.")] = False,
    validate_tables: Annotated[bool, typer.Option(help="Check against sources and targets.")] = True,
    validate_cdc: Annotated[
        bool, typer.Option("--validate-cdc", help="Check that sources are set up for change capture.")
    ] = False,
    start: Annotated[bool, typer.Option(help="Run the pipeline, or leave it stopped.")] = True,
    recopy: Annotated[bool, typer.Option(help="Copy the tables again whose outputs change.")] = True,
    keep_old_keys: KeepOldKeys = False,
    force: Force = False,
    wait: Wait = True,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Create or update a pipeline. Alias: set."""
    from rdi.cli.deploy_errors import in_files
    from rdi.pipeline.files.draft import Draft, read_folder
    from rdi.pipeline.files.job_names import with_file_names

    if empty and folder:
        raise ConfigurationError("--empty and --dir exclude each other")
    draft = Draft({}) if empty else read_folder(folder or Path())
    document = with_file_names(draft)
    client = connect(context)
    if empty and not dry_run:
        _confirm_emptying(client, pipeline, force)
    checks = {"dry_run": dry_run, "validate_tables": validate_tables, "validate_cdc": validate_cdc}
    if _is_ours(client, {"--recopy=false": not recopy, "--keep-old-keys": keep_old_keys}):
        checks |= {"recopy": recopy, "keep_old_keys": keep_old_keys, "list_copies": True}
    try:
        deployed = client.put(pipeline, document, start and not empty, **checks)
    except ApiError as refusal:
        raise in_files(refusal, draft) from None
    say(f"Pipeline {pipeline} is {'valid; nothing was deployed' if dry_run else 'deployed'}.")
    _show_copies(deployed.get("copies") or [], recopy)
    if not dry_run:
        _wait_and_report(client, deployed, wait, timeout)


@app.command()
def start(
    context: typer.Context,
    pipeline: PipelineArgument = DEFAULT_PIPELINE,
    source: SourceFlag = None,
    wait: Wait = True,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Start a pipeline, or one of its sources."""

    client = connect(context)
    if is_empty(client.pipeline(pipeline)):
        raise RdiError(f"the pipeline {pipeline} is empty", "deploy a configuration")
    changed = client.start(pipeline) if source is None else _set_source_active(client, pipeline, source, True)
    _wait_and_report(client, changed, wait, timeout)


@app.command()
def stop(
    context: typer.Context,
    pipeline: PipelineArgument = DEFAULT_PIPELINE,
    source: SourceFlag = None,
    wait: Wait = True,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Stop a pipeline, or one of its sources."""
    client = connect(context)
    changed = client.stop(pipeline) if source is None else _set_source_active(client, pipeline, source, False)
    _wait_and_report(client, changed, wait, timeout)


@app.command()
def reset(
    context: typer.Context,
    pipeline: PipelineArgument = DEFAULT_PIPELINE,
    source: SourceFlag = None,
    tables: TableFlags = None,
    force: ForceRemoval = False,
    wait: Wait = True,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Copy the tables again, and remove the keys of rows that are gone."""
    client = connect(context)
    _is_ours(client, {"--table": bool(tables), "--force": force})
    try:
        changed = client.reset(pipeline, source, tables, force)
    except NotFound:
        if source is not None:  # not beforehand, as a source that is being removed can be reset
            _check_source(client, pipeline, source)
        raise
    if tables:  # no process stops or starts, so there is nothing to wait for
        say(f"To be copied again: {', '.join(tables)}. `redis-di describe {pipeline}` shows the progress.")
        return
    say(f"{'Pipeline' if source is None else f'Source {source} of pipeline'} {pipeline} is being reset.")
    _wait_and_report(client, changed, wait, timeout)


@app.command()
def acknowledge(
    context: typer.Context,
    pipeline: PipelineArgument = DEFAULT_PIPELINE,
    tables: TableFlags = None,
    snapshot_sent: Annotated[
        bool, typer.Option("--snapshot-sent", help="An external source has sent all rows again.")
    ] = False,
    rdi_url: Annotated[
        str | None,
        typer.Option(envvar="RDI_REDIS_URL", help="The RDI database of a `run`, which has no API."),
    ] = None,
) -> None:
    """Accept a gap in a stream or an archive, or confirm an external snapshot."""
    if rdi_url and not (context.obj.api_url or os.environ.get("RDI_API_URL")):
        done = _acknowledge_in(rdi_url, pipeline, tables or [], snapshot_sent)
    else:
        done = connect(context).acknowledge(pipeline, tables, snapshot_sent)
    for table in done["gaps"]:
        say(f"The gap in {table} is acknowledged.")
    for table in done["snapshots"]:
        say(f"The snapshot of {table} is complete; the keys of rows that it lacks are being removed.")
    if not (done["gaps"] or done["snapshots"]):
        say("There is nothing to acknowledge.")


@app.command()
def delete(
    context: typer.Context,
    pipeline: PipelineArgument = DEFAULT_PIPELINE,
    purge: Annotated[bool, typer.Option("--purge", help="Also remove what it wrote to its targets.")] = False,
    force: Force = False,
    wait: Wait = True,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Delete a pipeline. Its secrets stay, and so does the target's data without --purge."""
    from rdi.client.api import path_of

    client, plan = connect(context), {}
    client.status(pipeline)  # no question about a pipeline that is not there
    if purge and _is_ours(client, {"--purge": True}):
        plan = client.request("GET", path_of(pipeline, "purge"))
        remark(announcement(pipeline, plan))
    confirm(f"Delete the pipeline {pipeline}{', and purge' * purge}?", force)
    client.delete(pipeline, purge)
    if wait:
        client.wait_until_deleted(pipeline, seconds_in(timeout))
    is_purged = purge and not plan["gives_up"]
    say(f"Pipeline {pipeline} is {'deleted' if wait else 'being deleted'}{' and purged' * is_purged}.")
    if purge and not is_purged:
        remark("warning: its keys stay in each target that fails; the service's log names those")


@app.command()
def export(
    context: typer.Context,
    pipeline: PipelineArgument = DEFAULT_PIPELINE,
    folder: Annotated[Path, typer.Option("--dir", help="Where to write config.yaml and jobs/.")] = Path(),
) -> None:
    """Write a pipeline as a folder that deploys again."""
    from rdi.pipeline.files.export import write_folder

    write_folder(folder, connect(context).pipeline(pipeline)["config"])
    say(f"Pipeline {pipeline} is exported to {folder}.")


def _acknowledge_in(rdi_url: str, pipeline: str, tables: list[str], snapshot_sent: bool) -> Json:
    import redis

    from rdi.pipeline.redis_url import parse_url
    from rdi.redis.client import connect as connect_to
    from rdi.redis.errors import without_arguments
    from rdi.store.streams.keys import HASH_TAGS
    from rdi.store.streams.overview import keys_of
    from rdi.supervisor import repairs

    try:
        with connect_to(parse_url(rdi_url)) as database:
            if pipeline != DEFAULT_PIPELINE and not database.hget(HASH_TAGS, pipeline):
                raise RdiError(f"there is no pipeline {pipeline}")
            return repairs.acknowledge(database, keys_of(database, pipeline), tables, snapshot_sent)._asdict()
    except redis.RedisError as error:
        raise RdiError(
            f"the RDI database: {without_arguments(error)}",
            "check its URL; a private one is up only while `redis-di run` is",
        ) from None


def _is_ours(client: "Client", flags: dict[str, bool]) -> bool:
    """Whether the service is OpenRDI. RDI would overlook our flags and do more than was asked."""
    if client.is_openrdi():
        return True
    if given := [flag for flag, is_given in flags.items() if is_given]:
        client.info()  # says so if the service is merely unreachable
        raise ConfigurationError(f"only OpenRDI's service takes {given[0]}", "leave it out")
    return False


def _show_copies(copies: list[Json], recopy: bool) -> None:
    rows = (
        [each["table"], each["outputs"], each.get("rows") or "unknown", each.get("old_keys"), each["reason"]]
        for each in copies
    )
    title = "To be copied again" if recopy else "Out of date until they are reset"
    show_section(title, ("Table", "Outputs", "Rows", "Keys That May Go", "Reason"), rows)


def _confirm_emptying(client: "Client", pipeline: str, force: bool) -> None:
    """Asks first, so that a set-up script that is run again cannot cost a pipeline its positions."""

    try:
        sources = client.pipeline(pipeline)["config"].get("sources")
    except NotFound:
        return
    if sources:
        confirm(f"Remove the sources of {pipeline} ({', '.join(sources)}), with their positions?", force)


def _check_source(client: "Client", pipeline: str, source: str) -> None:
    sources = client.pipeline(pipeline)["config"].get("sources") or {}
    if source not in sources:
        remedy = f"it has: {', '.join(sources) or 'none'}"
        raise ConfigurationError(f"the pipeline {pipeline} has no source {source}", remedy)


def _set_source_active(client: "Client", pipeline: str, source: str, active: bool) -> Json:
    _check_source(client, pipeline, source)
    # Unchecked, or a source whose database is down could not be stopped.
    changed = client.patch(pipeline, {"sources": {source: {"active": active}}}, validate_tables=False)
    say(f"Source {source} is {'active' if active else 'inactive'}.")
    if active and not changed["active"]:
        remark(f"It runs once the pipeline does: redis-di start {pipeline}")
    return changed


def _wait_and_report(client: "Client", pipeline: Json, wait: bool, timeout: str) -> None:

    wanted = resting_status(pipeline)
    if wait:
        client.wait_for(pipeline["name"], wanted, seconds_in(timeout))
    say(f"Pipeline {pipeline['name']} {'is' if wait else 'is to be'} {wanted}.")
    if wait:  # the reply to the change still has the warnings from before it
        print_warnings(client.pipeline(pipeline["name"]))
