"""Words what a purge would remove, for the confirmation."""

from rdi.client.output import counted
from rdi.client.replies import Json

_UNITS = {"keys": "keys", "members": "members", "children": "nested children"}
_WHAT_STAYS = (
    "What other programs or pipelines have written stays. So do streams, keys with random names and keys "
    "kept by --keep-old-keys, which are in no record."
)


def announcement(pipeline: str, plan: Json) -> str:
    lines = [f"A purge removes what the pipeline {pipeline} has written:"]
    lines += [f"  {name}: {_amount(owned)}" for name, owned in plan["targets"].items()] or ["  nothing"]
    lines.append(_WHAT_STAYS)
    if plan["unrecorded"]:
        lines.append(f"Keys that release 0.1.0 wrote may stay too, for: {', '.join(plan['unrecorded'])}.")
    if plan["gives_up"]:
        lines.append("The earlier delete is stuck. This one gives up on each server that fails.")
    return "\n".join(lines)


def _amount(owned: Json) -> str:
    if "error" in owned:
        return f"an unknown number of keys ({owned['error']})"
    counts = {name: owned[name] for name in _UNITS if owned[name] or name == "keys"}
    parts = [counted(count, _UNITS[name]) for name, count in counts.items()]
    lost = f"; of these {owned['archived']:,} in archives, which the source cannot give again"
    return ", ".join(parts) + lost * bool(owned["archived"])
