"""A figure counts only if the run left the right target."""

import hashlib

from tests.support.contents import hashes, user_keys


def require_complete(target, expected_keys):
    if wrong := expected_keys.symmetric_difference(user_keys(target.client)):
        raise SystemExit(f"the target has {len(wrong):,} missing or extra keys, such as {min(wrong)}")


def fingerprints(target):
    """A digest of each hash, by key."""
    return {
        key: hashlib.sha256(repr(sorted(row.items())).encode()).digest() for key, row in hashes(target.client)
    }


def require_same(ours, theirs):
    if different := [key for key in ours if ours[key] != theirs.get(key)]:
        raise SystemExit(f"the contenders differ in {len(different):,} keys, such as {different[0]}")
