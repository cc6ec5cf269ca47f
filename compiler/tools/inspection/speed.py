"""Why a function is slow: its kernels by their share of the time, and what would help most."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from webgpu_compile.runtime.bundle import Description, Function

from ...gpu_classes import Gpu
from ...ir.program import launches_in
from ...target import Target
from ..bench.profile import Profile
from ..bench.work import Call, follow_run
from ..tensors.sample_sizes import Guess, SizeFinder
from ..wording import byte_size, count, quantity
from .advice import Advice, Adviser, Source
from .costs import Cost, Device, Runner, estimated_costs, measured_costs
from .needs import families_by_audience
from .report import Cell, Entry, Ranking

_OPERATOR = re.compile(r"\((\w+)\)$")  # as a node's place ends
_BOUNDS = {
    "arithmetic": "its arithmetic takes longer than its memory traffic",
    "memory": "its memory traffic takes longer than its arithmetic",
    "dispatch": "neither arithmetic nor memory traffic takes as long as the dispatch",
    "latency": "neither arithmetic nor memory traffic explains its time",
}
_COLUMNS = ("launches", "arithmetic", "bytes", "ms", "share")


@dataclass(frozen=True)
class Subject:
    """The run that is described."""

    call: Call
    device: Device
    profile: Profile | None
    note: str  # where its times come from


@dataclass(frozen=True)
class Speed:
    ranking: Ranking
    headline: str
    kernels: set[int]
    data: dict[str, object]


def choose_subject(
    function: Function, guess: Guess, at: Mapping[str, int], gpu: Gpu, profile: Profile | None, objection: str
) -> Subject:
    """The profile's run, unless there is an `objection` to it or `at` asks for other sizes."""
    if profile and not objection:
        sizes = profile.call.sizes(function)
        if all(sizes.get(name, size) == size for name, size in at.items()):
            adapter = profile.adapter
            note = f"Measured by `bench --profile` on {adapter.name}{_place(sizes)}."
            note += " That is a software adapter, whose times say nothing of a GPU." * adapter.is_software
            return Subject(profile.call, Device.of_profile(profile), profile, note)
        objection = f"The profile is not used, as it was made{_place(sizes)}."
    values = {each.name: guess.values(each) for each in function.inputs if each.values}
    call = Call(
        {each.name: guess.shape(each) for each in function.inputs},
        {name: (each.ravel() + 0).tolist() for name, each in values.items() if each is not None},
    )
    note = f"Estimated for the {gpu.name} class of GPU{_place(call.sizes(function))}."
    return Subject(call, Device.of_class(gpu), None, f"{note} {objection or '`bench --profile` measures them.'}")


def _place(sizes: Mapping[str, int]) -> str:
    return " at " + ", ".join(f"{name}={size}" for name, size in sizes.items()) if sizes else ""


def describe_speed(
    description: Description,
    function: Function,
    host: SizeFinder,
    subject: Subject,
    source: Source | None,
    target: Target,
) -> Speed:
    runner, profile = Runner(description, function, host, subject.call), subject.profile
    works = follow_run(source.program, target, function.name, subject.call) if source else {}
    costs = measured_costs(description, profile, works) if profile else estimated_costs(runner, subject.device, works)
    adviser, total = Adviser(runner, subject.device, source), sum(cost.ms or 0 for cost in costs)
    nodes = _nodes(description, function, source)
    entries, rows, helped = [], [], defaultdict(list)
    for cost in costs:
        share = None if cost.ms is None else cost.ms / (total or 1)
        own = list(dict.fromkeys(node for launch in nodes[cost.kernel] for node in launch))
        why, faster = list(adviser.why(cost)), list(adviser.faster(cost, own))
        for topic, each in {each.topic: each for each in faster}.items():
            helped[topic].append((each, share))
        entries.append(_entry(description, cost, share, nodes[cost.kernel], why, faster, is_measured=bool(profile)))
        rows.append(
            {"kernel": cost.kernel, "family": cost.variant.family, "tuned": cost.variant.tuned, "shapes": _shapes(cost)}
            | {"launches": cost.launches, "dispatches": cost.dispatches, "operations": cost.operations}
            | {"bytes": cost.bytes_moved, "approximate": cost.is_approximate, "ms": cost.ms, "share": share}
            | {"bound": cost.bound, "why": why, "faster": [{"topic": each.topic, "text": str(each)} for each in faster]}
        )
    is_timed = bool(profile or source)
    advice = _summed_advice(helped)
    title = "Kernels" if len(description.functions) == 1 else f"Kernels of {function.name}"
    mark = "measured" if profile else "estimated" if source else "not timed"
    notes = _notes(function, subject, costs, total, has_program=bool(source))
    data: dict[str, object] = {
        "measured": bool(profile),
        "adapter": profile.adapter.name if profile else None,
        "gpu_class": subject.device.gpu.name,
        "at": subject.call.sizes(function),
        "ms": total if is_timed else None,
        "notes": notes,
        "advice": advice,
        "kernels": rows,
    }
    return Speed(
        Ranking(title, mark, notes, "What would make it faster", advice, "kernel", _COLUMNS, entries),
        f"{_ms(total)} ms, {mark}" if is_timed else "",
        {cost.kernel for cost in costs},
        data,
    )


def _notes(function: Function, subject: Subject, costs: list[Cost], total: float, *, has_program: bool) -> list[str]:
    notes = [subject.note] if subject.profile or has_program else []
    if not has_program:
        notes.append("Shapes, arithmetic, bytes and estimates need the work folder that the bundle was built from.")
    if not (has_program or subject.profile):
        place = _place(subject.call.sizes(function))
        notes.append(f"These are the launches{place}, up to any read back. `bench --profile` measures their times.")
    if subject.profile:
        whole = _ms(subject.profile.median_ms)
        notes.append(
            f"Timed one by one, the kernels take {_ms(total)} ms. A whole run, from arrays to arrays, takes {whole} ms."
        )
    if subject.profile and has_program:
        notes.append(
            f"What bounds a kernel is judged by the peak speeds of the {subject.device.gpu.name} class of GPU."
        )
    if function.states:
        notes.append("This is a first run, in which caches are empty.")
    if any(cost.is_approximate for cost in costs):
        notes.append("Where a figure has ~, sizes or launches vary with the data or in a loop, and it is a guess.")
    return notes


def _summed_advice(helped: Mapping[str, list[tuple[Advice, float | None]]]) -> list[str]:
    """A line a remedy, the one that bears on most of the time first."""
    shares = {topic: sum(share or 0 for _, share in own) for topic, own in helped.items()}
    lines = []
    for topic in sorted(helped, key=lambda topic: -shares[topic]):
        (first, share), kernels = helped[topic][0], count(len(helped[topic]), "kernel")
        if share is None:
            lines.append(f"{topic[0].upper()}{topic[1:]}, {kernels}: {first.remedy}")
        elif shares[topic] >= 0.01 or topic.endswith("not fused"):
            lines.append(
                f"{topic[0].upper()}{topic[1:]}, {kernels} with {shares[topic]:.0%} of the time: {first.remedy}"
            )
    return lines


def _nodes(description: Description, function: Function, source: Source | None) -> dict[int, list[tuple[str, ...]]]:
    """The model's nodes in each launch of each kernel. Only the program tells which function a launch is in."""
    own = launches_in(source.program.functions[function.name].steps) if source else []
    nodes = defaultdict(list)
    for launch in own or description.launches:
        nodes[launch.kernel].append(launch.sources)
    return nodes


def _shapes(cost: Cost) -> dict[str, tuple[int, ...]] | None:
    if cost.work is None:
        return None
    work = cost.work.task.work
    return {hook: work.shape(hook) for hook in (*work.kernel.reads, *work.kernel.writes)}


def _entry(
    description: Description,
    cost: Cost,
    share: float | None,
    launches: list[tuple[str, ...]],
    why: list[str],
    faster: list[Advice],
    *,
    is_measured: bool,
) -> Entry:
    kernel, about = description.kernels[cost.kernel], "~" * cost.is_approximate
    first = launches[0] if launches else ()
    operators = Counter(found[1] if (found := _OPERATOR.search(node)) else node for node in first)
    shapes = {hook: "×".join(map(str, shape)) or "1" for hook, shape in (_shapes(cost) or {}).items()}
    written = cost.work.task.work.kernel.writes if cost.work else {}
    sides = [", ".join(text for hook, text in shapes.items() if (hook in written) == side) for side in (False, True)]
    operations, moved = cost.operations, cost.bytes_moved
    work = []
    if operations is not None and moved is not None:
        work.append(", ".join(f"{hook} {shape}" for hook, shape in shapes.items()))
        work.append(f"{count(cost.launches, 'launch')} in {count(cost.dispatches, 'dispatch')}.")
        work.append(f"With {operations / max(moved, 1):,.1f} operations a byte, {_BOUNDS[cost.bound or '']}.")
        if is_measured and cost.ms:
            rates = quantity(1e3 * operations / cost.ms, "FLOP"), byte_size(1e3 * moved / cost.ms)
            work.append(f"It reaches {rates[0]}/s and {rates[1]}/s.")
    tags = [cost.variant.family, "tuned" if cost.variant.tuned else "untuned"]
    tags += [f"{cost.bound}-bound"] * bool(cost.bound) + ["float16"] * kernel.uses_float16
    cells = [
        Cell(cost.launches, f"{about}{cost.launches:,}"),
        Cell(operations, "" if operations is None else about + quantity(operations, "FLOP")),
        Cell(moved, "" if moved is None else about + byte_size(moved)),
        Cell(cost.ms, "" if cost.ms is None else _ms(cost.ms)),
        Cell(share, "" if share is None else f"{share:.1%}"),
    ]
    details = {
        "Work": work,
        "Why it was chosen": why,
        "What would make it faster": list(map(str, faster)) or ["The compiler knows of nothing."],
        "Variants in the bundle": families_by_audience(kernel.variants),
    }
    names = list(dict.fromkeys(node for launch in launches for node in launch))
    title = " ".join(filter(None, [kernel.kind, " → ".join(filter(None, sides))]))
    return Entry(title, ", ".join(operators), tags, cells, share, details, "Nodes", names)


def _ms(ms: float) -> str:
    return f"{ms:,.3f}" if ms < 10 else f"{ms:,.1f}"
