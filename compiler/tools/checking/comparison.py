"""How far one tensor is from its reference, and whether that is too far."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...ir.recipes import Array
from .scales import largest_nearby, typical_nearby
from .tolerance import Tolerance

MASK = 1e30  # values beyond this are masks, which would hide any error if they set the scale
# How far an error may pass the reference's own noise: in one element, and as a root mean square.
_PEAK_MARGIN, _MEAN_MARGIN = 4, 2
_BLAME_MARGIN = 100  # times the drift
_SHORTEST_VECTOR = 64
_FEWEST_LEVELS, _MOST_LEVELS = 8, 256


@dataclass(frozen=True)
class Comparison:
    error: float = math.nan
    largest: float = math.nan
    cosine: float | None = None  # the mean over the rows
    fault: str | None = None  # why it is too far
    drift: float | None = None  # how far the reference moves after a one-ulp change, if that is past the tolerance
    noise_counted: bool = False  # it is past the tolerance alone
    undecided: bool = False  # the fault is that the reference is too unsteady to judge by

    @property
    def is_blamable(self) -> bool:
        """Whether there is a fault that the reference's disagreement with itself cannot explain."""
        if self.fault is None or self.undecided:
            return False
        return self.drift is None or not (math.isnan(self.drift) or self.error <= _BLAME_MARGIN * self.drift)


def compare(actual: Array, expected: Array, tolerance: Tolerance, nudged: Sequence[Array] = ()) -> Comparison:
    """`nudged` holds the reference's answers to slightly changed questions, which show how much of it is noise."""
    if actual.shape != expected.shape:
        return Comparison(fault=f"its shape is {list(actual.shape)}, not {list(expected.shape)}")
    if actual.dtype != expected.dtype:
        return Comparison(fault=f"its type is {actual.dtype}, not {expected.dtype}")
    actual, expected = np.atleast_1d(actual, expected)
    nudged = [each.reshape(expected.shape) for each in nudged]
    is_level = tolerance.levels > 0 and expected.dtype.name in ("int8", "uint8")
    with np.errstate(all="ignore"):
        ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
        ordinary = np.isfinite(ours) & (np.abs(theirs) < MASK)
        if not ordinary.all():
            agree = [np.isclose(ours, each, rtol=1e-2, equal_nan=True) for each in (theirs, *nudged)]
            if (wrong := ~(ordinary | np.any(agree, axis=0))).any():
                return Comparison(fault=_difference(actual, expected, wrong))
            ours, theirs = np.where(ordinary, ours, 0), np.where(ordinary, theirs, 0)
        errors = np.abs(ours - theirs)
        if expected.dtype.kind in "iub" and not is_level:  # ids and flags, which float64 may not hold
            excess = np.all([actual != each for each in (expected, *nudged)], axis=0)
        else:
            noises = [np.where(ordinary & (np.abs(each) < MASK), np.abs(each - theirs), 0) for each in nudged]
            excess = _excess(errors, theirs, tolerance, noises)
        fault = _difference(actual, expected, excess) if (excess > 0).any() else None
        error, largest = float(errors.max(initial=0)), float(np.abs(theirs).max(initial=0))
        return Comparison(error, largest, _mean_cosine(ours, theirs), fault)


def _excess(errors: Array, expected: Array, tolerance: Tolerance, noises: Sequence[Array]) -> Array:
    """By how much each error is too large. Nowhere positive if the errors pass."""
    sizes = np.abs(expected)
    least = tolerance.atol + (tolerance.levels * _step(expected) if tolerance.levels else 0)
    allowed = least + tolerance.rtol * (sizes.max(initial=0) if tolerance.of_largest else sizes)
    if not tolerance.of_largest and (errors > allowed).any():
        allowed = np.maximum(allowed, least + tolerance.rtol * typical_nearby(sizes, tolerance.floor))
    excess: Array = errors - allowed
    if not noises or not (excess > 0).any():
        return excess
    noise = functools.reduce(np.maximum, noises)
    if (noise <= allowed).all():
        excess -= _PEAK_MARGIN * np.maximum(noise, typical_nearby(noise, 1, short_axes=False))
    elif np.linalg.norm(np.maximum(excess, 0)) <= _MEAN_MARGIN * max(np.linalg.norm(each) for each in noises):
        # Where it is this unsteady, another run's largest errors need not fall on the same elements.
        excess -= _PEAK_MARGIN * largest_nearby(noise)
    return excess


def _step(values: Array) -> float:
    """The distance between two levels, if the values are quantised ones."""
    levels = np.unique(values)
    if _FEWEST_LEVELS <= levels.size <= _MOST_LEVELS:
        return float(np.diff(levels).min())
    return 0.0


def _mean_cosine(ours: Array, theirs: Array) -> float:
    """Over vectors along the last axis, such as tokens. Where that axis is short, all is one vector."""
    shape = (-1, ours.shape[-1]) if ours.shape[-1] >= _SHORTEST_VECTOR else (1, ours.size)
    ours, theirs = ours.reshape(shape), theirs.reshape(shape)
    our_norms, their_norms = np.linalg.norm(ours, axis=1), np.linalg.norm(theirs, axis=1)
    counted = (our_norms > 0) | (their_norms > 0)
    cosines = (ours * theirs).sum(axis=1) / np.maximum(our_norms * their_norms, np.finfo(np.float64).tiny)
    return float(cosines[counted].mean()) if counted.any() else 1.0


def _difference(actual: Array, expected: Array, badness: Array) -> str:
    index = np.unravel_index(np.argmax(badness), badness.shape)
    ours, theirs = (f"{float(a[index]):.7g}" if "float" in a.dtype.name else a[index] for a in (actual, expected))
    return f"at {list(map(int, index))} it is {ours}, and onnxruntime has {theirs}"
