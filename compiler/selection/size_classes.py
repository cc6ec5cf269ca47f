"""The sizes at which a dynamic kernel gets a choice of its own, so that one build is fast at 1 token and at 512."""

from __future__ import annotations

import dataclasses

from ..ir import expr
from ..ir.evaluate import evaluate
from ..ir.expr import Expr, Term
from ..ir.program import Kernel
from ..kernels.family import Workload
from .tasks import index_symbols

LENGTHS = (1, 16, 128, 512, 4096)  # of a single dynamic axis, such as tokens
SIDE_SCALES = (0.25, 4.0)  # of several that grow together, such as a picture's sides


def dynamic_elements(kernel: Kernel) -> Term:
    """The number by which the host program tells a kernel's sizes apart. It is an int if they are static."""
    shapes = [write.shape for write in kernel.writes.values()] + [read.shape for read in kernel.reads.values()]
    dynamic = [[extent for extent in shape if isinstance(extent, Expr)] for shape in shapes]
    return expr.product(next(filter(None, dynamic), []))


def other_sizes(typical: Workload) -> list[Workload]:
    """The same kernel at smaller and larger sizes, within the bounds of its symbols."""
    symbols = index_symbols(dynamic_elements(typical.kernel))
    if not symbols:
        return []
    sizes = {symbol: typical.size(symbol) for symbol in symbols}
    long = [symbol for symbol in symbols if sizes[symbol] > 1]
    if len(long) > 1:
        changes = [{symbol: round(sizes[symbol] * scale) for symbol in long} for scale in SIDE_SCALES]
    else:
        main = long[0] if long else _innermost(typical.kernel, symbols)
        others = [symbol for symbol in symbols if symbol is not main]
        # Past the bound of the main axis, as a model's longest sequence is, the batch grows instead.
        changes = [
            {main: length} | {other: max(1, length // max(1, _bounded(main, length))) for other in others[:1]}
            for length in LENGTHS
        ]
    return [
        dataclasses.replace(
            typical, sizes={**typical.sizes, **{symbol.name: _bounded(symbol, size) for symbol, size in change.items()}}
        )
        for change in changes
    ]


def _innermost(kernel: Kernel, symbols: list[Expr]) -> Expr:
    extents = [extent for write in kernel.writes.values() for extent in write.shape]
    return [symbols[-1], *(each for each in index_symbols(*extents) if each in symbols)][-1]


def _bounded(symbol: Expr, size: int) -> int:
    return evaluate(symbol, {}, default=max(size, 1))
