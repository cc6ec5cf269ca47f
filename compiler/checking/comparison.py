"""How far one tensor is from its reference, and whether that is too far."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..ir.recipes import Array
from ..params.tolerance import CosineLimit

MASK = 1e30  # values beyond this are masks, which would hide any error if they set the scale


@dataclass(frozen=True)
class Tolerance:
    """The largest error may be `atol + rtol * largest`, where `largest` is the reference's largest magnitude.

    With `cosine`, the mean cosine of the rows must reach it instead: rounding to a few bits moves single elements far.
    """

    rtol: float = 1e-3
    atol: float = 1e-6
    cosine: CosineLimit | None = None

    def __str__(self) -> str:
        if self.cosine:
            return f"a mean cosine of {self.cosine.least:g}, for {self.cosine.reason}"
        return f"{self.atol:g} + {self.rtol:g} of the largest value"


@dataclass(frozen=True)
class Comparison:
    error: float = math.nan
    largest: float = math.nan
    cosine: float | None = None
    fault: str | None = None  # why it is too far


def compare(actual: Array, expected: Array, tolerance: Tolerance) -> Comparison:
    if actual.shape != expected.shape:
        return Comparison(fault=f"its shape is {list(actual.shape)}, not {list(expected.shape)}")
    if actual.dtype != expected.dtype:
        return Comparison(fault=f"its type is {actual.dtype}, not {expected.dtype}")
    with np.errstate(all="ignore"):
        ours, theirs = np.atleast_1d(actual).astype(np.float64), np.atleast_1d(expected).astype(np.float64)
        ordinary = np.abs(theirs) < MASK
        agree = np.where(ordinary, np.isfinite(ours), np.isclose(ours, theirs, rtol=1e-2, equal_nan=True))
        if not agree.all():
            return Comparison(fault=_first_difference(ours, theirs, int(np.argmin(agree))))
        ours, theirs = np.where(ordinary, ours, 0), np.where(ordinary, theirs, 0)
    errors = np.abs(ours - theirs)
    error, largest = float(errors.max(initial=0)), float(np.abs(theirs).max(initial=0))
    cosine, fault = None, None
    is_quantity = expected.dtype.kind == "f" or expected.dtype.name in ("int8", "uint8")  # not an id or a flag
    if tolerance.cosine is not None and is_quantity:
        cosine, passes = tolerance.cosine.judge(ours, theirs)
        if not passes and error > tolerance.atol:
            fault = f"its mean cosine is {cosine:.6f}" + (", but its scale is off" * (cosine >= tolerance.cosine.least))
    elif error > (0 if expected.dtype.kind in "iub" else tolerance.atol + tolerance.rtol * largest):
        fault = _first_difference(ours, theirs, int(np.argmax(errors)))
    return Comparison(error, largest, cosine, fault)


def _first_difference(ours: Array, theirs: Array, position: int) -> str:
    index = [int(each) for each in np.unravel_index(position, ours.shape)]
    return f"at {index} it is {ours.flat[position]:.7g}, and onnxruntime has {theirs.flat[position]:.7g}"
