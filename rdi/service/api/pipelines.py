"""The routes that read, deploy and control pipelines."""

import threading
from collections import defaultdict
from typing import Annotated, Any

from fastapi import APIRouter, Query
from msgspec.structs import replace
from pydantic import Field

from rdi.authoring import server_checks
from rdi.authoring.check import Verdict, check
from rdi.errors import Trouble
from rdi.pipeline import model
from rdi.pipeline.document import Document, source_names
from rdi.pipeline.files.draft import Draft
from rdi.pipeline.files.job_names import without_file_names
from rdi.pipeline.merge_patch import merge_patch
from rdi.pipeline.names import DEFAULT_PIPELINE, check_new_pipeline_name
from rdi.pipeline.secrets.masking import masked, unmasked
from rdi.pipeline.secrets.references import references_in
from rdi.service.api.context import Deployed, TheService, ValidName, view_if_any
from rdi.service.api.errors import FailedValidation, of_problem
from rdi.service.api.models import Closed, Error, Pipeline, Status, pipeline_of, status_of
from rdi.service.api.tables import TableNames
from rdi.service.copies import Recopied, copies_after
from rdi.service.errors import Conflict, holding
from rdi.service.kept_keys import kept_after
from rdi.service.purges import PurgePlan, plan_of
from rdi.service.secrets.rotation import Accepted
from rdi.service.service import Service
from rdi.store.stages import Deployment
from rdi.store.streams.keys import Keys
from rdi.supervisor.record import DeployOptions

router = APIRouter(prefix="/api/v2/pipelines", tags=["pipelines"])

# A change reads the stored document first, so the changes of one pipeline are serialised.
_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
_LOCK_TIMEOUT_SECONDS = 60


class Update(Closed):
    active: bool = True
    config: dict[str, Any] = {}  # noqa: RUF012


class Create(Update):
    name: str = DEFAULT_PIPELINE


class Patch(Closed):
    active: bool | None = None
    config: dict[str, Any] | None = None


class Checks(Closed):
    dry_run: bool = False
    validate_tables: bool = True
    validate_cdc: bool = False
    recopy: bool | None = Field(
        None, description="Copy the tables again whose outputs change; true by default"
    )
    keep_old_keys: bool | None = Field(None, description="Leave the keys that the former jobs wrote")
    # RDI's reply allows no such member, so it has to be asked for.
    list_copies: bool = Field(False, description="Add `copies`: the tables that are to be copied again")


class Changed(Pipeline):
    copies: list[Recopied] | None = None


class Deletion(Closed):
    purge: bool = Field(False, description="Also remove what the pipeline wrote to its targets")


class Scope(Closed):
    source: str | None = None
    force: bool = Field(False, description="Also remove the keys whose removal the status holds back")


class TableScope(Scope):
    tables: TableNames = None


@router.get("", response_model_exclude_none=True)
def list_pipelines(service: TheService) -> list[Pipeline]:
    return [pipeline_of(view) for view in service.views()]


@router.post("", status_code=201, response_model_exclude_none=True)
def create_pipeline(body: Create, checks: Annotated[Checks, Query()], service: TheService) -> Changed:
    check_new_pipeline_name(body.name)
    with holding(_locks[body.name], _LOCK_TIMEOUT_SECONDS):
        if body.name in service.names():
            raise Conflict(f"the pipeline {body.name} exists already")
        document = unmasked(_bounded(body.config), {})
        return _deploy(service, body.name, document, body.active, _options(checks, DeployOptions()), checks)


@router.get("/{name}", response_model_exclude_none=True)
def get_pipeline(view: Deployed) -> Pipeline:
    return pipeline_of(view)


@router.put("/{name}", response_model_exclude_none=True)
def put_pipeline(
    name: ValidName, body: Update, checks: Annotated[Checks, Query()], service: TheService
) -> Changed:
    """Creates or replaces a pipeline. A masked value keeps the stored one."""
    with holding(_locks[name], _LOCK_TIMEOUT_SECONDS):
        old = view_if_any(service, name)
        if not old:
            check_new_pipeline_name(name)
        elif "config" not in body.model_fields_set:
            trouble = Trouble("without a config, every source would be removed", "send one, or use PATCH")
            raise FailedValidation([Error.of("request_validation_error", trouble)])
        document = unmasked(_bounded(body.config), old.document if old else {})
        is_switch = old is not None and _only_switches(old.document, document)
        deployed = is_switch and not checks.validate_tables
        options = _options(checks, old.options if old and deployed else DeployOptions())
        return _deploy(service, name, document, body.active, options, checks, deployed)


@router.patch("/{name}", response_model_exclude_none=True)
def patch_pipeline(
    name: str, body: Patch, checks: Annotated[Checks, Query()], service: TheService
) -> Changed:
    """Merges `config` into the stored one. Null removes a setting, and a list replaces the stored list."""
    service.view(name)  # a 404 comes before a lock is made for the name
    with holding(_locks[name], _LOCK_TIMEOUT_SECONDS):
        stored, patch = service.view(name).document, _bounded(body.config or {})
        # Masked first, so that a stored secret does not follow a new host here either.
        document = unmasked(_merged(masked(stored), patch), stored)
        is_lenient = not checks.validate_tables or patch.keys() <= {"sources"}
        is_switch = _only_switches(stored, document)
        if not (patch or checks.dry_run):
            return Changed(**dict(_switch(service, name, body.active)))
        # One must be able to stop a source while a server is down.
        is_checked = checks.dry_run or not _only_stops_sources(patch)
        options = _options(checks, service.view(name).options if is_switch else DeployOptions())
        deployed = is_lenient and is_switch
        return _deploy(
            service, name, document, body.active, options, checks if is_checked else None, deployed
        )


@router.delete("/{name}", status_code=204)
def delete_pipeline(name: str, query: Annotated[Deletion, Query()], service: TheService) -> None:
    """Its status is `deleting` until it is gone. Its secrets stay, and so does its data without `purge`."""
    service.delete(name, query.purge)


@router.get("/{name}/purge", response_model_exclude_none=True)
def plan_purge(view: Deployed, service: TheService) -> PurgePlan:
    """What a delete with `purge` would remove. It changes nothing."""
    return plan_of(service, view)


@router.get("/{name}/status", response_model_exclude_none=True)
def get_status(view: Deployed) -> Status:
    return status_of(view)


@router.post("/{name}/start", response_model_exclude_none=True)
def start_pipeline(name: str, _: Annotated[Closed, Query()], service: TheService) -> Pipeline:
    return _switch(service, name, active=True)


@router.post("/{name}/stop", response_model_exclude_none=True)
def stop_pipeline(name: str, _: Annotated[Closed, Query()], service: TheService) -> Pipeline:
    return _switch(service, name, active=False)


@router.post("/{name}/reset", response_model_exclude_none=True)
def reset_pipeline(
    name: str, query: Annotated[Scope, Query()], service: TheService, body: TableScope | None = None
) -> Pipeline:
    """Copies the tables of the pipeline or of one source again, or only `tables`."""
    body = body or TableScope()
    source = body.source if query.source is None else query.source
    service.reset(name, source, body.tables or (), query.force or body.force)
    return pipeline_of(service.view(name))


def _switch(service: Service, name: str, active: bool | None) -> Pipeline:
    service.set_active(name, service.view(name).active if active is None else active)
    return pipeline_of(service.view(name))


def _options(checks: Checks, otherwise: DeployOptions) -> DeployOptions:
    """A switch of a source or of the processor is no new deploy, so it keeps the last one's options."""
    return DeployOptions(
        otherwise.recopies if checks.recopy is None else checks.recopy,
        otherwise.keeps_old_keys if checks.keep_old_keys is None else checks.keep_old_keys,
    )


def _bounded(document: Document) -> Document:
    """Refuses a document that is too large or deep to walk."""
    Draft.from_document(document)
    return document


def _merged(stored: Document, patch: Document) -> Document:
    """A new source is taken as written: without its null `tables` it would capture all."""
    merged: Document = merge_patch(stored, patch)
    if isinstance(sources := patch.get("sources"), dict):
        known = source_names(stored)
        merged["sources"] |= {
            name: new for name, new in sources.items() if name not in known and new is not None
        }
    return merged


def _only_stops_sources(patch: Document) -> bool:
    sources = patch.get("sources", {})
    if patch.keys() - {"sources"} or not isinstance(sources, dict):
        return False
    return all(change == {"active": False} for change in sources.values())


def _only_switches(stored: Document, new: Document) -> bool:
    """Whether a change at most switches sources on or off, or goes to another type of processor.

    Such a change is not refused for the pipeline's mistakes, or a migration could not be undone.
    So it may add no reference, which could put a secret where it is shown.
    """

    def without(settings: Any, name: str) -> Any:
        return settings | {name: None} if isinstance(settings, dict) else settings

    def rest(document: Document) -> Document:
        sources = {name: without(document["sources"][name], "active") for name in source_names(document)}
        return without_file_names(document) | {"sources": sources}

    def processor_type(document: Document) -> str:
        settings = document.get("processors")
        return str(settings.get("type")).lower() if isinstance(settings, dict) else "none"

    if not {*references_in(new)} <= {*references_in(stored)}:
        return False
    if processor_type(stored) != processor_type(new):
        stored, new = without(stored, "processors"), without(new, "processors")
    return rest(stored) == rest(new)


def _deploy(
    service: Service,
    name: str,
    document: Document,
    active: bool | None,
    options: DeployOptions,
    checks: Checks | None,
    deployed: bool = False,
) -> Changed:
    """Validates and stores a document. With `active` None, the pipeline stays started or stopped."""
    secrets: Accepted = {}
    copies, old = None, view_if_any(service, name)
    options = replace(options, kept=old.options.kept if old else {})
    if checks:
        deployed = deployed and not checks.dry_run
        secrets = service.rotation.accepted_with(name, document, deployed) if checks.validate_tables else {}
        overrides = service.rotation.variables(name, document, secrets)
        pipeline = service.resolve(name, document, deployed, overrides)
        verdict = _check_servers(service, name, pipeline, checks)
        if old:
            kept = kept_after(service.client, old, pipeline, options.keeps_old_keys)
            options = replace(options, kept=kept)
        if checks.list_copies:
            copies = copies_after(service, old, pipeline, options, verdict.tables) if old else []
    else:
        service.resolve(name, document, deployed)
    active = service.view(name).active if active is None else active
    if checks and checks.dry_run:
        return Changed(name=name, active=active, config=masked(document), copies=copies)
    service.put(name, document, active, deployed, options)
    service.rotation.apply(name, secrets)
    return Changed(**dict(pipeline_of(service.view(name))), copies=copies)


def _check_servers(service: Service, name: str, pipeline: model.Pipeline, checks: Checks) -> Verdict:
    verdict = Verdict([], [], [], {})
    troubles = server_checks.database_troubles(service.client)
    if checks.validate_tables:
        troubles += server_checks.target_troubles(Deployment(name, Keys(name), service.database, pipeline))
    errors = [Error.of("validation_error", each) for each in troubles]
    if checks.validate_tables or checks.validate_cdc:
        code = "cdc_validation_error" if checks.validate_cdc else "validation_error"
        verdict = check(name, pipeline)
        errors += [Error.of(code, each) for each in verdict.troubles]
        errors += map(of_problem, () if pipeline.deployed else verdict.mistakes)
    if errors:
        raise FailedValidation(errors)
    return verdict
