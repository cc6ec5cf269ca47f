"""The suite's results as Markdown tables and a chart."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from cases import SUITE

Results = dict[str, dict[str, Any]]


def failures(results: Results) -> list[str]:
    return [
        f"{case}, {step}: {problem}"
        for case, steps in results.items()
        for step, figures in steps.items()
        if (problem := figures.get("failure") or (step != "peer" and figures.get("fault")))
    ]


def tables(results: Results) -> str:
    suite = [name for name in SUITE if name in results]
    halves = [f"{name}_f16" for name in SUITE if f"{name}_f16" in results]
    others = sorted(results.keys() - {*suite, *halves})
    parts = [
        _speed_table(results, suite, with_mean=True),
        _speed_table(results, others, with_mean=False),
        _float16_table(results, halves),
        _start_and_memory_table(results, suite),
        *(f"FAILED: {failure}" for failure in failures(results)),
    ]
    return "\n\n".join(filter(None, parts))


def draw_chart(results: Results, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    names = [name for name in SUITE if _speedup(results, name, "tuned") and _speedup(results, name, "untuned")]
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    for offset, step, colour in ((-0.2, "untuned", "#9ecae1"), (0.2, "tuned", "#2171b5")):
        ratios = [_speedup(results, name, step) or 0 for name in names]
        bars = axes.bar([place + offset for place in range(len(names))], ratios, 0.4, label=step, color=colour)
        axes.bar_label(bars, fmt="%.1f", fontsize=9)
    axes.axhline(1, color="#d95f02", linewidth=1.5, label="ONNX Runtime WebGPU")
    axes.set_xticks(range(len(names)), names)
    axes.set_ylabel("times the speed of ONNX Runtime")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "suite"}):
        figure.savefig(path, metadata={"Date": None})


def _median(results: Results, case: str, step: str) -> float | None:
    """A time counts only if its outputs were right."""
    figures = results.get(case, {}).get(step, {})
    return None if step != "peer" and figures.get("fault") else figures.get("median_ms")


def _ratio(slower: float | None, faster: float | None) -> float | None:
    return slower / faster if slower and faster else None


def _speedup(results: Results, case: str, step: str) -> float | None:
    return _ratio(_median(results, case, "peer"), _median(results, case, step))


def _best(results: Results, case: str) -> dict[str, Any]:
    figures: dict[str, Any] = results[case].get("tuned") or results[case].get("untuned") or {}
    return figures


def _mean(ratios: Iterable[float | None]) -> float | None:
    known = list(ratios)
    return statistics.geometric_mean(filter(None, known)) if all(known) else None


def _speed_table(results: Results, names: Sequence[str], with_mean: bool) -> str:
    rows: list[list[object]] = []
    for name in names:
        peer = results[name].get("peer", {})
        peer_times = [(peer.get(mode) or {}).get("median_ms") for mode in ("plain", "captured")]
        ours = [_median(results, name, step) for step in ("untuned", "tuned")]
        ratios = [_speedup(results, name, step) for step in ("untuned", "tuned")]
        error = _best(results, name).get("error")
        rows.append([name, *peer_times, *ours, *ratios, error and f"{error:.0e}"])
    if with_mean and rows:
        means = [_mean(_speedup(results, name, step) for name in names) for step in ("untuned", "tuned")]
        rows.append(["geometric mean", *[""] * 4, *means, ""])
    times = ["ONNX Runtime ms", "with capture ms", "untuned ms", "tuned ms"]
    return _table(["Model", *times, "untuned ratio", "tuned ratio", "error"], rows)


def _float16_table(results: Results, names: Sequence[str]) -> str:
    step = "tuned" if all("tuned" in results[name] for name in names) else "untuned"
    rows: list[list[object]] = []
    for name in names:
        single, half = (_median(results, case, step) for case in (name.removesuffix("_f16"), name))
        errors = [results[name].get(each, {}).get("error") for each in (step, "peer")]
        peer, ratio = _median(results, name, "peer"), _speedup(results, name, step)
        rows.append([name, peer, single, half, ratio, *(error and f"{error:.0e}" for error in errors)])
    if rows:
        rows.append(["geometric mean", "", "", "", _mean(_speedup(results, name, step) for name in names), "", ""])
    times = ["ONNX Runtime float16 ms", f"{step} float32 ms", f"{step} float16 ms"]
    return _table(["Model", *times, "ratio", "our error", "its error"], rows)


def _start_and_memory_table(results: Results, names: Sequence[str]) -> str:
    rows: list[list[object]] = []
    for name in names:
        ours, plan = _best(results, name), results[name]["prepare"]
        if "memory" not in ours:
            continue
        starts = [_ratio(each.get("first_result_ms"), 1e3) for each in (results[name].get("peer", {}), ours)]
        live, slots, memory = plan["live_peak_bytes"], plan["tensor_slot_bytes"], ours["memory"]
        scratch = max(0, memory["activation"] - slots)
        rows.append([name, *starts, live / 1e6, slots / 1e6, slots / live, scratch / 1e6, memory["derived"] / 1e6])
    memory_columns = ["live peak MB", "activations MB", "ratio", "more for scratch MB", "derived weights MB"]
    return _table(["Model", "peer's first result s", "ours s", *memory_columns], rows)


def _table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.2f}" if value < 10 else f"{value:.1f}" if value < 100 else f"{value:,.0f}"
        return "-" if value is None else str(value)

    lines = [columns, ["---", *["---:"] * (len(columns) - 1)], *([cell(value) for value in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""
