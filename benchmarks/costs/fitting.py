"""Fits the constants of a kernel's estimate to measured times, and says how well an estimate chooses."""

import numpy as np
from scipy.optimize import least_squares

FLOORS = {"cache_line": 0.1, "scalar_load": 1.5, "guard": 1.0}  # real costs that the sweep's cases seldom show


def fitted_constants(measured, estimate, present):
    start, kind = np.log(present), type(present)

    def errors(logarithms):
        constants, parts = kind(*np.exp(logarithms)), [0.05 * (logarithms - start)]
        for problem, (table, times) in measured.items():
            error = np.log(estimate(problem, table, constants) / times)
            # The order within a problem matters more than its level, and most of all among the fast settings.
            # A setting that is slower than estimated gets chosen, and so counts for more.
            error -= 0.6 * error.mean()
            parts.append(np.where(error < 0, 1.5 * error, error) * (times.min() / times) ** 1.5)
        return np.concatenate(parts)

    floors = np.log([FLOORS.get(name, 1e-3) for name in kind._fields])
    found = least_squares(
        errors, start, bounds=(floors, np.inf), loss="soft_l1", f_scale=0.2, diff_step=0.01, max_nfev=25
    )
    return kind(*np.exp(found.x))


def regret(measured, estimate, constants, tried=1, fewest=30):
    """The geometric mean of the time of the best of the first choices, over the best time measured."""
    ratios = [
        times[np.argsort(estimate(problem, table, constants))[:tried]].min() / times.min()
        for problem, (table, times) in measured.items()
        if len(times) >= fewest
    ]
    return np.exp(np.mean(np.log(ratios)))
