"""Says how well the estimates of the 4-bit products choose in sweeps, and proposes constants that fit those.

python -m benchmarks.costs.fit_decoding_cost FOLDER/sweep.jsonl FOLDER/prompt-sweep.jsonl

The first is from `decoding_kernels.py`, for `quantized/matvec_cost.py`. The second is from `prompt_kernels.py`, for
`quantized/paired.py` and the `TileConstants` of `matrices/cost.py`.

It does not reproduce the present constants, beside which a comment says where they come from. A fit starts from them,
and a sweep settles few of them. So take a proposal only if its first choices are clearly faster.
"""

import collections
import sys
from pathlib import Path

import numpy as np

from benchmarks.costs.fitting import fitted_constants
from benchmarks.costs.sweeps import read_rows
from webgpu_compile.compiler.gpu_classes import DISCRETE, NVIDIA_UNIT
from webgpu_compile.compiler.kernels.matmul.product import Problem
from webgpu_compile.compiler.kernels.matmul.tiling import Tiling
from webgpu_compile.compiler.kernels.matrices import cost as matrices_cost
from webgpu_compile.compiler.kernels.matrices.blocking import Blocking
from webgpu_compile.compiler.kernels.quantized import matvec_cost, paired

PASS_MICROSECONDS = 7.0  # what the tuner's cold pass takes beyond the kernel, about


def matvec_times(problem, settings, constants):
    return np.array(
        [matvec_cost.microseconds(matvec_cost.Problem(*problem), each, DISCRETE, constants) for each in settings]
    )


def paired_times(problem, settings, constants):
    tilings = [Tiling(slices=1, buffers=1, **each) for each in settings]
    return paired.microseconds(Problem(*problem), tilings, DISCRETE, constants)


def matrices_times(problem, settings, constants):
    table = Blocking(*(np.array([each[name] for each in settings]) for name in Blocking._fields))
    return matrices_cost.microseconds(Problem(*problem), table, NVIDIA_UNIT, DISCRETE, tiles=constants)


def polished(measured, estimate, start, tries=1500):
    """Least squares leave near ties to chance, so a random search also counts what the first choices lose."""

    def loss(constants):
        errors, regrets = [], []
        for problem, (settings, times) in measured.items():
            estimates = estimate(problem, settings, constants)
            error = np.log(estimates / times)
            errors += list(error - 0.6 * error.mean())
            regrets.append(np.log(times[estimates.argmin()] / times.min()))
        drift = np.log(np.divide(constants, start))
        return np.sqrt(np.mean(np.square(errors))) + np.mean(regrets) + 0.002 * drift @ drift

    random, best, least = np.random.default_rng(0), start, loss(start)
    for _ in range(tries):
        names = random.choice(start._fields, random.integers(1, 4))
        other = best._replace(**{name: getattr(best, name) * np.exp(random.normal(0, 0.3)) for name in names})
        if (own := loss(other)) < least:
            best, least = other, own
    return best


def fit(rows, estimate, present, overhead):
    found = collections.defaultdict(list)
    for row in rows:
        found[tuple(row["problem"])].append((row["knobs"], max(row["microseconds"] - overhead, 1)))
    measured = {key: ([knobs for knobs, _ in own], np.array([time for _, time in own])) for key, own in found.items()}
    fitted = polished(measured, estimate, fitted_constants(measured, estimate, present))
    for title, constants in (("now", present), ("fitted", fitted)):
        losses = [times[estimate(key, own, constants).argmin()] / times.min() for key, (own, times) in measured.items()]
        print(f"{title}: the first choice takes {np.exp(np.log(losses).mean()):.2f} times the best")
    print(", ".join(f"{name}={value:.3g}" for name, value in fitted._asdict().items()))


def main(paths):
    rows = [row for path in paths for row in read_rows(Path(path)) if row.get("status", "screened") == "screened"]
    for family, *how in (
        ("quantized_matvec", matvec_times, matvec_cost.FITTED, 0),
        ("quantized_paired", paired_times, paired.CONSTANTS, PASS_MICROSECONDS),
        ("matrices", matrices_times, matrices_cost.FITTED_TILES, PASS_MICROSECONDS),
    ):
        if own := [row for row in rows if row["family"] == family]:
            print(family)
            fit(own, *how)


if __name__ == "__main__":
    main(sys.argv[1:])
