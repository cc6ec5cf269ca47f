"""RNN, GRU and LSTM. The inputs of all steps go through one matrix product; the host program loops over the rest."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ....ir import expr
from ....ir.expr import Term
from ...builder import Builder, Value
from ...builder.loops import loop
from ...builder.rows import flipped_if, item
from ..registry import converts, converts_microsoft
from . import activations as functions
from .elements import check_choice, check_rank
from .quantization import dequantize
from .selection import split_into

Activation: TypeAlias = Callable[[Value], Value]

# name -> the function, and the parameters that it takes from activation_alpha and activation_beta
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[str, ...]]] = {
    "relu": (lambda g, x: g.elementwise("relu", x), ()),
    "tanh": (lambda g, x: g.elementwise("tanh", x), ()),
    "sigmoid": (lambda g, x: g.elementwise("sigmoid", x), ()),
    "affine": (lambda _, x, alpha=1.0, beta=0.0: x * alpha + beta, ("alpha", "beta")),
    "scaledtanh": (lambda g, x, alpha=1.0, beta=1.0: g.elementwise("tanh", x * beta) * alpha, ("alpha", "beta")),
    "hardsigmoid": (functions.hard_sigmoid, ("alpha", "beta")),
    "leakyrelu": (functions.leaky_relu, ("alpha",)),
    "thresholdedrelu": (functions.thresholded_relu, ("alpha",)),
    "elu": (functions.elu, ("alpha",)),
    "softsign": (functions.softsign, ()),
    "softplus": (functions.softplus, ()),
}


@dataclass(frozen=True)
class _Direction:
    """What a cell needs of one direction."""

    g: Builder
    number: int
    weights: Value  # [hidden, gates * hidden]
    bias: Value  # of the recurrent product
    activations: Sequence[Activation]
    clip: float | None

    def gate(self, activation: int, x: Value) -> Value:
        return self.activations[activation](x if self.clip is None else self.g.clip(x, -self.clip, self.clip))

    def parts(self, x: Value, *counts: int) -> list[Value]:
        """`x` split along its last axis, each part as wide as so many gates."""
        return split_into(self.g, x, -1, [count * self.weights.shape[0] for count in counts])


# (the direction, the step's projected input, the states) -> the next states, of which the first is the output
Cell: TypeAlias = Callable[[_Direction, Value, Sequence[Value]], list[Value]]


def _activations(g: Builder, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    waiting = {"alpha": list(alphas), "beta": list(betas)}
    result: list[Activation] = []
    for name in map(str.lower, names):
        check_choice(g, "an activation", name, _ACTIVATIONS)
        function, parameters = _ACTIVATIONS[name]
        result.append(functools.partial(function, g, **{p: waiting[p].pop(0) for p in parameters if waiting[p]}))
    return result


def _recur(
    g: Builder,
    cell: Cell,
    gates: int,
    defaults: tuple[str, ...],
    operands: tuple[Value, Value, Value, Value | None, Value | None],
    initial: Sequence[Value | None],
    *,
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Value]:
    x, w, r, bias, lengths = operands
    check_choice(g, "direction", direction, ("forward", "reverse", "bidirectional"))
    check_rank(g, x, "its input", 3)
    check_rank(g, r, "its input R", 3)
    backward = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    count, hidden = len(backward), hidden_size or r.shape[2]
    names = activations or defaults * count
    g.require(len(names) >= len(defaults) * count, "it needs {} activations", len(defaults) * count)
    chosen = _activations(g, names, activation_alpha, activation_beta)

    def time_first(value: Value) -> Value:
        return g.transpose(value, (1, 0, 2)) if layout else value

    x = time_first(x)
    batch = x.shape[1]
    w = g.conform(w, (count, gates * hidden, g.same(w.shape[-1], x.shape[2], "the input sizes")), "the sizes of W")
    r = g.conform(r, (count, gates * hidden, hidden), "the sizes of R")
    bias = g.full((count, 2 * gates * hidden), 0, x.dtype) if bias is None else bias
    bias = g.conform(bias, (count, 2 * gates * hidden), "the sizes of B")
    lengths = None if lengths is None else g.conform(lengths, [batch], "the batch sizes")
    shape = (count, batch, hidden)
    starts = [g.full(shape, 0, x.dtype) if each is None else g.conform(time_first(each), shape) for each in initial]
    results = []
    for number, is_backward in enumerate(backward):
        input_bias, own_bias = split_into(g, item(g, bias, number), 0, [gates * hidden] * 2)
        weights, own_activations = g.transpose(item(g, r, number)), chosen[number * len(defaults) :]
        own = _Direction(g, number, weights=weights, bias=own_bias, activations=own_activations, clip=clip)
        projected = x @ g.transpose(item(g, w, number)) + input_bias
        states = [item(g, each, number) for each in starts]
        results.append(_one_way(g, functools.partial(cell, own), projected, states, lengths, is_backward))
    *finals, outputs = zip(*results, strict=True)
    y = g.concat([g.unsqueeze(each, [1]) for each in outputs], 1)
    stacked = [time_first(g.concat([g.unsqueeze(each, [0]) for each in final], 0)) for final in finals]
    return [g.transpose(y, (2, 0, 1, 3)) if layout else y, *stacked]


def _one_way(
    g: Builder,
    cell: Callable[[Value, Sequence[Value]], list[Value]],
    projected: Value,
    states: Sequence[Value],
    lengths: Value | None,
    is_backward: bool,
) -> list[Value]:
    """The last states, then the outputs of all steps. Past a sequence's length, states stay and outputs are zero."""
    steps, batch, _ = projected.shape
    shape = states[0].shape

    def lasts_past(time: Term, lengths: Value) -> Value:
        def element(n: Term, _: Term) -> Term:
            return time < g.position(lengths[n], steps + 1, "a sequence length", wraps=False)

        return g.compute((batch, 1), "bool", element)

    def turn(number: Term, held: Sequence[Any]) -> tuple[Term, Sequence[Any], Sequence[Value]]:
        time = steps - 1 - number if is_backward else number
        following = [g.conform(each, shape) for each in cell(item(g, projected, time), held)]
        output = following[0]
        if lengths is not None:
            is_live = lasts_past(time, lengths)
            following = [g.where(is_live, new, old) for new, old in zip(following, held, strict=True)]
            output = g.where(is_live, output, 0.0)
        return True, following, [output] if g.wants(0) else []

    results = loop(g, steps, True, states, turn)
    finals = results[: len(states)]
    if lengths is not None:
        finals = [g.where(lasts_past(0, lengths), each, 0.0) for each in finals]
    y = results[-1] if g.wants(0) else g.full((steps, *shape), 0, projected.dtype)
    return [*finals, flipped_if(g, is_backward, y, 0)]


@converts("RNN", since=7)
def simple_network(
    g: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    def cell(own: _Direction, given: Value, states: Sequence[Value]) -> list[Value]:
        return [own.gate(0, states[0] @ own.weights + own.bias + given)]

    return _recur(g, cell, 1, ("tanh",), (x, w, r, bias, lengths), [initial_h], **attributes)


@converts("GRU", since=7)
def gated_recurrent_unit(
    g: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Value]:
    def cell(own: _Direction, given: Value, states: Sequence[Value]) -> list[Value]:
        (h,), (for_gates, for_candidate) = states, own.parts(given, 2, 1)
        if linear_before_reset:
            gating, recalled = own.parts(h @ own.weights + own.bias, 2, 1)
            update, reset = own.parts(own.gate(0, gating + for_gates), 1, 1)
            recalled = reset * recalled
        else:
            weights, biases = own.parts(own.weights, 2, 1), own.parts(own.bias, 2, 1)
            update, reset = own.parts(own.gate(0, h @ weights[0] + biases[0] + for_gates), 1, 1)
            recalled = (reset * h) @ weights[1] + biases[1]
        return [(1.0 - update) * own.gate(1, recalled + for_candidate) + update * h]

    return _recur(g, cell, 3, ("sigmoid", "tanh"), (x, w, r, bias, lengths), [initial_h], **attributes)


@converts("LSTM", since=7)
def long_short_term_memory(
    g: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Value]:
    if peepholes is not None:
        g.require(expr.eq(peepholes.shape[0], r.shape[0]), "P and R differ in their number of directions")

    def cell(own: _Direction, given: Value, states: Sequence[Value]) -> list[Value]:
        h, c = states
        sums = own.parts(h @ own.weights + own.bias + given, 1, 1, 1, 1)  # input, output, forget, candidate

        def gate(which: int, memory: Value) -> Value:
            if peepholes is None:
                return own.gate(0, sums[which])
            return own.gate(0, sums[which] + own.parts(item(g, peepholes, own.number), 1, 1, 1)[which] * memory)

        admit = gate(0, c)
        c = (1.0 - admit if input_forget else gate(2, c)) * c + admit * own.gate(1, sums[3])
        return [gate(1, c) * own.activations[2](c), c]

    operands = (x, w, r, bias, lengths)
    return _recur(g, cell, 4, ("sigmoid", "tanh", "tanh"), operands, [initial_h, initial_c], **attributes)


@converts_microsoft("DynamicQuantizeLSTM")
def quantized_long_short_term_memory(
    g: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    initial_h: Value | None,
    initial_c: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero_point: Value,
    r_scale: Value,
    r_zero_point: Value,
    **attributes: Any,
) -> list[Value]:
    """onnxruntime also rounds the input and each state to 8 bits. Here they stay floats."""

    def weights(levels: Value, scale: Value, zero_point: Value) -> Value:
        """From [directions, inputs, gates], with a scale for each direction or for each of its columns."""
        check_rank(g, levels, "each of its weights", 3)

        def at(parameter: Value) -> Callable[..., Term]:
            check_rank(g, parameter, "each scale and zero point", 1, 2)
            parameter = g.conform(parameter, levels.shape[::2][: parameter.rank], "the sizes of weights and scales")
            return lambda direction, _, column: parameter[(direction, column)[: parameter.rank]]

        return g.transpose(dequantize(g, levels, at(scale), at(zero_point), "float32"), (0, 2, 1))

    w, r = weights(w, w_scale, w_zero_point), weights(r, r_scale, r_zero_point)
    return long_short_term_memory(g, x, w, r, bias, lengths, initial_h, initial_c, peepholes, **attributes)
