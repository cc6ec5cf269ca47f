"""Operators that make tensors from nothing but attributes and shapes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from webgpu_compile.runtime.errors import ModelError

from ....ir import expr
from ....ir.expr import Term
from ...builder import Builder
from ...builder.value import CONSTANT_ELEMENTS, Value
from ..registry import converts


@converts("Constant")
def constant(
    g: Builder,
    *,
    value: Value | None = None,
    sparse_value: Value | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: tuple[int, ...] | None = None,
) -> Value:
    for tensor in (value, sparse_value):
        if tensor is not None:
            return tensor
    for numbers, dtype in (
        (value_float, "float32"),
        (value_floats, "float32"),
        (value_int, "int64"),
        (value_ints, "int64"),
    ):
        if numbers is not None:
            return g.constant(numbers, dtype)
    raise ModelError("it has no value")


@converts("Identity")
def identity(g: Builder, x: Any) -> tuple[Any]:
    return (x,)


@converts("ConstantOfShape", since=9)
def constant_of_shape(g: Builder, shape: Value, *, value: Value | None = None) -> Value:
    fill = g.constant(0, "float32") if value is None else g.reshape(value, ())
    return g.expand(fill, g.host_values(shape))


@converts("Shape")
def shape_of(g: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return g.host_array(x.shape[start:end])


@converts("Size")
def size_of(g: Builder, x: Value) -> Value:
    return g.lift(x.size, "int64")


@converts("Range", since=11)
def arange(g: Builder, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    first, end, step = g.host_value(start, hint=0), g.host_value(limit, hint=128), g.host_value(delta)
    g.require(expr.ne(step, 0), "its step is zero")
    count: Term
    if all(each.recipe is not None for each in (start, limit, delta)):
        low, high, stride = (g.array(each).reshape(())[()] for each in (start, limit, delta))
        count = max(math.ceil(float(high - low) / float(stride)) if start.is_float else -((first - end) // step), 0)
        if isinstance(count, int) and count <= CONSTANT_ELEMENTS:
            return g.constant(low.item() + np.arange(count) * stride.item(), start.dtype)
    elif start.is_float:
        steps = expr.wrap(expr.apply("div", end - first, step))
        is_size = steps.op == "cast" and steps.args[0].dtype == "index"  # a size, which should stay that very size
        count = expr.maximum(steps.args[0] if is_size else expr.cast(expr.apply("ceil", steps), "index"), 0)
    else:
        count = expr.maximum(-((first - end) // step), 0)
    if not start.is_float:
        for bound in (first, first + (count - 1) * step):
            cause = "the integer {} does not fit in the 32 bits that WebGPU has"
            g.require(expr.eq(count, 0) | ((bound >= -(2**31)) & (bound < 2**31)), cause, bound)
    return g.compute([count], start.dtype, lambda i: first + i * step, op="arange")
