"""The bridge to Debezium, as `kinds.Kind` describes a collector."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from rdi.collector.browsing import Browser
from rdi.collector.cycles import repeat
from rdi.collector.debezium import jvm, postgres
from rdi.collector.debezium.connector import advanced
from rdi.collector.debezium.failures import PositionLost
from rdi.collector.debezium.relay import Relay
from rdi.collector.debezium.upstream import Upstream, connector_for
from rdi.collector.feed import Feed
from rdi.collector.postgres import collector as native
from rdi.collector.postgres.settings import Settings
from rdi.collector.table_checks import Finding, KeyedTable
from rdi.errors import RdiError
from rdi.pipeline.model import Pipeline
from rdi.pipeline.sources import Source
from rdi.store.stages import Deployment

log = logging.getLogger(__name__)


def _is(kind: str, source: Source) -> bool:
    return source.connection is not None and source.connection.type == kind


def check_settings(pipeline_name: str, source_name: str, source: Source) -> None:
    jvm.require(source_name)
    if _is("postgresql", source):
        postgres.connector_for(
            source, Settings.of(pipeline_name, source_name, postgres.as_native(source)), []
        )
    else:
        connector_for(source_name, source)


def survey(
    pipeline_name: str, pipeline: Pipeline, source_name: str
) -> tuple[list[KeyedTable], list[Finding]]:
    """Only Debezium can reach SQL Server and Oracle, so their troubles show once it starts."""
    source = pipeline.config.sources[source_name]
    if _is("mongodb", source):
        from rdi.collector.debezium import mongodb_checks  # its driver comes with the extra

        return mongodb_checks.survey(pipeline, source_name)
    if not _is("postgresql", source):
        return [], []
    sources = pipeline.config.sources | {source_name: postgres.as_native(source)}
    config = pipeline.config.model_copy(update={"sources": sources})
    return native.survey(pipeline_name, pipeline.model_copy(update={"config": config}), source_name)


def browse(source_name: str, source: Source) -> AbstractContextManager[Browser]:
    if not _is("postgresql", source):
        raise RdiError(
            f"source {source_name} is read by Debezium, and only native sources can be browsed",
            "look its tables up with the database's own client",
        )
    return native.browse(source_name, postgres.as_native(source))


def forget(pipeline_name: str, source_name: str, source: Source, state: Mapping[str, str]) -> None:
    if _is("postgresql", source):
        native.forget(pipeline_name, source_name, postgres.as_native(source), state)


def collect(deployment: Deployment, source_name: str, feed: Feed) -> None:
    pipeline = deployment.pipeline
    source = pipeline.config.sources[source_name]
    mode = advanced(source).get("snapshot.mode", "").lower()

    @contextmanager
    def open_cycle() -> Iterator[Relay]:
        if _is("postgresql", source):
            with postgres.connected(deployment.name, pipeline, source_name, feed) as upstream:
                yield Relay(upstream, feed)
        else:
            plain = Upstream.of(source_name, source)
            if _is("mongodb", source):
                from rdi.collector.debezium import mongodb_checks

                plain.check = partial(mongodb_checks.refuse_unfit, pipeline, source_name)
                plain.check()  # Debezium would retry some of these for ever
            feed.notices = []
            yield Relay(plain, feed)

    snapshot_again = mode == "always"
    while True:
        try:
            repeat(open_cycle, pipeline, feed, snapshot_again)
        except PositionLost as error:
            if mode != "when_needed":
                raise
            log.warning("%s; taking a new snapshot", error.message)
            snapshot_again = True
