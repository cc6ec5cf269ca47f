"""Which candidates to try next: the families' cost estimates, corrected by what has been measured.

The correction is a Gaussian process over the knobs, on the logarithm of time, so candidates that resemble a fast one
move up and those unlike anything measured keep the benefit of the doubt.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ..kernels.registry import Candidate

# Variances of the estimates' error in log time: shared by all, by a family, by each knob's value, and by near settings.
_SHARED, _BY_FAMILY, _BY_VALUE, _BY_NEARNESS = 1.0, 0.06, 0.05, 0.06
_SLOPE = 0.15  # and of how far the estimates overstate or understate their differences
_NOISE = 0.03**2
_OPTIMISM = 1.5  # standard deviations
_SLOWEST = np.log(3)  # how much worse than that a bad candidate is says nothing about the good ones


class Surrogate:
    def __init__(self, candidates: Sequence[Candidate], estimates: Sequence[float]) -> None:
        names = sorted({each.family.name for each in candidates})
        self._prior = np.log(np.maximum(estimates, 0.0) + 1.0)
        self._excess = self._prior - self._prior.min()
        self._family = np.array([names.index(each.family.name) for each in candidates])
        self._knob_counts = np.array([max(1, len(each.family.knobs)) for each in candidates])
        self._positions = np.zeros((len(candidates), self._knob_counts.max()), np.float32)
        for row, each in zip(self._positions, candidates, strict=True):
            for column, (name, values) in enumerate(each.family.knobs.items()):
                row[column] = values.index(each.knobs[name]) / max(1, len(values) - 1)
        self._columns: dict[int, NDArray[np.float64]] = {}

    def propose(self, measured: Mapping[int, float], taken: Collection[int], count: int) -> list[int]:
        """Up to `count` candidates, by number, that are not `taken`. `measured` gives microseconds."""
        mean = self._prior.copy()
        variance = _SHARED + _BY_FAMILY + _BY_VALUE + _BY_NEARNESS + _SLOPE * self._excess**2
        factors = np.zeros((len(measured) + count, len(mean)))  # the Cholesky factor, grown a row at a time
        rows = 0

        def observe(index: int, log_time: float) -> None:
            nonlocal rows
            deviation = np.sqrt(max(variance[index], 0.0) + _NOISE)
            factors[rows] = (self._covariance(index) - factors[:rows, index] @ factors[:rows]) / deviation
            mean[:] += factors[rows] * (log_time - mean[index]) / deviation
            variance[:] -= factors[rows] ** 2
            rows += 1

        ceiling = np.log(min(measured.values(), default=0.0) + 1.0) + _SLOWEST
        for index, microseconds in measured.items():
            observe(index, min(float(np.log(microseconds + 1.0)), ceiling))
        is_open = np.ones(len(mean), bool)
        is_open[list(taken)] = False
        proposals: list[int] = []
        while len(proposals) < count and is_open.any():
            hope = mean - _OPTIMISM * np.sqrt(np.maximum(variance, 0.0))
            index = int(np.argmin(np.where(is_open, hope, np.inf)))
            proposals.append(index)
            is_open[index] = False
            observe(index, mean[index])  # as if it came out as predicted, so that the next one differs
        return proposals

    def _covariance(self, index: int) -> NDArray[np.float64]:
        if index not in self._columns:
            gaps = np.abs(self._positions - self._positions[index])
            differing = (gaps > 0).sum(axis=1)
            alike = _BY_VALUE * (1 - differing / self._knob_counts[index])
            near = _BY_NEARNESS * np.exp(-0.2 * differing - 0.5 * gaps.sum(axis=1))
            shared = _SHARED + _SLOPE * self._excess * self._excess[index]
            self._columns[index] = shared + (self._family == self._family[index]) * (_BY_FAMILY + alike + near)
        return self._columns[index]
