"""Which plans go into a bundle: the database's winners on their adapters, and the families' own rule on all others."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from webgpu_compile.runtime.errors import ModelError

from ..ir import expr
from ..ir.expr import Term
from ..ir.program import Program
from ..kernels import registry
from ..kernels.family import Plan, Variant, Workload
from ..kernels.registry import Candidate
from ..target import Target
from .choices import candidate_of, choice_of, usable_records
from .database import Choice, Record, rank, read_database, warn_of_skipped
from .size_classes import dynamic_elements, other_sizes
from .tasks import Task, find_tasks

WORTHWHILE_GAIN = 1.2  # each further variant costs a download and a compilation at load
TUNED_REACH = 2.0  # a measurement outweighs the rule at sizes within this factor


@dataclass(frozen=True, eq=False)
class _SizeClass:
    work: Workload
    candidates: tuple[Candidate, ...]  # the best that each set of features allows, the portable one last
    measured: frozenset[Choice] = frozenset()

    @property
    def elements(self) -> int:
        return max(1, self.work.size(dynamic_elements(self.work.kernel)))

    @property
    def choices(self) -> list[Choice]:
        return [choice_of(candidate) for candidate in self.candidates]


def select_variants(program: Program, target: Target, database: Path | None = None) -> list[tuple[Variant, ...]]:
    """For each kernel, its variants in the order in which the host program considers them."""
    tasks = find_tasks(program, target)
    records: dict[str, list[Record]] = defaultdict(list)
    for record in read_database(database) if database else []:
        records[record.workload].append(record)
    skipped: Counter[str] = Counter()
    selected = []
    for index, kernel in enumerate(program.kernels):
        task = tasks.get(index) or Task(Workload(kernel, target), {})
        own = usable_records(task, records[task.key], skipped) if records else []
        selected.append(_with_enduring(task.work, variants_for(task.work, own)))
    if database:
        warn_of_skipped(database, skipped)
    return selected


def _with_enduring(work: Workload, variants: tuple[Variant, ...]) -> tuple[Variant, ...]:
    """Put a variant first for the sizes at which one of these would run long, as a software driver cannot."""
    enduring = registry.enduring(work)
    if enduring is None:
        return variants
    own = [(Candidate(registry.families()[each.family], each.knobs), each.when) for each in variants]
    longest = enduring.family.stride(work, enduring.knobs) or 0
    when = expr.any_of(
        when & each.runs_long(work) for each, when in own if (each.family.stride(work, each.knobs) or 0) < longest
    )
    if when is False:
        return variants
    first = Variant(enduring.family.name, enduring.knobs, enduring.plan(work), when)
    return (first,) if when is True else (first, *variants)


def variants_for(typical: Workload, records: Sequence[Record] = ()) -> tuple[Variant, ...]:
    plans: dict[tuple[Choice, str], Plan] = {}

    def variants(classes: list[_SizeClass], adapter: str | None) -> list[Variant]:
        result = []
        for size_class, when in _conditions(classes):
            for candidate in size_class.candidates:
                choice, work = choice_of(candidate), size_class.work
                key = choice, repr(work.sizes)
                plans[key] = plans.get(key) or candidate.plan(work)
                tuned = choice in size_class.measured
                result.append(
                    Variant(candidate.family.name, candidate.knobs, plans[key], when, adapter=adapter, tuned=tuned)
                )
        return result

    by_rule = _classes_by_rule(typical)
    by_adapter = {
        adapter: variants(_classes_by_measurement(typical, by_rule, own), adapter)
        for adapter, own in _by_adapter(records).items()
    }
    general = variants(by_rule, None)
    if all(_untagged(each) == general for each in by_adapter.values()):  # measurement has only borne out the rule
        return tuple(dataclasses.replace(each, adapter=None) for each in next(iter(by_adapter.values()), general))
    return (*(variant for each in by_adapter.values() for variant in each), *general)


def _untagged(variants: list[Variant]) -> list[Variant]:
    return [dataclasses.replace(each, adapter=None, tuned=False) for each in variants]


def _by_adapter(records: Iterable[Record]) -> dict[str, list[Record]]:
    """A vendor's best-measured device stands for all its others, whose names differ between browsers and wgpu."""
    by_device: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        by_device[record.device].append(record)
    by_model: dict[str, list[Record]] = {}
    by_vendor: dict[str, list[Record]] = {}
    for device in sorted(by_device, key=lambda device: (-len(rank(by_device[device])), device)):
        vendor = device.partition("/")[0] or device
        if vendor in by_vendor:
            by_model[device] = by_device[device]
        else:
            by_vendor[vendor] = by_device[device]
    return by_model | by_vendor


def _classes_by_rule(typical: Workload) -> list[_SizeClass]:
    ranking = registry.candidates(typical)
    if all(candidate.features for candidate in ranking):
        reasons = "; ".join(
            filter(None, (each.declines(typical) for each in registry.families_for(typical.kernel.kind)))
        )
        raise ModelError(f"no kernel family can run this {typical.kernel.kind} within the target's limits: {reasons}")
    classes = [_SizeClass(typical, _best_by_features(ranking))]
    others = other_sizes(typical) if len(ranking) > 1 else []
    for work in sorted(others, key=lambda work: _distance(_SizeClass(work, ()), classes[0])):
        own = _SizeClass(work, _best_by_features(registry.candidates(work)))
        nearest = min(classes, key=lambda other: _distance(own, other))
        if own.elements == nearest.elements or not own.candidates or own.candidates[-1].features:
            continue
        held, best = nearest.candidates[0], own.candidates[0]
        serves = all(registry.refusal(work, each.family, each.knobs) is None for each in nearest.candidates)
        if serves and held.family.cost(work, held.knobs) <= WORTHWHILE_GAIN * best.family.cost(work, best.knobs):
            own = dataclasses.replace(own, candidates=nearest.candidates)
        classes.append(own)
    return classes


def _classes_by_measurement(typical: Workload, by_rule: list[_SizeClass], records: list[Record]) -> list[_SizeClass]:
    by_size: dict[tuple[tuple[str, int], ...], list[Record]] = defaultdict(list)
    for record in records:
        by_size[tuple(sorted(record.at.items()))].append(record)
    measured: dict[int, _SizeClass] = {}
    for sizes in sorted(by_size, key=lambda sizes: (dict(sizes) != typical.sizes, sizes)):
        work = dataclasses.replace(typical, sizes=dict(sizes))
        choices = [choice for choice, _ in rank(by_size[sizes])]
        unsound = {record.choice for record in by_size[sizes]}.difference(choices)
        ranking = [candidate_of(choice) for choice in choices]
        if all(candidate.features for candidate in ranking):
            ranking += [each for each in registry.candidates(work) if choice_of(each) not in unsound]
        size_class = _SizeClass(work, _best_by_features(ranking), frozenset(choices))
        if size_class.candidates and not size_class.candidates[-1].features:
            measured.setdefault(size_class.elements, size_class)
    unmeasured = [each for each in by_rule if all(_distance(each, other) > TUNED_REACH for other in measured.values())]
    return [*measured.values(), *unmeasured]


def _best_by_features(ranking: Iterable[Candidate]) -> tuple[Candidate, ...]:
    """Those that some device would pick: each needs fewer features than the faster ones, or others."""
    kept: list[Candidate] = []
    for candidate in ranking:
        if not any(set(faster.features) <= set(candidate.features) for faster in kept):
            kept.append(candidate)
        if not candidate.features:
            break
    return tuple(kept)


def _distance(first: _SizeClass, second: _SizeClass) -> float:
    return max(first.elements / second.elements, second.elements / first.elements)


def _conditions(classes: list[_SizeClass]) -> list[tuple[_SizeClass, Term]]:
    """From small to large, each up to halfway to the next on a scale of ratios. Equal neighbours are joined."""
    ordered = sorted(classes, key=lambda each: each.elements)
    result: list[tuple[_SizeClass, Term]] = []
    for own, larger in zip(ordered, [*ordered[1:], None], strict=True):
        when = larger is None or dynamic_elements(own.work.kernel) <= math.isqrt(own.elements * larger.elements)
        if result and result[-1][0].choices == own.choices:
            own = min(result.pop()[0], own, key=classes.index)  # planned where it was chosen, which comes first
        result.append((own, when))
    return result
