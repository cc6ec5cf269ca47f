"""Which maps are computed where they are read, and which are stored."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Callable, Hashable, Mapping, Set
from dataclasses import dataclass, field

from ...ir import expr, polynomial
from ...ir.expr import Expr, Term
from ...ir.graph import TRAILING_PADDING, Map, Operator, Tensor
from ...ir.indexing import Lambda, coordinates
from ...ir.rewrite import has_reduction, nodes
from ..statements import Statement, index_of, loads_in
from .epilogues import Epilogue

# Packed weights stay packed, whatever it costs to widen them, and a mask would take room for every pair of tokens.
# A count of padding costs less to repeat than to dispatch.
_NEVER_STORED = ("dequantize", "visibility", TRAILING_PADDING)
_SMALL_FORMULA = 32  # nodes; recomputing this much costs less than a load
_MOST_PRINTED = 2000  # nodes in one hook
_DEEPEST = 120  # the printer recurses this far
_BRANCH_DEPTH = 3  # what a branch counts towards that: Tint refuses about 60 nested ones


@dataclass
class _Demand:
    """How a tensor is asked for."""

    places: set[Hashable] = field(default_factory=set)  # each is one kernel reading it at one index
    repeated: bool = False  # some place reads an element many times
    crowded: bool = False  # some place is a hook or a loop, which should hold no loop of its own


def find_stored(
    statements: list[Statement],
    epilogues: list[Epilogue],
    exported: Set[str],
    tensors: Mapping[str, Tensor],
    size: Callable[[Term], int],
) -> set[str]:
    """The results of maps outside epilogues that get a buffer: those that inlining would compute more than once."""
    anchors = {statement: epilogue.anchor for epilogue in epilogues for statement in epilogue.statements}
    demands: dict[str, _Demand] = defaultdict(_Demand)
    stored = set()

    def pass_on(demand: _Demand, function: Lambda, statement: Statement) -> None:
        loops = [axis for node in nodes(function.body) if node.op == "reduce" for axis in node.args[1:]]
        axes = {axis for axis in (*function.axes, *loops) if axis.extent != 1}
        reads = size(expr.product(axis.extent for axis in axes))
        for load in (load for load in loads_in(function.body) if load.name in tensors):
            asked = demands[load.name]
            in_place = index_of(load) == coordinates(function.axes) and not loops
            # Two places are as many as two hundred, and cheaper to carry.
            if len(asked.places) < 2:
                asked.places |= demand.places if in_place else {(place, statement, load) for place in demand.places}
            is_spread = reads > size(expr.product(tensors[load.name].shape)) and not _is_one_to_one(load, axes)
            asked.repeated |= demand.repeated or is_spread
            asked.crowded |= demand.crowded or bool(loops)

    for statement in reversed(statements):
        if isinstance(statement.computation, Operator):
            for hook, read in statement.computation.reads.items():
                pass_on(
                    _Demand({(statement, hook)}, hook in statement.computation.repeated, crowded=True), read, statement
                )
            continue
        name = statement.computation.output.name
        demand = demands[name]
        if statement in anchors:
            demand = _Demand({anchors[statement]}, crowded=True)
        elif name in exported or not _is_inlined(statement, demand):
            stored.add(name)
            demand = _Demand({statement})
        pass_on(demand, statement.computation.element, statement)
    return stored


def is_unwieldy(term: Term) -> bool:
    """Whether its WGSL could be too long or too deep. Each side of a select prints again what it shares with others."""
    pending: list[tuple[Expr, ChainMap[Expr, None], int]] = [(expr.wrap(term), ChainMap(), 0)]
    count = 0
    while pending:
        node, printed, depth = pending.pop()
        if node in printed or node.on_host:
            continue
        printed[node] = None
        count += 1
        if count > _MOST_PRINTED or depth > _DEEPEST:
            return True
        always = node.args[:1] if node.op == "select" else node.args
        pending += [(side, printed.new_child(), depth + _BRANCH_DEPTH) for side in node.args[len(always) :]]
        pending += [(arg, printed, depth + 1) for arg in reversed(always)]
    return False


def _is_inlined(statement: Statement, demand: _Demand) -> bool:
    assert isinstance(statement.computation, Map)
    body = expr.wrap(statement.computation.element.body)
    if has_reduction(body) and demand.crowded:
        return False
    if statement.node.op in _NEVER_STORED:
        return True
    return _is_free(body) or (len(demand.places) <= 1 and not demand.repeated)


def _is_free(node: Expr) -> bool:
    """Whether it is a small formula of the index or of scalars, or only picks an element, perhaps to scale it."""
    if not node.loads or not node.axes:
        return not has_reduction(node) and sum(1 for _ in nodes(node)) <= _SMALL_FORMULA
    if node.op == "select":
        return not node.args[0].loads and all(map(_is_free, node.args[1:]))
    if node.op == "mul" and any(not arg.axes for arg in node.args):
        return all(map(_is_free, node.args))
    return node.op == "load" and not any(arg.loads for arg in node.args)


def _is_one_to_one(load: Expr, axes: Set[Expr]) -> bool:
    """Whether each axis has an index to itself, as in a concatenation or a padding."""
    alone = {
        factor
        for index in load.args
        if len(index.axes) == 1
        for monomial in polynomial.terms(index)
        for factor in monomial
    }
    return axes <= alone
