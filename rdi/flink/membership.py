"""A cluster's credentials and address. Those of one that other machines join last from start to start."""

import logging
import socket
from pathlib import Path

import msgspec

from rdi.errors import ConfigurationError
from rdi.flink.credentials import Membership
from rdi.flink.settings import ADDRESS, RPC_PORT, ClusterSettings
from rdi.state import StateFolder

log = logging.getLogger(__name__)


def of(pipeline: str, settings: ClusterSettings, state_dir: Path) -> Membership:
    if not settings.is_shared:
        return _with_options(Membership.new(with_certificate=False), settings)
    state, name = StateFolder(state_dir), f"flink/{pipeline}.json"
    state.folder("flink")
    stored = read(state.path / name) if state.read(name) else Membership.new(with_certificate=True)
    membership = _with_options(stored, settings)
    state.write(name, msgspec.json.encode(membership).decode())
    log.info("other machines can join with `redis-di join-flink` and a copy of %s", state.path / name)
    return membership


def read(file: Path) -> Membership:
    try:
        membership = msgspec.json.decode(file.read_bytes(), type=Membership)
    except (OSError, msgspec.DecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not a cluster's file"
        raise ConfigurationError(
            f"cannot read {file}: {cause}", "copy flink/<pipeline>.json from the state folder"
        ) from None
    if membership.format != 1:
        raise ConfigurationError(f"{file} has format {membership.format}", "upgrade OpenRDI")
    return membership


def _with_options(membership: Membership, settings: ClusterSettings) -> Membership:
    port = membership.options.get(RPC_PORT) or str(free_port(settings.options[ADDRESS]))
    return msgspec.structs.replace(membership, options={RPC_PORT: port} | settings.options)


def free_port(host: str) -> int:
    try:
        with socket.create_server((host, 0)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise ConfigurationError(f"cannot listen on {host}: {error.strerror}", f"correct {ADDRESS}") from None
