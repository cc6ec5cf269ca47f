"""If, Loop and Scan."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import onnx

from ....ir import expr
from ....ir.expr import Expr, Term
from ....ir.rewrite import symbols
from ...builder import Builder
from ...builder.branches import branch, follow
from ...builder.loops import Body, for_each_rank, known_symbols, loop
from ...builder.rows import flipped_if, item
from ...builder.value import Choice, Value
from ..registry import converts
from ..sequence_loops import loop_with_sequences
from ..walk import Subgraph

_ENDLESS = 2**31 - 1  # exporters write a while loop as one of INT64_MAX turns


@converts("If")
def if_then_else(g: Builder, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Any]:
    return branch(g, _truth(g, condition), then_branch, else_branch)


def _truth(g: Builder, condition: Value | Choice) -> Term:
    def truth(value: Value) -> Term:
        return g.host_value(g.cast(value, "bool"))

    if isinstance(condition, Value):
        return truth(condition)
    (scalar,) = follow(g, condition, lambda each: [g.lift(truth(each), "bool")])
    return truth(scalar)


@converts("Loop")
def repeat(
    g: Builder, limit: Value | None = None, condition: Value | None = None, *carried: Any, body: Subgraph
) -> list[Any]:
    def turn(number: Term, values: Sequence[Any]) -> tuple[Term, Sequence[Any], Sequence[Value]]:
        going, *results = body(g.lift(number, "int64"), g.constant(True), *values)
        return _truth(g, going), results[: len(values)], results[len(values) :]

    g.require(limit is None or limit.dtype == "int64", "its number of turns must be of type int64")
    turns = None if limit is None else g.host_value(limit, hint=16)
    endless = isinstance(turns, int) and turns >= _ENDLESS
    run = loop if all(isinstance(value, Value) for value in carried) else loop_with_sequences
    start = True if condition is None else _truth(g, condition)
    known = known_symbols(g)

    def all_turns(each_turn: Body) -> list[Any]:
        results = run(g, None if endless else turns, start, carried, each_turn)
        stacks = zip(results[len(carried) :], body.graph.output[1 + len(carried) :], strict=True)
        return [*results[: len(carried)], *(_declared_if_empty(g, *each, known) for each in stacks)]

    return for_each_rank(g, all_turns, turn)


def _declared_if_empty(g: Builder, stack: Value, row: onnx.ValueInfoProto, known: set[str]) -> Value:
    """With no turn to compute a row's size, it is the one that the body declares, as in onnxruntime."""
    count, *sizes = stack.shape
    declared = [each.dim_value for each in row.type.tensor_type.shape.dim]
    if len(declared) != len(sizes):
        return stack
    for axis, (size, stated) in enumerate(zip(sizes, declared, strict=True)):
        if stated > 0 and isinstance(size, Expr) and any(each.name not in known for each in symbols(size)):
            sizes[axis] = expr.select(expr.eq(count, 0), stated, size)
    return g.reshape(stack, [count, *sizes])


@converts("Scan", since=9)
def scan(
    g: Builder,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: tuple[int, ...] = (),
    scan_input_directions: tuple[int, ...] = (),
    scan_output_axes: tuple[int, ...] = (),
    scan_output_directions: tuple[int, ...] = (),
) -> list[Value]:
    g.require(0 < num_scan_inputs <= len(inputs), "num_scan_inputs is not between 1 and its number of inputs")
    states, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    axes = [g.axis(axis, x.rank) for x, axis in zip(scanned, scan_input_axes or [0] * len(scanned), strict=True)]
    lengths = [x.shape[axis] for x, axis in zip(scanned, axes, strict=True)]
    length = functools.reduce(lambda a, b: g.same(a, b, "the scanned lengths"), lengths)

    def turn(number: Term, values: Sequence[Any]) -> tuple[Term, Sequence[Any], Sequence[Value]]:
        rows = [
            item(g, x, length - 1 - number if backward else number, axis)
            for x, axis, backward in zip(scanned, axes, scan_input_directions or [0] * len(axes), strict=True)
        ]
        results = body(*values, *rows)
        return True, results[: len(values)], results[len(values) :]

    def run(each_turn: Body) -> list[Value]:
        results = loop(g, length, True, states, each_turn)
        stacks, zeros = results[len(states) :], [0] * (len(results) - len(states))
        placed = zip(stacks, scan_output_axes or zeros, scan_output_directions or zeros, strict=True)
        return results[: len(states)] + [_placed(g, *each) for each in placed]

    return for_each_rank(g, run, turn)


def _placed(g: Builder, stack: Value, axis: int, backward: int) -> Value:
    order = list(range(1, stack.rank))
    order.insert(g.axis(axis, stack.rank), 0)
    return g.transpose(flipped_if(g, backward, stack, 0), order)


@converts("Scan", since=8)
def scan_batches(
    g: Builder,
    lengths: Value | None,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: tuple[int, ...] = (),
) -> list[Value]:
    """Opset 8 puts a batch axis before every operand."""
    if lengths is not None:
        g.refuse("sequence_lens is not supported", "export the model with opset 9 or later")
    batch = functools.reduce(lambda a, b: g.same(a, b, "the batch sizes"), [x.shape[0] for x in inputs])

    def turn(number: Term, _: Sequence[Any]) -> tuple[Term, Sequence[Any], Sequence[Value]]:
        rows = [item(g, x, number) for x in inputs]
        return True, (), scan(g, *rows, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)

    return loop(g, batch, True, (), turn)
