"""Fits the constants of `kernels/matmul/cost.py` to sweeps from `product_sweep.py`, and says how well they choose.

python -m benchmarks.fit_product_cost sweep.jsonl...
"""

import collections
import json
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from benchmarks.product_sweep import CASES
from webgpu_compile.compiler.kernels.conv import winograd
from webgpu_compile.compiler.kernels.family import Workload
from webgpu_compile.compiler.kernels.matmul import cost
from webgpu_compile.compiler.kernels.matmul.product import problem_of
from webgpu_compile.compiler.kernels.matmul.tiling import Tiling
from webgpu_compile.compiler.kernels.target import DEFAULT

PASS_MICROSECONDS = 3.0  # what a pass of one dispatch takes beyond the dispatch
SLOW_CLOCK = 1.6  # rows whose heater ran this much slower than at its best are left out


def microseconds(row):
    """Between warm and cold, as in a model whose layers share code and whose weights partly fit the cache."""
    return (row["warm"] + row["cold"] - PASS_MICROSECONDS) / 2


def read_rows(paths):
    rows = [json.loads(line) for path in paths for line in Path(path).read_text().splitlines()]
    fastest = np.percentile([row["heater"] for row in rows], 1)
    for row in rows:  # as they would be at the full clock
        slowness = row["heater"] / fastest
        row.update(warm=row["warm"] / slowness, cold=row["cold"] / slowness, parts=np.divide(row["parts"], slowness))
    return [row for row in rows if row["heater"] < SLOW_CLOCK * fastest]


def products(rows):
    """For each problem, a table of its measured tilings and their times."""
    works = {repr(case): Workload(case.kernel(), DEFAULT) for case in CASES}
    found = collections.defaultdict(list)
    for row in rows:
        work, knobs = works[row["case"]], row["knobs"]
        if row["family"] in ("tiled", "direct"):
            found[problem_of(work)].append((Tiling(**knobs), microseconds(row)))
        elif row["family"] == "winograd":
            found[winograd.product_problem(work, knobs)].append((winograd.tiling_of(knobs), row["parts"][1]))
    return {
        problem: (cost.table([tiling for tiling, _ in pairs]), np.array([time for _, time in pairs]))
        for problem, pairs in found.items()
    }


def fit(measured):
    start = np.log(cost.FITTED)

    def errors(logarithms):
        constants, parts = cost.Constants(*np.exp(logarithms)), [0.05 * (logarithms - start)]
        for problem, (table, times) in measured.items():
            error = np.log(cost.microseconds(problem, table, constants) / times)
            # The order within a problem matters more than its level, and most of all among the fast settings.
            parts.append((error - 0.6 * error.mean()) * (times.min() / times))
        return np.concatenate(parts)

    return cost.Constants(*np.exp(least_squares(errors, start, loss="soft_l1", f_scale=0.1, max_nfev=25).x))


def regret(measured, constants, tried=1):
    """The geometric mean of the time of the best of the first choices, over the best time measured."""
    ratios = [
        times[np.argsort(cost.microseconds(problem, table, constants))[:tried]].min() / times.min()
        for problem, (table, times) in measured.items()
        if len(times) >= 30
    ]
    return np.exp(np.mean(np.log(ratios)))


if __name__ == "__main__":
    measured = products(read_rows(sys.argv[1:]))
    fitted = fit(measured)
    for name, value in fitted._asdict().items():
        print(f"    {name}: float = {float(f'{value:.3g}')}")
    for label, constants in (("present", cost.FITTED), ("fitted", fitted)):
        print(
            f"{label}: first choice {regret(measured, constants):.3f}, best of 8 {regret(measured, constants, 8):.3f}"
        )
