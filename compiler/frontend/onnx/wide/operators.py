"""ONNX's operators on 64-bit tensors. Each takes the operands and attributes that its converter has accepted."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ....ir import expr
from ....ir.scalars import identity
from ...builder import Builder, Value
from ...builder.rows import flipped_if
from ...builder.wide import elements, tensors
from ...builder.wide.elements import Wide
from ...builder.wide.tensors import map_to_word, map_wide, moved
from ..ops.elements import standard
from ..ops.reductions import reduced_axes
from ..schemas import numpy_type

_JOINS = {"Sum": elements.add, "Prod": elements.multiply, "Max": elements.maximum, "Min": elements.minimum}


def _elementwise(function: Callable[..., Wide], g: Builder, first: Value, *others: Value, **attributes: Any) -> Value:
    return map_wide(g, functools.partial(function, **attributes), first, *others)


def _variadic(join: Callable[[Wide, Wide], Wide], g: Builder, *operands: Value) -> Value:
    return functools.reduce(functools.partial(map_wide, g, join), operands)


def _test(function: Callable[..., Any], g: Builder, *operands: Value, **attributes: Any) -> Value:
    return map_to_word(g, functools.partial(function, **attributes), *operands, dtype="bool")


def _clip(g: Builder, x: Value, low: Value | None = None, high: Value | None = None, **bounds: float) -> Value:
    for name, join, given in (("min", elements.maximum, low), ("max", elements.minimum, high)):
        bound = g.constant(bounds[name], x.dtype) if name in bounds else given
        x = x if bound is None else map_wide(g, join, x, moved(g, lambda half: g.reshape(half, ()), bound))
    return x


def _power(g: Builder, base: Value, exponent: Value) -> Any:
    if not base.is_float and not exponent.is_float:
        return map_wide(g, elements.integer_power, base, exponent)
    number = g.array(exponent).item() if exponent.recipe is not None and exponent.size == 1 else None
    if base.dtype != "float64" or number not in (0.5, 2) or exponent.rank > base.rank:
        return NotImplemented
    return map_wide(g, (lambda a: elements.multiply(a, a)) if number == 2 else elements.OPERATORS["Sqrt"], base)


def _reduce(
    kind: str,
    g: Builder,
    x: Value,
    operand: Value | None = None,
    *,
    axes: tuple[int, ...] | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Any:
    if kind == "L2" and not x.is_float:
        return NotImplemented
    chosen = reduced_axes(g, x, operand, axes, noop_with_empty_axes)
    if kind in ("L1", "L2", "SumSquare"):
        x = map_wide(g, elements.absolute if kind == "L1" else lambda a: elements.multiply(a, a), x)
    combiner = kind if kind in _JOINS else "Sum"
    y = tensors.reduce(g, _JOINS[combiner], identity(combiner.lower(), x.dtype), x, chosen)
    if kind == "Mean":
        count = g.reshape(g.host_array([expr.product(x.shape[axis] for axis in chosen)]), ())
        y = map_wide(g, lambda total, n: elements.divide(total, elements.convert(n, x.dtype)), y, count)
    if kind == "L2":
        y = map_wide(g, elements.OPERATORS["Sqrt"], y)
    shape = [size for axis, size in enumerate(y.shape) if keepdims or axis not in chosen]
    return moved(g, lambda half: g.reshape(half, shape), y)


def _cumulative(combiner: str, g: Builder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    along = g.axis(g.ints(axis, "its axis")[0], x.rank)
    flipped = functools.partial(flipped_if, g, reverse, axis=along)
    totals = tensors.running(g, _JOINS[combiner], identity(combiner.lower(), x.dtype), moved(g, flipped, x), along)
    return moved(g, lambda half: flipped(g.slice(half, along, 0 if exclusive else 1, x.shape[along])), totals)


def _extreme_position(combiner: str, g: Builder, x: Value, *, axis: int = 0, **attributes: int) -> Value:
    extreme = tensors.reduce(g, _JOINS[combiner], identity(combiner.lower(), x.dtype), x, [g.axis(axis, x.rank)])
    found = map_to_word(g, lambda a, b: elements.equal(a, b) | elements.is_nan(a), x, extreme, dtype="int32")
    return standard(g, "ArgMax", 13, found, axis=axis, **attributes)


# Each may give NotImplemented for a form that it lacks.
COMPUTING: dict[str, Callable[..., Any]] = {
    **{op: functools.partial(_elementwise, function) for op, function in elements.OPERATORS.items()},
    **{op: functools.partial(_test, function) for op, function in elements.TESTS.items()},
    **{op: functools.partial(_variadic, _JOINS[op]) for op in ("Sum", "Max", "Min")},
    **{f"Reduce{kind}": functools.partial(_reduce, kind) for kind in (*_JOINS, "Mean", "L1", "L2", "SumSquare")},
    **{f"Cum{kind}": functools.partial(_cumulative, kind) for kind in ("Sum", "Prod")},
    **{f"Arg{kind}": functools.partial(_extreme_position, kind) for kind in ("Max", "Min")},
    "Cast": lambda g, x, *, to, **_: tensors.cast(g, x, numpy_type(to)),
    "CastLike": lambda g, x, like, **_: tensors.cast(g, x, like.dtype),
    "Clip": _clip,
    "Pow": _power,
}

# Operators that only move elements, and so can move each half -> the positions of the operands that hold them.
MOVING: dict[str, slice] = {
    **dict.fromkeys(
        "Compress DepthToSpace Expand Flatten Gather GatherElements GatherND Reshape ReverseSequence Slice "  # noqa: SIM905
        "SpaceToDepth Split Squeeze Tile Transpose Trilu Unsqueeze".split(),
        slice(1),
    ),
    **dict.fromkeys(("Pad", "ScatterElements", "ScatterND"), slice(0, 3, 2)),
    "Concat": slice(None),
    "ConstantOfShape": slice(0),
    "Where": slice(1, 3),
}


def move(op: str, convert: Callable[..., Any], g: Builder, *operands: Any, **attributes: Any) -> Any:
    """`convert` is the converter of `op`, and returns a sequence."""
    fill = attributes.get("value")
    if attributes.get("reduction", "none") != "none" or (isinstance(fill, float) and fill != 0):
        return NotImplemented
    places = [at for at in range(len(operands))[MOVING[op]] if operands[at] is not None]
    halves = {at: tensors.halves_of(g, operands[at]) for at in places}
    results = []
    for half in (0, 1):
        own = {"value": tensors.halves_of(g, fill)[half]} if isinstance(fill, Value) else {}
        parts = [halves[at][half] if at in halves else each for at, each in enumerate(operands)]
        results.append(convert(g, *parts, **attributes | own))
    dtype = fill.dtype if isinstance(fill, Value) else operands[places[0]].dtype
    return [tensors.joined(g, low, high, dtype) for low, high in zip(*results, strict=True)]
