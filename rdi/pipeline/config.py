"""config.yaml: sources, targets and the processor's settings."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from rdi.durations import seconds_of
from rdi.pipeline.secrets.marking import reveal
from rdi.pipeline.sources import DisplayName, Logging, Login, Port, Source
from rdi.pipeline.validation.base import Model, Name, Natural, Positive, Secret, Text, mistake
from rdi.pipeline.validation.free_form import Settings, checked_by, flink_value

DefaultDataType = Literal["hash", "json"]
UpdateStrategy = Literal["replace", "merge"]
Interval = Annotated[Positive, Field(le=999_999)]

_ALL_STREAMS = "data:*"
_LONGEST_INTERVAL = 366 * 86400
_CLIENT_TUNING = ("connection.timeout.ms", "socket.timeout.ms", "retry.backoff.multiplier")
_RETRIES = ("retry.max.attempts", "retry.initial.delay.ms", "retry.max.delay.ms")
_WRITER_TUNING = (*_CLIENT_TUNING, "flush.interval.ms", "wait.retry.delay.ms")
_WAITS = ("wait.enabled", "wait.write.timeout.ms", "wait.retry.enabled")


class RedisConnection(Login):
    type: Literal["redis"] = "redis"
    host: Name
    port: Port
    db: Natural = 0
    tls: bool = False
    cacert: Text | None = None
    cert: Text | None = None
    key: Text | None = None
    key_password: Secret | None = None

    @classmethod
    def normalise(cls, data: dict[str, Any], from_user: bool) -> dict[str, Any]:
        # A reference to an empty secret means "none".
        optional = ("user", "password", "cacert", "cert", "key", "key_password")
        given = super().normalise(data, from_user)
        data = {key: value for key, value in given.items() if reveal(value) != "" or key not in optional}
        return {**data, "tls": True} if data.get("cacert") or data.get("cert") else data

    @model_validator(mode="after")
    def _key_has_certificate(self) -> Self:
        if self.key and not self.cert:
            raise mistake("has a `key` but no `cert`", "add `cert`, the client certificate of that key")
        return self


class Target(Model):
    connection: RedisConnection
    name: DisplayName | None = None


class _FlinkSettings(Model):
    """A section of `processors.advanced`. Each field overrides the setting of its name in `processors`."""

    tolerates_unknown_keys = True


class FlinkSource(_FlinkSettings):
    without_effect = (*_CLIENT_TUNING, *_RETRIES)

    stream_name_pattern: Text = Field(default=_ALL_STREAMS, alias="stream.name.pattern")
    read_batch_size: Positive | None = Field(default=None, alias="batch.size")
    read_batch_timeout_ms: Positive | None = Field(default=None, alias="batch.timeout.ms")
    discovery_interval_ms: Natural | None = Field(default=None, alias="discovery.interval.ms")


class FlinkTarget(_FlinkSettings):
    without_effect = _WRITER_TUNING

    write_batch_size: Positive | None = Field(default=None, alias="batch.size")
    retry_max_attempts: Positive | None = Field(default=None, alias="retry.max.attempts")
    retry_initial_delay_ms: Positive | None = Field(default=None, alias="retry.initial.delay.ms")
    retry_max_delay_ms: Positive | None = Field(default=None, alias="retry.max.delay.ms")
    wait_enabled: bool | None = Field(default=None, alias="wait.enabled")
    wait_timeout: Positive | None = Field(default=None, alias="wait.write.timeout.ms")
    retry_on_replica_failure: bool | None = Field(default=None, alias="wait.retry.enabled")


class FlinkDlq(_FlinkSettings):
    without_effect = (*_WRITER_TUNING, *_RETRIES, *_WAITS, "batch.size")

    dlq_max_messages: Positive | None = Field(default=None, alias="max.len")


class FlinkProcessor(_FlinkSettings):
    target_data_type: DefaultDataType | None = Field(default=None, alias="default.data.type")
    json_update_strategy: UpdateStrategy | None = Field(default=None, alias="default.json.update.strategy")
    dlq_enabled: bool | None = Field(default=None, alias="dlq.enabled")


class TaskManager(Model):
    replicas: Positive | None = None


class FlinkResources(Model):
    task_manager: TaskManager = Field(default=TaskManager(), alias="taskManager")


class ProcessorsAdvanced(Model):
    source: FlinkSource = FlinkSource()
    target: FlinkTarget = FlinkTarget()
    dlq: FlinkDlq = FlinkDlq()
    processor: FlinkProcessor = FlinkProcessor()
    flink: Annotated[Settings, checked_by(flink_value)] = Field(default_factory=dict)
    resources: FlinkResources = FlinkResources()


CLASSIC_ONLY = (
    "use_native_json_merge",
    "dedup",
    "dedup_max_size",
    "enable_async_processing",
    "batch_queue_size",
    "ack_queue_size",
    "initial_sync_processes",
    "idle_sleep_time_ms",
    "idle_streams_check_interval_ms",
    "busy_streams_check_interval_ms",
)


class Processors(Model):
    retired = frozenset(
        {"duration", "dedup_strategy", "on_failed_retry_interval", "debezium_lob_encoded_placeholder"}
    )

    type: Literal["classic", "flink"] = "classic"
    read_batch_size: Positive = 2000
    read_batch_timeout_ms: Positive = 100
    write_batch_size: Positive = 200
    target_data_type: DefaultDataType = "hash"
    json_update_strategy: UpdateStrategy = "replace"
    error_handling: Literal["dlq", "ignore"] = "dlq"
    dlq_max_messages: Positive = 1000
    dlq_max_bytes: Positive = 16 * 2**20
    retry_max_attempts: Positive = 5
    retry_initial_delay_ms: Interval = 1000
    retry_max_delay_ms: Interval = 10000
    wait_enabled: bool = False
    wait_timeout: Positive = 1000
    retry_on_replica_failure: bool = True

    use_native_json_merge: bool = True
    dedup: bool = False
    dedup_max_size: Positive = 1024
    enable_async_processing: bool = True
    batch_queue_size: Positive = 3
    ack_queue_size: Positive = 10
    initial_sync_processes: Annotated[Positive, Field(le=32)] = 4
    idle_sleep_time_ms: Interval = 200
    idle_streams_check_interval_ms: Interval = 1000
    busy_streams_check_interval_ms: Interval = 5000

    logging: Logging = Logging()
    advanced: ProcessorsAdvanced = Field(default=ProcessorsAdvanced(), repr=False)

    @field_validator("advanced")
    @classmethod
    def _reads_all_streams(cls, advanced: ProcessorsAdvanced, info: ValidationInfo) -> ProcessorsAdvanced:
        """Refuses a stream pattern. Ignoring it, as we do tuning settings, could write the wrong keys."""
        if info.data.get("type") != "flink":
            return advanced
        if advanced.source.stream_name_pattern != _ALL_STREAMS:
            raise mistake(
                f"sets `source.stream.name.pattern`, of which only `{_ALL_STREAMS}` is supported",
                "remove it; a pipeline reads all of its own streams, so choose tables in the source",
            )
        return advanced

    def effective(self) -> "Processors":
        """The settings that the chosen processor runs with."""
        if self.type == "classic":
            return self
        fields, advanced = Processors.model_fields, self.advanced
        update = {name: fields[name].default for name in CLASSIC_ONLY}
        for section in (advanced.source, advanced.target, advanced.dlq, advanced.processor):
            for name in type(section).model_fields.keys() & fields.keys():
                if (value := getattr(section, name)) is not None:
                    update[name] = value
        interval = advanced.source.discovery_interval_ms
        for name in ("idle_streams_check_interval_ms", "busy_streams_check_interval_ms"):
            update[name] = 1000 if interval is None else max(interval, 1)
        if advanced.processor.dlq_enabled is not None:
            update["error_handling"] = "dlq" if advanced.processor.dlq_enabled else "ignore"
        return self.model_copy(update=update)


class ProviderParameters(Model):
    model_config = ConfigDict(extra="allow")

    objects: list[dict[str, Any]]


class SecretProvider(Model):
    type: Literal["aws", "vault"]
    parameters: ProviderParameters = Field(repr=False)


def _unique(tags: list[str]) -> list[str]:
    if len(set(tags)) < len(tags):
        raise mistake("holds a tag twice", "remove the repeat")
    return tags


Tag = Annotated[Text, Field(pattern=r"^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$")]


class Metadata(Model):
    name: DisplayName | None = None
    description: Annotated[Text, Field(max_length=500)] | None = None
    revision: Natural | None = None
    tags: Annotated[list[Tag], AfterValidator(_unique)] = Field(default_factory=list)


def _is_interval(text: str) -> str:
    if not 1 <= (seconds_of(text) or 0) <= _LONGEST_INTERVAL:
        raise mistake("must be a duration from 1s to 366d", "write it with its unit, as in 30m, 6h or 1d")
    return text


class Schedule(Model):
    """When a pipeline verifies its targets by itself."""

    every: Annotated[Text, AfterValidator(_is_interval)]
    repair: bool = False
    rate: Positive | None = None  # in rows a second

    @property
    def seconds(self) -> float:
        return seconds_of(self.every) or 0


class Config(Model):
    sources: dict[str, Source] = Field(default_factory=dict)
    targets: dict[str, Target] = Field(default_factory=dict)
    processors: Processors = Processors()
    secret_providers: dict[str, SecretProvider] = Field(default_factory=dict, alias="secret-providers")
    metadata: Metadata = Metadata()
    verify: Schedule | None = None

    @property
    def collected(self) -> dict[str, Source]:
        """The sources that have a collector of ours."""
        return {name: source for name, source in self.sources.items() if source.type != "external"}
