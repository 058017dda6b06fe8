"""A figure counts only if the run left the right target."""

import hashlib

from tests.support.contents import user_keys

_KEYS_AT_ONCE = 2000


def require_complete(target, expected_keys):
    if wrong := expected_keys.symmetric_difference(user_keys(target.client)):
        raise SystemExit(f"the target has {len(wrong):,} missing or extra keys, such as {min(wrong)}")


def fingerprints(target):
    """A digest of each hash, by key."""
    keys = user_keys(target.client)
    digests = []
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        reads = target.client.pipeline(transaction=False)
        for key in keys[start : start + _KEYS_AT_ONCE]:
            reads.hgetall(key)
        digests += [hashlib.sha256(repr(sorted(row.items())).encode()).digest() for row in reads.execute()]
    return dict(zip(keys, digests, strict=True))


def require_same(ours, theirs):
    if different := [key for key in ours if ours[key] != theirs[key]]:
        raise SystemExit(f"the contenders differ in {len(different):,} keys, such as {different[0]}")
