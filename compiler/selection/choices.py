"""Between the database's records and today's kernel families."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable

from ..kernels import registry
from ..kernels.registry import Candidate
from .database import Choice, Record
from .tasks import Task


def choice_of(candidate: Candidate) -> Choice:
    return candidate.family.name, tuple(sorted(candidate.knobs.items()))


def candidate_of(choice: Choice) -> Candidate:
    family, knobs = registry.families()[choice[0]], dict(choice[1])
    return Candidate(family, {name: knobs[name] for name in family.knobs})


def usable_records(task: Task, records: Iterable[Record], skipped: Counter[str]) -> list[Record]:
    """Those of the task's records that still mean something. `skipped` counts the others by reason."""
    usable = []
    for record in records:
        if reason := _misfit(task, record):
            skipped[reason] += 1
        else:
            usable.append(record)
    return usable


def _misfit(task: Task, record: Record) -> str | None:
    family = registry.families().get(record.family)
    is_current = (
        family is not None and task.work.kernel.kind in family.kinds and family.version == record.family_version
    )
    if family is None or not is_current or record.at.keys() != task.work.sizes.keys():
        return "they were measured on other versions of the kernels; run `tune` again"
    work = dataclasses.replace(task.work, sizes=record.at)
    if reason := family.declines(work):
        return f"{family.name} does not apply, as {reason}"
    if registry.refusal(work, family, record.knobs):
        return "their knobs do not fit this target, or the kernels as they are now"
    return None
