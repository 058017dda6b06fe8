"""What a comparison must know of a target besides its keys: whether it evicts, and who else writes there."""

from dataclasses import dataclass, field
from typing import Self

from rdi.store.target.record.records import fits, is_live, may_share_keys
from rdi.store.target.record_index import listings
from rdi.store.target.router import TargetRouter
from rdi.transform.claims import Placement
from rdi.transform.expressions.base import Path


@dataclass
class Surroundings:
    _evicts_any_key: bool
    _expiring: set[Placement] = field(default_factory=set)
    _merged: dict[str, tuple[Path, ...]] = field(default_factory=dict)  # fields, by the tag of their output

    @classmethod
    async def read(cls, router: TargetRouter) -> Self:
        found = cls((await router.evicting_policy() or "").startswith("allkeys-"))
        for listing in (await listings(router.ask)).values():
            for placement in (
                each.placement for each in listing.descriptions if is_live(each, listing.subject)
            ):
                found._expiring |= {placement} if placement.expires else set()
                if placement.tag and placement.merges and not placement.is_irregular:
                    found._merged[placement.tag] = listing.fields[placement.tag]
        return found

    def excuse(self, placement: Placement, key: str, persists: bool) -> str:
        """Why the key, or a part of it, may be absent."""
        sharers = (each for each in self._expiring if each.redis_type == placement.redis_type)
        is_shared = placement.meets_others or placement.kind == "child" or placement.children
        may_expire = placement.expires or (
            is_shared and any(may_share_keys(each, placement) and fits(key, each.glob) for each in sharers)
        )
        if may_expire and not persists:
            return "absent, and may have expired"
        return "absent, and may have been evicted" if self._evicts_any_key else ""

    def fields_of(self, tags: frozenset[str]) -> set[Path] | None:
        """The fields that these outputs write. None if one may write all."""
        if not tags <= self._merged.keys():
            return None
        return {path for tag in tags for path in self._merged[tag]}
