"""Resize and Upsample."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ....ir import expr
from ....ir.expr import Expr, Term
from ....ir.indexing import replaced
from ...builder import Builder, Value
from ..registry import converts
from .elements import Index, Ints, check_choice, inside, real, whole
from .resize_axes import ROUNDINGS, TRANSFORMS, ResizedAxis

_AXES_IN_ONE_PASS = 2


def cubic_weight(distance: Term, a: float) -> Term:
    """Keys' cubic convolution kernel."""
    d = expr.apply("abs", distance)
    near = (d * (a + 2) - (a + 3)) * d * d + 1.0
    far = ((d * a - 5 * a) * d + 8 * a) * d - 4 * a
    return expr.select(d <= 1.0, near, expr.select(d < 2.0, far, 0.0))


@dataclass(frozen=True)
class _Filter:
    radius: int  # 1 is linear and 2 cubic
    cubic_coeff_a: float = -0.75
    antialias: int = 0
    exclude_outside: int = 0

    def _weight(self, distance: Term) -> Term:
        if self.radius == 2:
            return cubic_weight(distance, self.cubic_coeff_a)
        return expr.maximum(1.0 - real(expr.apply("abs", distance)), 0.0)

    def sample(self, axis: ResizedAxis, at: Term, read: Callable[[Term], Term]) -> Term:
        pixel, fraction = axis.split(at)
        narrowing = expr.minimum(axis.scale, 1.0) if self.antialias else real(1.0)
        reach = whole("ceil", real(self.radius) / narrowing)

        def summed(term: Callable[[Term], Term]) -> Term:
            if reach == self.radius:
                return expr.combine("sum", [term(offset) for offset in range(1 - self.radius, 1 + self.radius)])
            return expr.reduce("sum", [2 * expr.maximum(reach, 1)], lambda tap: term(tap + 1 - reach))

        def weight(offset: Term) -> Term:
            value = self._weight((real(offset) - fraction) * narrowing)
            return expr.select(inside([pixel + offset], [axis.size]), value, 0.0) if self.exclude_outside else value

        mixed = summed(lambda offset: weight(offset) * read(expr.clamp(pixel + offset, 0, axis.size - 1)))
        return mixed / real(summed(weight)) if self.antialias or self.exclude_outside else mixed


def _resized_shape(x: Value, axes: dict[int, ResizedAxis]) -> list[Term]:
    return [axes[axis].length if axis in axes else size for axis, size in enumerate(x.shape)]


def _nearest(g: Builder, x: Value, axes: dict[int, ResizedAxis], rounding: Callable[[ResizedAxis], str]) -> Value:
    def source(axis: int, at: Term) -> Term:
        return axes[axis].nearest(at, rounding(axes[axis])) if axis in axes else at

    return g.compute(_resized_shape(x, axes), x.dtype, lambda *i: x[tuple(map(source, range(x.rank), i))], op="resize")


def _interpolate(g: Builder, x: Value, axes: dict[int, ResizedAxis], kernel: _Filter) -> Value:
    step = 1 if kernel.antialias else _AXES_IN_ONE_PASS
    y = x if x.is_float else g.cast(x, "float32")
    for first in range(0, len(axes), step):
        y = _filter_pass(g, y, dict(list(axes.items())[first : first + step]), kernel)
    if x.is_float:
        return y
    limits = np.iinfo(x.dtype)
    return g.cast(g.map(lambda v: expr.clamp(expr.apply("round", v), float(limits.min), float(limits.max)), y), x.dtype)


def _filter_pass(g: Builder, x: Value, axes: dict[int, ResizedAxis], kernel: _Filter) -> Value:
    def sample(pending: Sequence[int], index: Index) -> Term:
        if not pending:
            return x[index]
        axis = pending[0]
        return kernel.sample(axes[axis], index[axis], lambda at: sample(pending[1:], replaced(index, axis, at)))

    return g.compute(_resized_shape(x, axes), x.dtype, lambda *index: sample(list(axes), index), op="resize")


def _changed(g: Builder, axes: dict[int, ResizedAxis]) -> dict[int, ResizedAxis]:
    changed = {at: axis for at, axis in axes.items() if not axis.is_unchanged}
    for axis in changed.values():
        g.require((axis.size > 0) | expr.eq(axis.length, 0), "an empty axis cannot grow to {}", axis.length)
    return changed


def _by_scales(
    g: Builder, x: Value, chosen: Sequence[int], scales: Sequence[Term], transform: str
) -> dict[int, ResizedAxis]:
    g.require(len(scales) == len(chosen), "it has {} scales for {} axes", len(scales), len(chosen))
    for scale in scales:
        g.require(real(scale) > 0.0, "its scales must be positive")
    pairs = zip(chosen, scales, strict=True)
    return {axis: ResizedAxis.by_scale(x.shape[axis], real(scale), transform) for axis, scale in pairs}


def _by_sizes(
    g: Builder, x: Value, chosen: Sequence[int], sizes: Sequence[Term], transform: str, policy: str
) -> dict[int, ResizedAxis]:
    g.require(len(sizes) == len(chosen), "it has {} sizes for {} axes", len(sizes), len(chosen))
    ratios = {axis: (size, x.shape[axis]) for axis, size in zip(chosen, g.sizes(sizes), strict=True)}
    if policy == "stretch":
        return {axis: ResizedAxis.by_ratio(down, up, up, down, transform) for axis, (up, down) in ratios.items()}

    def preferred(a: tuple[Term, Term], b: tuple[Term, Term]) -> tuple[Term, Term]:
        first = expr.eq(a[0] * b[1] < b[0] * a[1], policy == "not_larger")
        return expr.select(first, a[0], b[0]), expr.select(first, a[1], b[1])

    up, down = functools.reduce(preferred, ratios.values())
    lengths = {axis: (2 * x.shape[axis] * up + down) // expr.maximum(2 * down, 1) for axis in chosen}
    return {axis: ResizedAxis.by_ratio(x.shape[axis], lengths[axis], up, down, transform) for axis in chosen}


@converts("Resize", since=11)
def resize(
    g: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    transform = coordinate_transformation_mode
    check_choice(g, "mode", mode, ("nearest", "linear", "cubic"))
    check_choice(g, "coordinate_transformation_mode", transform, TRANSFORMS)
    check_choice(g, "nearest_mode", nearest_mode, ROUNDINGS)
    check_choice(g, "keep_aspect_ratio_policy", keep_aspect_ratio_policy, ("stretch", "not_larger", "not_smaller"))
    chosen = g.axes(axes or range(x.rank), x.rank)
    scales, sizes = (None if each is None or each.size == 0 else each for each in (scales, sizes))
    if scales is not None and sizes is None:
        resized = _by_scales(g, x, chosen, g.host_values(scales), transform)
    elif sizes is not None and scales is None:
        resized = _by_sizes(g, x, chosen, g.host_values(sizes, hint=32), transform, keep_aspect_ratio_policy)
    else:
        g.refuse("it needs either scales or sizes")
    if transform == "tf_crop_and_resize":
        resized = _with_regions(g, resized, roi)
    resized = _changed(g, resized)
    if not resized:
        return x
    if mode == "nearest":
        y = _nearest(g, x, resized, lambda _: nearest_mode)
    else:
        radius = 2 if mode == "cubic" else 1
        y = _interpolate(g, x, resized, _Filter(radius, cubic_coeff_a, antialias, exclude_outside))
    return _extrapolated(g, y, resized, extrapolation_value) if transform == "tf_crop_and_resize" else y


def _with_regions(g: Builder, axes: dict[int, ResizedAxis], roi: Value | None) -> dict[int, ResizedAxis]:
    if roi is None or roi.size != 2 * len(axes):
        g.refuse("tf_crop_and_resize needs a roi with a start and an end for each axis")
    bounds = [real(bound) for bound in g.host_values(roi)]
    regions: list[tuple[Expr, Expr]] = list(zip(bounds[: len(axes)], bounds[len(axes) :], strict=True))
    return {
        at: axis if axis.is_unchanged and region == (real(0), real(1)) else dataclasses.replace(axis, region=region)
        for (at, axis), region in zip(axes.items(), regions, strict=True)
    }


def _extrapolated(g: Builder, y: Value, axes: dict[int, ResizedAxis], value: float) -> Value:
    def element(*index: Term) -> Term:
        places = [(axis.position(index[at]), real(axis.size - 1)) for at, axis in axes.items()]
        is_inside = expr.all_of((place >= 0.0) & (place <= last) for place, last in places)
        return expr.select(is_inside, y[index], expr.const(value, y[index].dtype))

    return g.compute(y.shape, y.dtype, element)


def _upsample(g: Builder, x: Value, scales: Sequence[Term], mode: str) -> Value:
    check_choice(g, "mode", mode, ("nearest", "linear"))
    axes = _changed(g, _by_scales(g, x, range(x.rank), scales, "asymmetric"))
    if mode == "linear":
        return _interpolate(g, x, axes, _Filter(1))
    # The first Resize rounds up where it shrinks, as onnxruntime does; the specification is silent.
    if g.opset >= 10 and any(axis.scale.op != "const" for axis in axes.values()):
        for axis in axes.values():
            g.require(axis.scale >= 1.0, "in opset 10, a scale below 1 must be a constant", remedy="use opset 11")
    return _nearest(g, x, axes, lambda axis: "ceil" if (axis.scale < 1.0) is True else "floor")


@converts("Upsample", since=7)
def upsample_by_attribute(g: Builder, x: Value, *, scales: tuple[float, ...], mode: str = "nearest") -> Value:
    return _upsample(g, x, [real(scale) for scale in scales], mode)


@converts("Upsample", since=9)
@converts("Resize", since=10)
def upsample(g: Builder, x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    return _upsample(g, x, g.host_values(scales), mode)
