"""onnxruntime's layers that carry a state of fixed size from token to token, as in Gated DeltaNet and Mamba."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....ir import expr
from ....ir.expr import Term
from ...builder import Builder, Value
from ...builder.loops import loop
from ..registry import converts_microsoft
from .elements import check_choice, check_rank, fixed_size, real, refuse_given
from .linear import with_bias


@converts_microsoft("CausalConvWithState")
def causal_conv_with_state(
    g: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
    ndim: int = 1,
    input_channel_offset: int = 0,
    input_channels: int = 0,
    state_channels_last: int = -1,
    state_length: int = 0,
    state_update_capacity: int = 0,
    state_window: int = 0,
) -> tuple[Value, Value]:
    refuse_given(g, input_channel_offset=input_channel_offset, input_channels=input_channels, state_window=state_window)
    refuse_given(g, state_channels_last=state_channels_last not in (-1, channels_last), state_length=state_length)
    refuse_given(g, state_update_capacity=state_update_capacity)
    check_choice(g, "ndim", ndim, (1,))
    check_choice(g, "activation", activation, ("none", "silu", "swish"))
    check_rank(g, weights, "its weight", 3)
    g.require(dilation > 0, "its dilation is {}", dilation)
    channels, taps = weights.shape[0], fixed_size(g, weights.shape[2], "the size of its kernel")
    kernel = g.conform(weights, (channels, 1, taps))

    def to_channels_first(value: Value) -> Value:
        if channels_last:
            value = g.transpose(g.reshape(value, (*value.shape[:2], channels)), (0, 2, 1))
        return g.conform(value, (x.shape[0], channels, value.shape[-1]), "its batch sizes and channels")

    def to_own_layout(value: Value) -> Value:
        if not channels_last:
            return value
        return g.reshape(g.transpose(value, (0, 2, 1)), (x.shape[0], value.shape[2], *x.shape[2:]))

    new, reach = to_channels_first(x), (taps - 1) * dilation
    shape = (*new.shape[:2], reach)
    before = g.full(shape, 0, x.dtype) if past is None else g.conform(to_channels_first(past), shape)
    joined = g.concat([before, new], 2)

    def element(n: Term, c: Term, t: Term) -> Term:
        return expr.combine("sum", [joined[n, c, t + tap * dilation] * kernel[c, 0, tap] for tap in range(taps)])

    y = with_bias(g, g.compute(new.shape, x.dtype, element), bias)
    y = y if activation == "none" else g.map(lambda v: v * expr.apply("sigmoid", v), y)
    return to_own_layout(y), to_own_layout(g.slice(joined, 2, new.shape[2], reach))


@converts_microsoft("LinearAttention")
def linear_attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    past: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    chunk_size: int = 64,  # a hint, which changes no result
    scale: float = 0.0,
    state_window: int = 0,
    update_rule: str = "gated_delta",
) -> tuple[Value, Value]:
    refuse_given(g, state_window=state_window)
    check_choice(g, "update_rule", update_rule, ("linear", "gated", "delta", "gated_delta"))
    check_rank(g, query, "its query", 3)
    batch, length, _ = query.shape
    heads, outputs = kv_num_heads, max(q_num_heads, kv_num_heads)

    def with_heads(x: Value, count: Term) -> Value:
        x = g.conform(x, (batch, length, x.shape[-1]), "its batch sizes and lengths")
        return g.reshape(x, (batch, length, count, x.shape[2] // count))

    q, v = with_heads(query, q_num_heads), with_heads(value, heads)
    depth, channels = q.shape[3], v.shape[3]
    k = with_heads(key, key.shape[-1] // depth)  # several heads may share a key
    for few, many in ((q_num_heads, outputs), (heads, outputs), (k.shape[2], heads)):
        g.require(expr.eq(many % few, 0), "{} heads cannot share {} heads", many, few)
    g.require(expr.eq(k.shape[3], depth), "its keys have a depth of {}, and its queries {}", k.shape[3], depth)
    g.require(decay is not None or "gated" not in update_rule, f"the rule {update_rule} needs decay")
    g.require(beta is not None or "delta" not in update_rule, f"the rule {update_rule} needs beta")
    fade = g.elementwise("exp", with_heads(decay, heads)) if decay is not None and "gated" in update_rule else None
    if fade is not None:
        g.require(expr.eq(fade.shape[3], 1) | expr.eq(fade.shape[3], depth), "its decay fits neither heads nor keys")
    rate = g.conform(beta, (batch, length, beta.shape[-1])) if beta is not None and "delta" in update_rule else None
    if rate is not None:
        g.require(expr.eq(rate.shape[2], 1) | expr.eq(rate.shape[2], heads), "its beta does not fit its heads")
    shape = (batch, heads, depth, channels)
    factor = real(scale) if scale else 1.0 / real(expr.apply("sqrt", real(depth)))

    def turn(t: Term, carried: Sequence[Any]) -> tuple[Term, Sequence[Any], Sequence[Value]]:
        (state,) = carried

        def faded(n: Term, h: Term, i: Term, j: Term) -> Term:
            held: Term = state[n, h, i, j]
            return held if fade is None else held * fade[n, t, h, expr.minimum(i, fade.shape[3] - 1)]

        def key_at(n: Term, h: Term, i: Term) -> Term:
            return k[n, t, h // (heads // k.shape[2]), i]

        def news(n: Term, h: Term, j: Term) -> Term:
            if rate is None:
                return v[n, t, h, j]
            recalled = expr.reduce("sum", [depth], lambda i: faded(n, h, i, j) * key_at(n, h, i))
            return (v[n, t, h, j] - recalled) * rate[n, t, expr.minimum(h, rate.shape[2] - 1)]

        written = g.compute((batch, heads, channels), value.dtype, news)
        following = g.compute(
            shape, state.dtype, lambda n, h, i, j: faded(n, h, i, j) + key_at(n, h, i) * written[n, h, j]
        )

        def read(n: Term, h: Term, j: Term) -> Term:
            asking, holding = h // (outputs // q_num_heads), h // (outputs // heads)
            return expr.reduce("sum", [depth], lambda i: q[n, t, asking, i] * following[n, holding, i, j]) * factor

        return True, [following], [g.compute((batch, outputs, channels), query.dtype, read)]

    first = g.full(shape, 0, query.dtype) if past is None else g.conform(past, shape, "the sizes of its state")
    last, steps = loop(g, length, True, [first], turn)
    return g.reshape(g.transpose(steps, (1, 0, 2, 3)), (batch, length, outputs * channels)), last
