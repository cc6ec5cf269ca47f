"""A reduction over more than a binding holds: each run of its axis is reduced alone, and a map joins the results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import cast

from ...ir import expr
from ...ir.expr import Term
from ...ir.indexing import coordinates, flatten
from ...ir.program import Kernel, Write
from ...ir.rewrite import substitute
from ...kernels.codegen.hooks import result_type
from .cutting import as_map, narrowed, pruned, with_buffer


def in_runs(kernel: Kernel, run: Term, number: Term, buffer: str) -> tuple[Kernel, Kernel]:
    """A `reduce` or `moments` that stores its result as that of the run `number`, and the map that joins all runs."""
    write, length = kernel.writes["out"], kernel.reads["x"].shape[1]
    result, index = expr.result(result_type(write)), coordinates(write.axes)
    runs = expr.ceil_div(length, run)

    def offset(at: Term, *position: Term) -> Term:
        return flatten((position[0], at, *position[1:]), (write.shape[0], runs, *write.shape[1:]))

    def partial(at: Term, *position: Term) -> Term:
        return expr.load(buffer, result.dtype, [offset(at, *position)])

    def average(element: Callable[[Term], Term]) -> Term:
        def weighted(at: Term) -> Term:
            return element(at) * expr.cast(expr.minimum(length - at * run, run), "float32")

        return expr.apply("div", expr.reduce("sum", [runs], weighted), expr.cast(length, "float32"))

    if kernel.kind == "reduce":
        joined = expr.reduce(cast("expr.Combiner", kernel.attrs["combiner"]), [runs], lambda at: partial(at, *index))
    else:
        n, group, which = index
        mean = average(lambda at: partial(at, n, group, 0))

        def spread(at: Term) -> Term:
            """A run's variance with its epsilon, about the mean of all."""
            deviation, distance = expr.apply("div", 1.0, partial(at, n, group, 1)), partial(at, n, group, 0) - mean
            return deviation * deviation + distance * distance

        joined = expr.select(expr.eq(which, 0), mean, expr.apply("rsqrt", average(spread)))
    kernel = with_buffer(kernel, buffer, result.dtype)
    alone = pruned(replace(kernel, writes={"out": Write(write.axes, buffer, offset(number, *index), result)}))
    return alone, as_map(kernel, replace(write, value=substitute(write.value, {result: joined})))


def over_one_run(kernel: Kernel, run: Term, number: Term) -> Kernel:
    x = kernel.reads["x"]
    count = expr.clamp(x.shape[1] - number * run, 0, run)
    return replace(kernel, reads={"x": narrowed(x, 1, number * run, count)})
