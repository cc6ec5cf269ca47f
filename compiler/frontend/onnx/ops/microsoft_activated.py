"""Conv and Gemm with an activation, as in a model that onnxruntime has optimised and saved."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...builder import Builder, Value
from ..registry import converts_microsoft
from .elements import check_choice, standard

_OPSET = 10  # the last in which Clip's bounds are attributes
_PARAMETERS = {
    "Relu": (), "Sigmoid": (), "Tanh": (), "Softplus": (), "Softsign": (), "Clip": ("min", "max"), "Elu": ("alpha",),
    "LeakyRelu": ("alpha",), "ThresholdedRelu": ("alpha",), "HardSigmoid": ("alpha", "beta"),
}  # fmt: skip


@converts_microsoft("FusedConv")
def fused_conv(
    g: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    **attributes: Any,
) -> Value:
    y = standard(g, "Conv", _OPSET, x, w, bias, **attributes)
    return _activated(g, y if residual is None else y + residual, activation, activation_params)


@converts_microsoft("FusedGemm")
def fused_gemm(
    g: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    **attributes: Any,
) -> Value:
    parameters = [each for each in (activation_alpha, activation_beta) if each is not None]
    return _activated(g, standard(g, "Gemm", _OPSET, a, b, c, **attributes), activation, parameters)


def _activated(g: Builder, x: Value, activation: str, parameters: Sequence[float]) -> Value:
    if not activation:
        return x
    check_choice(g, "its activation", activation, _PARAMETERS)
    names = _PARAMETERS[activation]
    g.require(len(parameters) == len(names), "its activation takes {} parameters", len(names))
    return standard(g, activation, _OPSET, x, **dict(zip(names, parameters, strict=True)))
