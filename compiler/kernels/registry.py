"""All kernel families, and their candidates for a workload."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from .family import Family, Knobs, Plan, Workload

_FAMILIES: dict[str, Family] = {}
FamilyT = TypeVar("FamilyT", bound=Family)


def registered(family: type[FamilyT]) -> type[FamilyT]:
    _FAMILIES[family.name] = family()
    return family


@functools.cache
def families() -> dict[str, Family]:
    for module in pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}."):
        importlib.import_module(module.name)
    return dict(sorted(_FAMILIES.items()))


def families_for(kind: str) -> list[Family]:
    return [family for family in families().values() if kind in family.kinds]


@dataclass(frozen=True)
class Candidate:
    family: Family
    knobs: Knobs

    @property
    def features(self) -> tuple[str, ...]:
        return self.family.features(self.knobs)

    def plan(self, work: Workload) -> Plan:
        return dataclasses.replace(self.family.plan(work, self.knobs), features=self.features)


def refusal(work: Workload, family: Family, knobs: Knobs) -> str | None:
    """Why stored knobs cannot serve this workload, if they cannot."""
    if knobs.keys() != family.knobs.keys() or any(value not in family.knobs[name] for name, value in knobs.items()):
        return f"{family.name} has no such knobs"
    return family.declines(work) or next(family.refusals(work, knobs), None)


def candidates(work: Workload) -> list[Candidate]:
    """Every setting that fits, the most promising first. The first with no features is the portable default."""
    found = [
        Candidate(family, knobs)
        for family in families_for(work.kernel.kind)
        if family.declines(work) is None
        for knobs in family.settings(work)
        if next(family.refusals(work, knobs), None) is None
    ]
    return sorted(found, key=lambda each: (each.family.is_plain, each.family.cost(work, each.knobs)))


def reference(work: Workload) -> Candidate:
    """The candidate that others are compared with: the plain one, or the default of a kind that has none."""
    portable = [each for each in candidates(work) if not each.features]
    return next((each for each in portable if each.family.is_plain), portable[0])
