"""onnxruntime's mixtures of experts. Each token is multiplied only by the experts that it is sent to."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ....ir import expr
from ....ir.expr import Operand, Term
from ....ir.graph import Operator
from ....ir.indexing import Lambda
from ...builder import Builder, Value
from ..registry import converts_microsoft
from .activations import gelu
from .block_quantized import unpack
from .elements import check_choice, check_rank, refuse_given
from .primitives import sorted_positions
from .quantization import dequantize

_ACTIVATIONS: dict[str, Callable[[Builder, Value], Value]] = {
    "identity": lambda _, x: x,
    "relu": lambda g, x: g.elementwise("relu", x),
    "relu2": lambda g, x: g.map(lambda v: v * v, g.elementwise("relu", x)),
    "gelu": functools.partial(gelu, approximate="tanh"),
    "geglu": functools.partial(gelu, approximate="tanh"),
    "silu": lambda g, x: x * g.elementwise("sigmoid", x),
}


@dataclass(frozen=True)
class _Layer:
    """One projection of every expert."""

    weights: Value  # [experts, inputs, outputs]
    bias: Value | None

    def apply(self, g: Builder, x: Value, chosen: Value) -> Value:
        """`x` has a row for each token, or one for each choice that a token has made."""
        (tokens, choices), (experts, depth, width) = chosen.shape, self.weights.shape
        is_shared = x.rank == 2

        def expert(pair: Term) -> Term:
            return chosen[pair // choices, pair % choices]

        def row(pair: Term, _: Term, k: Term) -> Term:
            return x[pair // choices, k] if is_shared else x[pair // choices, pair % choices, k]

        pairs = tokens * choices
        reads = {
            "a": Lambda.over({"batch": pairs, "m": 1, "k": depth}, row),
            "b": Lambda.over({"batch": pairs, "k": depth, "n": width}, lambda at, k, n: self.weights[expert(at), k, n]),
        }
        hooks = {name: g.inline(read) for name, read in reads.items()}
        product = g.new_value((pairs, 1, width), x.dtype)
        computation = Operator("matmul", hooks, {"out": g.tensor(product)}, repeated=("a", "b"))
        g.emit("expert_matmul", [x, self.weights, chosen], [product], computations=lambda: [computation])
        y = g.reshape(product, (tokens, choices, width))
        if self.bias is None:
            return y
        bias = g.conform(self.bias, (experts, width), "the sizes of its weights and biases")
        return g.compute(y.shape, y.dtype, lambda token, at, n: y[token, at, n] + bias[chosen[token, at], n])


def _mixture(
    g: Builder,
    x: Value,
    logits: Value,
    layers: tuple[_Layer, _Layer, _Layer | None],
    shares: Value | None = None,
    *,
    k: int = 1,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
    **others: Any,
) -> Value:
    refuse_given(g, use_sparse_mixer=use_sparse_mixer, **dict.fromkeys(others, True))
    check_choice(g, "activation_type", activation_type, (*_ACTIVATIONS, "swiglu"))
    check_choice(g, "swiglu_fusion", swiglu_fusion, (0, 1, 2))
    first, second, third = layers
    experts, inner, width = second.weights.shape
    rows = g.reshape(x, (expr.product(x.shape[:-1]), width))
    logits = g.conform(logits, (rows.shape[0], experts), "the sizes of router_probs, and its tokens and experts,")
    g.require((k > 0) & (k <= experts), "k is {}, but it has {} experts", k, experts)
    chosen = sorted_positions(g, logits, k, descending=True)

    hidden = first.apply(g, rows, chosen)
    linear = None if third is None else third.apply(g, rows, chosen)
    if linear is None and activation_type in ("swiglu", "geglu"):
        hidden = g.conform(hidden, (*chosen.shape, 2 * inner), "the width of fc1, and twice that of fc2,")
        starts, step = ((0, inner), 1) if swiglu_fusion == 2 else ((0, 1), 2)  # early exports interleave, and say 0
        hidden, linear = (g.slice(hidden, 2, start, inner, step) for start in starts)
    if activation_type == "swiglu" and linear is not None:
        limit = None if math.isinf(swiglu_limit) else swiglu_limit
        gate = hidden if swiglu_limit_after_activation else g.clip(hidden, None, limit)
        gate = gate * g.elementwise("sigmoid", gate * activation_alpha)
        hidden = g.clip(gate, None, limit) if swiglu_limit_after_activation else gate
        linear = g.clip(linear, None if limit is None else -limit, limit) + activation_beta
    else:
        hidden = _ACTIVATIONS[activation_type](g, hidden)
    hidden = g.conform(hidden if linear is None else hidden * linear, (*chosen.shape, inner), "its inner widths")
    answers = second.apply(g, hidden, chosen)

    offered = g.softmax(logits, 1) if shares is None else g.conform(shares, logits.shape)
    taken = g.compute(chosen.shape, x.dtype, lambda token, at: offered[token, chosen[token, at]])
    if normalize_routing_weights:
        total = g.reduce("sum", taken, [1], keepdims=True)
        taken = g.map(lambda share, whole: expr.select(expr.eq(whole, 0.0), 0.0, share / whole), taken, total)
    return g.reshape(g.reduce("sum", answers * g.unsqueeze(taken, [2]), [1]), x.shape)


def _by_input(g: Builder, weights: Value, depth: Term) -> Value:
    """Each expert's rows are its outputs, whichever way round the shape is written."""
    return g.transpose(g.reshape(weights, (weights.shape[0], -1, depth)), (0, 2, 1))


def _widths(g: Builder, x: Value, second: Value, per_element: int = 1) -> tuple[int, int]:
    """Of a token, and inside an expert."""
    check_rank(g, x, "its input", 2, 3)
    check_rank(g, second, "fc2_experts_weights", 3)
    width = x.shape[-1] if isinstance(x.shape[-1], int) else g.same(x.shape[-1], second.shape[1], "its widths")
    inner = second.shape[1] * second.shape[2] * per_element // width
    if not isinstance(width, int) or not isinstance(inner, int):
        g.refuse("the sizes of its experts are known only at run time", "fix them with import --dim or --shape")
    return width, inner


@converts_microsoft("MoE")
def mixture_of_experts(
    g: Builder,
    x: Value,
    logits: Value,
    weights1: Value,
    bias1: Value | None,
    weights2: Value,
    bias2: Value | None = None,
    weights3: Value | None = None,
    bias3: Value | None = None,
    **attributes: Any,
) -> Value:
    width, inner = _widths(g, x, weights2)
    third = None if weights3 is None else _Layer(_by_input(g, weights3, width), bias3)
    layers = _Layer(_by_input(g, weights1, width), bias1), _Layer(_by_input(g, weights2, inner), bias2), third
    return _mixture(g, x, logits, layers, **attributes)


@converts_microsoft("QMoE")
def quantized_mixture_of_experts(
    g: Builder,
    x: Value,
    logits: Value,
    weights1: Value,
    scales1: Value | None,
    bias1: Value | None,
    weights2: Value,
    scales2: Value | None = None,
    bias2: Value | None = None,
    weights3: Value | None = None,
    scales3: Value | None = None,
    bias3: Value | None = None,
    zeros1: Value | None = None,
    zeros2: Value | None = None,
    zeros3: Value | None = None,
    shares: Value | None = None,
    *float_scales: Value | None,
    accuracy_level: int = 0,  # the least precision allowed; float32 meets every level
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    **attributes: Any,
) -> Value:
    if quant_type != "int" or float_scales:
        g.refuse("its experts are not quantised to integers", "export the model with quant_type 'int'")
    refuse_given(g, weights_prepacked=weights_prepacked == 1)
    bits = [
        own or expert_weight_bits for own in (fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits)
    ]
    if not set(bits) <= {2, 4, 8}:
        g.refuse(f"weights of {min(set(bits) - {2, 4, 8})} bits are not supported", "quantise to 2, 4 or 8 bits")
    width, inner = _widths(g, x, weights2, 8 // bits[1])

    def weights(packed: Value, scales: Value | None, zeros: Value | None, depth: int, bits: int) -> Value:
        if scales is None:
            g.refuse("its weights have no scales")
        experts = packed.shape[0]
        rows = g.reshape(packed, (experts, -1, expr.ceil_div(depth * bits, 8)))
        levels, outputs = _by_input(g, unpack(g, rows, bits, depth), depth), rows.shape[1]
        block = depth if scales.rank < 3 else block_size or depth // scales.shape[2]
        blocks = expr.ceil_div(depth, block)
        steps = g.transpose(g.reshape(scales, (experts, outputs, blocks)), (0, 2, 1))
        if zeros is not None:  # packed along their last axis
            zeros = _by_input(g, unpack(g, zeros, bits, outputs if zeros.rank == 2 else blocks), blocks)
            zeros = g.conform(zeros, steps.shape, "the sizes of its scales and zero points")

        def zero_at(expert: Term, k: Term, n: Term) -> Operand:
            return 2 ** (bits - 1) if zeros is None else zeros[expert, k // block, n]

        return dequantize(g, levels, lambda expert, k, n: steps[expert, k // block, n], zero_at, x.dtype)

    first = _Layer(weights(weights1, scales1, zeros1, width, bits[0]), bias1)
    second = _Layer(weights(weights2, scales2, zeros2, inner, bits[1]), bias2)
    third = None if weights3 is None else _Layer(weights(weights3, scales3, zeros3, width, bits[2]), bias3)
    return _mixture(g, x, logits, (first, second, third), shares, **attributes)
