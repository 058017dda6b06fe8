"""What a child process tells its supervisor about itself."""

from typing import Literal

from msgspec import Struct, field

Phase = Literal["starting", "standby", "running"]


class Trouble(Struct, frozen=True):
    message: str
    remedy: str | None = None


class Collecting(Struct):
    sync_mode: Literal["unknown", "snapshot", "streaming"] = "unknown"
    connected: bool = False
    caught_up: bool = False  # all that was committed before the start is in the streams
    paused: bool = False  # by backpressure
    snapshot: dict[str, tuple[int, int]] = field(default_factory=dict)  # rows done and expected, by table
    events: dict[str, int] = field(default_factory=dict)  # since the start, by opcode
    last_event_ms: int | None = None
    behind_source_ms: int | None = None  # from the latest commit to our reading it
    slot_lag_bytes: int | None = None


class Report(Struct):
    phase: Phase = "starting"
    troubles: list[Trouble] = field(default_factory=list)  # going on now, and being retried
    failure: Trouble | None = None  # why the process is ending
    collecting: Collecting | None = None
