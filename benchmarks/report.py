"""The suite's results as Markdown tables."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from benchmarks.cases import FAMILIES, HALVES, SUITE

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
    families = [name for name in FAMILIES if name in results]
    halves = [name for name in HALVES if name in results]
    others = sorted(results.keys() - {*suite, *families, *halves})
    parts = [
        _heading(results),
        *(_speed_table(results, names) for names in (suite, families, others)),
        _split_table(results, [*suite, *families, *others]),
        _float16_table(results, halves),
        _matrices_table(results, halves),
        _memory_table(results, suite),
        *(f"FAILED: {failure}" for failure in failures(results)),
    ]
    return "\n\n".join(filter(None, parts))


def _heading(results: Results) -> str:
    timed = [figures for steps in results.values() for figures in steps.values() if "adapter" in figures]
    adapters = {
        each["adapter"] + (" (SOFTWARE: these times say nothing of a GPU)" if each["software"] else "")
        for each in timed
    }
    versions = {f", beside ONNX Runtime {each['version']}" for each in timed if "version" in each}
    return f"On {' and '.join(sorted(adapters))}{''.join(versions)}." if timed else ""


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
    """Of those that were measured: a row's gap shows which were not."""
    known = list(filter(None, ratios))
    return statistics.geometric_mean(known) if known else None


def _speed_table(results: Results, names: Sequence[str]) -> str:
    def figure(name: str, step: str, key: str) -> Any:
        return results[name].get(step, {}).get(key)

    def peer(name: str, mode: str) -> float | None:
        return (figure(name, "peer", mode) or {}).get("median_ms")

    def first(name: str, step: str) -> float | None:
        return _ratio(figure(name, step, "first_result_ms"), 1e3)

    columns: dict[str, Callable[[str], object]] = {
        "ours ms": lambda name: _median(results, name, "untuned"),
        "peer ms": lambda name: peer(name, "plain"),
        "with capture": lambda name: peer(name, "captured"),
        "ratio": lambda name: _speedup(results, name, "untuned"),
        "tuned ms": lambda name: _median(results, name, "tuned"),
        "tuned ratio": lambda name: _speedup(results, name, "tuned"),
        "ratio if it waited as we do": lambda name: _ratio(peer(name, "hurried"), _median(results, name, "untuned")),
        "first result s": lambda name: first(name, "untuned"),
        "peer's s": lambda name: first(name, "peer"),
        "first result ratio": lambda name: _ratio(first(name, "peer"), first(name, "untuned")),
        "error": lambda name: (error := _best(results, name).get("error")) and f"{error:.0e}",
    }
    filled: dict[str, list[Any]] = {
        title: cells for title, column in columns.items() if any(cells := [column(name) for name in names])
    }
    rows = [[name, *(cells[row] for cells in filled.values())] for row, name in enumerate(names)]
    if len(rows) > 1:
        rows.append(["geometric mean", *(_mean(cells) if "ratio" in title else "" for title, cells in filled.items())])
    return _table(["Model", *filled], rows)


def _split_table(results: Results, names: Sequence[str]) -> str:
    parts = ("upload", "encoding", "gpu", "waiting", "read_back", "round_trip")
    rows: list[list[object]] = []
    for name in names:
        ours, peer = (results[name].get(step, {}) for step in ("untuned", "peer"))
        if split := ours.get("split"):
            rows.append([name, *(split[f"{part}_ms"] for part in parts), ours["cpu_ms"], peer.get("cpu_ms")])
    columns = ["upload ms", "encoding", "GPU", "waiting", "read back", "bare round trip", "our CPU", "peer's CPU"]
    return _table(["Model", *columns], rows)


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
    times = ["peer's float16 ms", f"{step} float32 ms", f"{step} float16 ms"]
    return _table(["Model", *times, "ratio", "our error", "its error"], rows)


def _matrices_table(results: Results, names: Sequence[str]) -> str:
    def on_gpu(case: str, step: str) -> float | None:
        return _median(results, case, step) and results[case][step]["split"]["gpu_ms"]

    rows: list[list[object]] = []
    for name in (name for name in names if _median(results, name, "matrices")):
        single, matrices = on_gpu(name.removesuffix("_f16"), "untuned"), on_gpu(name, "matrices")
        times = [single, on_gpu(name, "untuned"), matrices, _ratio(single, matrices)]
        error = f"{results[name]['matrices']['error']:.0e}"
        rows.append([name, *times, _median(results, name, "matrices"), _speedup(results, name, "matrices"), error])
    columns = ["float32 GPU ms", "float16", "with matrices", "ratio", "whole run ms", "ratio to the peer", "error"]
    return _table(["Model", *columns], rows)


def _memory_table(results: Results, names: Sequence[str]) -> str:
    rows: list[list[object]] = []
    for name in names:
        ours, plan = _best(results, name), results[name]["prepare"]
        if "memory" not in ours:
            continue
        live, slots, memory = plan["live_peak_bytes"], plan["tensor_slot_bytes"], ours["memory"]
        scratch = max(0, memory["activation"] - slots)
        rows.append([name, live / 1e6, slots / 1e6, slots / live, scratch / 1e6, memory["derived"] / 1e6])
    memory_columns = ["live peak MB", "activations MB", "ratio", "more for scratch MB", "derived weights MB"]
    return _table(["Model", *memory_columns], rows)


def _table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.2f}" if value < 10 else f"{value:.1f}" if value < 100 else f"{value:,.0f}"
        return "-" if value is None else str(value)

    lines = [columns, ["---", *["---:"] * (len(columns) - 1)], *([cell(value) for value in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""
