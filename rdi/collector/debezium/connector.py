"""A connector's properties: safe defaults, the source's settings, `advanced.source`, then what we need."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from urllib.parse import unquote

from rdi.collector.debezium import tls
from rdi.collector.debezium.tls import Tls
from rdi.errors import ConfigurationError
from rdi.pipeline.base import as_text
from rdi.pipeline.sources import Source
from rdi.transform.gaps import PLACEHOLDER

Properties = dict[str, str]
Dialect = Callable[[Source, Tls], Properties]  # what one kind of database makes of a source's settings

_DEFAULTS = {
    "decimal.handling.mode": "string",
    "skipped.operations": "none",  # else truncates are skipped
    "key.converter.schemas.enable": "true",
    "value.converter.schemas.enable": "true",
    "key.converter.replace.null.with.default": "false",
    "value.converter.replace.null.with.default": "false",
    "heartbeat.interval.ms": "500",
    "poll.interval.ms": "100",
    "max.queue.size.in.bytes": str(32 * 2**20),
    "internal.task.management.timeout.ms": "180000",  # a start may wait for open transactions
    "extended.headers.enabled": "false",
    "schema.history.internal.store.only.captured.tables.ddl": "true",
}
# No event depends on these, so a value meant for RDI's Debezium Server gives way.
_OURS = {
    "tasks.max": "1",
    "offset.storage": "org.apache.kafka.connect.storage.FileOffsetBackingStore",
    "offset.flush.interval.ms": "0",
    "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
    "errors.max.retries": "0",  # we retry, and show it in the status
    "retriable.restart.connector.wait.ms": "100",
    "tombstones.on.delete": "false",
    "include.schema.changes": "false",
    "provide.transaction.metadata": "false",
    "notification.enabled.channels": "log",
}
# Another value would lose changes, or make them unreadable. None: it must not be set at all.
_FIXED = {
    "unavailable.value.placeholder": PLACEHOLDER,
    "plugin.name": "pgoutput",
    "publish.via.partition.root": "true",
    "slot.drop.on.stop": "false",
    "lsn.flush.mode": "connector",
    "flush.lsn.source": "true",
    "offset.mismatch.strategy": "no_validation",
    "*log.position.check.enable": "true",
    "connector.class": None,
    "transforms*": None,
    "predicates*": None,
    "*converter": None,
    "sourceinfo.struct.maker": None,
}
# Debezium takes a snapshot exactly when we give it no position, so we decide when to take another.
_SNAPSHOT_MODES = {
    "initial": "initial",
    "always": "initial",
    "when_needed": "initial",
    "initial_only": "initial_only",
    "no_data": "no_data",
    "never": "no_data",
    "schema_only": "no_data",
}
_SELECTS = ("*.include.list", "*.exclude.list", "message.key.columns", "snapshot.select.statement.overrides")
_IS_SECRET = re.compile(r"password|secret|token|credential|jaas", re.IGNORECASE).search
_SECRETS_IN_URLS = re.compile(
    r"://[^:/]*:(.+)@|jdbc:oracle:\w+:[^/@]+/(.+)@|(?:password|token|secret)[=:]([^&;,\s]+)", re.IGNORECASE
)


@dataclass(frozen=True)
class Connector:
    source: str
    snapshot_mode: str
    log_level: str
    properties: Properties = field(repr=False)
    files: dict[str, bytes] = field(repr=False)
    java_options: list[str] = field(repr=False)
    secrets: list[str] = field(repr=False)

    @classmethod
    def of(cls, name: str, source: Source, dialect: Dialect) -> "Connector":
        given = advanced(source)
        stores = Tls(name, given)
        try:
            own = dialect(source, stores)
            java_options = _java_options(source)
        except ConfigurationError as error:
            raise ConfigurationError(f"config.yaml: sources.{name}.{error.message}", error.remedy) from None
        if problems := list(_problems(given, own)):
            where = f"config.yaml: sources.{name}.advanced.source"
            raise ConfigurationError("\n".join(f"{where}: {problem}" for problem in problems))
        passed = {key: value for key, value in given.items() if key not in tls.SETTINGS}
        if passed.get("heartbeat.interval.ms") == "0":  # RDI's default, but positions move by heartbeats
            del passed["heartbeat.interval.ms"]
        mode = given.get("snapshot.mode", "initial").lower()
        # RDI's settings name stores at paths that only its containers have.
        at_stores = {key: value for key, value in own.items() if value in (*stores.files, stores.password)}
        ours = (
            _OURS | at_stores | {"name": name, "topic.prefix": name, "snapshot.mode": _SNAPSHOT_MODES[mode]}
        )
        properties = _DEFAULTS | own | passed | ours
        secrets = _secrets([*properties.items(), *given.items(), *(("", each) for each in java_options)])
        return cls(name, mode, source.logging.level, properties, stores.files, java_options, secrets)

    def hide_secrets(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text


def advanced(source: Source) -> Properties:
    return {name: as_text(value) for name, value in source.advanced.source.items()}


def selects(name: str) -> bool:
    """Whether this property chooses tables, columns or keys."""
    return any(fnmatchcase(name, pattern) for pattern in _SELECTS)


def literal(*parts: str) -> str:
    """A pattern for just this dotted name. Codes also hide the commas, colons and semicolons of lists."""
    return r"\.".join(
        re.sub(r"[^\w\x80-\U0010ffff]", lambda m: rf"\x{ord(m[0]):02x}", each) for each in parts
    )


def _problems(given: Mapping[str, str], own: Properties) -> Iterator[str]:
    if given.get("snapshot.mode", "initial").lower() not in _SNAPSHOT_MODES:
        yield f"`snapshot.mode` must be one of {', '.join(_SNAPSHOT_MODES)}"
    for name, value in given.items():
        if selects(name) and name in own:
            yield f"`{name}` repeats what `databases`, `schemas` or `tables` say; keep one of them"
        for pattern, needed in _FIXED.items():
            allowed = needed or own.get(name)
            if fnmatchcase(name, pattern) and value.lower() != (allowed or "").lower():
                yield (
                    f"`{name}` " + (f"can only be {allowed}" if allowed else "cannot be set") + "; remove it"
                )


def _java_options(source: Source) -> list[str]:
    try:
        options = shlex.split(source.advanced.java_options or "")
    except ValueError as error:
        raise ConfigurationError(f"advanced.java_options: {error}") from None
    if not all(option.startswith("-") for option in options):
        raise ConfigurationError("advanced.java_options: each option must start with a dash")
    return options


def _secrets(settings: list[tuple[str, str]]) -> list[str]:
    """Longest first, as one may hold another."""
    found = {value for name, value in settings if _IS_SECRET(name)}
    found |= {part for _, value in settings for parts in _SECRETS_IN_URLS.findall(value) for part in parts}
    return sorted({*found, *map(unquote, found)} - {""}, key=len, reverse=True)
