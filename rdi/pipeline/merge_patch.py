"""RFC 7396, which both the API's PATCH and JSON.MERGE follow."""

from typing import Any


def merge_patch(stored: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    result = dict(stored) if isinstance(stored, dict) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = merge_patch(result.get(name), value)
    return result
