"""The matrices of Winograd's minimal filtering for three taps, by the Cook-Toom construction."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyval

Matrix: TypeAlias = list[list[float]]

# Where the polynomials are evaluated, beside zero and infinity, each with both signs. They are exact in float32, and
# nearer to reciprocal pairs than the usual 1 and 2, which makes rounding errors several times smaller.
_POINTS = {2: (1.0,), 4: (0.625, 1.5), 6: (0.5, 1.0, 2.0)}


class Transforms(NamedTuple):
    """`outputs @ ((weights @ taps) * (inputs @ signal))` is the correlation of a signal with three taps."""

    inputs: Matrix
    weights: Matrix
    outputs: Matrix


@functools.cache
def transforms(tile: int) -> Transforms:
    points = [0.0, *(sign * point for point in _POINTS[tile] for sign in (1, -1))]
    others = [polyfromroots([other for other in points if other != point]) for point in points]
    inputs = [[*polynomial, 0.0] for polynomial in others] + [list(polyfromroots(points))]
    scales = [polyval(point, polynomial) for point, polynomial in zip(points, others, strict=True)]
    weights = [[point**power / scale for power in range(3)] for point, scale in zip(points, scales, strict=True)]
    outputs = [[*(point**power for point in points), power == tile - 1] for power in range(tile)]
    return Transforms(*(np.array(each, np.float64).tolist() for each in (inputs, [*weights, [0, 0, 1]], outputs)))


def combination(coefficients: Sequence[float], pattern: str) -> str:
    """WGSL for a sum of values, each named by its position put in `pattern`, times its coefficient."""
    text = ""
    for position, coefficient in sorted(enumerate(coefficients), key=lambda term: term[1] != 1):
        if coefficient:
            factor = "" if abs(coefficient) == 1 else f"{abs(coefficient)!r} * "
            text += f" {'+' if coefficient > 0 else '-'} {factor}{pattern.format(position)}"
    return text.removeprefix(" + ").strip()
