"""Fits the constants of `kernels/matmul/cost.py` to sweeps from `product_sweep.py`, and says how well they choose.

python -m benchmarks.costs.fit_product_cost sweep.jsonl...
"""

import collections
import json
import sys
from pathlib import Path

import numpy as np

from benchmarks.costs.fitting import fitted_constants, regret
from benchmarks.costs.product_sweep import CASES
from webgpu_compile.compiler.gpu_classes import DISCRETE
from webgpu_compile.compiler.kernels.conv import winograd
from webgpu_compile.compiler.kernels.family import Workload
from webgpu_compile.compiler.kernels.matmul import cost
from webgpu_compile.compiler.kernels.matmul.product import problem_of
from webgpu_compile.compiler.kernels.matmul.tiling import Tiling
from webgpu_compile.compiler.target import DEFAULT

PASS_MICROSECONDS = 3.0  # what a pass of one dispatch takes beyond the dispatch
SLOW_CLOCK = 1.6  # rows whose heater ran this much slower than at its best are left out


def microseconds(row):
    """Mostly cold, which is how kernels were seen to run in whole models."""
    return 0.3 * row["warm"] + 0.7 * (row["cold"] - PASS_MICROSECONDS)


def read_rows(paths):
    rows = [json.loads(line) for path in paths for line in Path(path).read_text().splitlines()]
    fastest = np.percentile([row["heater"] for row in rows], 1)
    for row in rows:  # as they would be at the full clock
        slowness = row["heater"] / fastest
        row.update(warm=row["warm"] / slowness, cold=row["cold"] / slowness, parts=np.divide(row["parts"], slowness))
    return [row for row in rows if row["heater"] < SLOW_CLOCK * fastest]


def products(rows):
    """For each problem, a table of its measured tilings and their times."""
    works = {repr(case): Workload(case.kernel(), DEFAULT).on(gpu=DISCRETE) for case in CASES}
    found = collections.defaultdict(list)
    for row in rows:
        work, knobs = works[row["case"]], row["knobs"]
        if row["family"] in ("tiled", "direct"):
            found[problem_of(work)].append((Tiling(**knobs), microseconds(row)))
        elif row["family"] == "winograd":
            found[winograd.product_problem(work, knobs)].append((winograd.tiling_of(knobs), row["parts"][1]))
    return {
        problem: (cost.Table.of([tiling for tiling, _ in pairs]), np.array([time for _, time in pairs]))
        for problem, pairs in found.items()
    }


def tiling_estimate(problem, table, constants):
    return cost.microseconds(problem, table, DISCRETE, constants)


if __name__ == "__main__":
    measured = products(read_rows(sys.argv[1:]))
    fitted = fitted_constants(measured, tiling_estimate, cost.FITTED)
    for name, value in fitted._asdict().items():
        print(f"    {name}: float = {float(f'{value:.4g}')}")
    for label, constants in (("present", cost.FITTED), ("fitted", fitted)):
        first, best = (regret(measured, tiling_estimate, constants, tried) for tried in (1, 8))
        print(f"{label}: first choice {first:.3f}, best of 8 {best:.3f}")
