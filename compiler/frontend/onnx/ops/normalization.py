"""Softmax, and the batch and layer norms."""

from __future__ import annotations

import functools

from ...builder import Builder, Value
from ...builder.rows import over_trailing_axes
from ..registry import converts
from .linear import per_channel


def _over_one_axis(op: str, g: Builder, x: Value, *, axis: int = -1) -> Value:
    return g.softmax(x, axis, op)


def _over_trailing_axes(op: str, g: Builder, x: Value, *, axis: int = 1) -> Value:
    return over_trailing_axes(g, x, axis, functools.partial(g.softmax, op=op))


for _name, _op in (("Softmax", "softmax"), ("LogSoftmax", "log_softmax")):
    converts(_name)(functools.partial(_over_trailing_axes, _op))
    converts(_name, since=13)(functools.partial(_over_one_axis, _op))


@converts("LayerNormalization")  # onnxruntime had it in the default domain before ONNX did
def layer_normalization(
    g: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Value, ...]:
    axis = g.axis(axis, x.rank)
    g.require(x.is_float, "its input must be of a float type")
    y = g.node("layer_norm", [x], x.shape, axis=axis, epsilon=epsilon) * scale
    y = g.conform(y if bias is None else y + bias, x.shape)
    if not (g.wants(1) or g.wants(2)):
        return (y,)
    mean, variance = _moments(g, g.cast(x, "float32"), tuple(range(axis, x.rank)))
    return y, mean, g.elementwise("rsqrt", variance + epsilon)


@converts("BatchNormalization", since=7)
def batch_normalization(
    g: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> tuple[Value, ...]:
    shape = x.shape
    running: tuple[Value, ...] = ()
    x = g.unsqueeze(x, [1]) if x.rank == 1 else x
    if training_mode:
        moments = [g.reshape(each, mean.shape) for each in _moments(g, x, (0, *range(2, x.rank)))]
        running = tuple(
            old * momentum + new * (1 - momentum) for old, new in zip((mean, variance), moments, strict=True)
        )
        mean, variance = moments
    scale, bias, mean, variance = (g.cast(each, "float32") for each in (scale, bias, mean, variance))
    factor = scale / g.elementwise("sqrt", variance + epsilon)
    factor, shift = (per_channel(g, each, x) if spatial else each for each in (factor, bias - mean * factor))
    return g.reshape(x * factor + shift, shape), *running


def _moments(g: Builder, x: Value, axes: tuple[int, ...]) -> tuple[Value, Value]:
    mean = g.reduce("mean", x, axes, keepdims=True)
    centred = x - mean
    return mean, g.reduce("mean", centred * centred, axes, keepdims=True)
