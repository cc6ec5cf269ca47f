"""A TIR function as maps. Each store becomes a `Map` over its whole buffer, so a schedule changes nothing.

A block's axes stand for the loops that are bound to them. A store's indices are solved for those axes or loops.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from tvm import tirx

from ...ir import expr, scalars
from ...ir.expr import Combiner, Expr, Term
from ...ir.graph import Map, Tensor, word_type
from ...ir.indexing import Lambda
from ...ir.rewrite import fresh_axis, substitute
from ..builder import narrowing
from .tir_expressions import UnreadableError, dtype_of, read_expression
from .tir_loops import Access, axes_of, block_conditions, check_loop, solve

_COMBINERS: dict[str, Combiner] = {"Add": "sum", "Mul": "prod", "Max": "max", "Min": "min", "Or": "max", "And": "min"}
_FLOAT32_MAX = 3.4028234663852886e38


@dataclasses.dataclass(frozen=True)
class _Place:
    """Where a statement stands."""

    variables: dict[Any, Term]
    axes: tuple[Expr, ...] = ()
    condition: Term = True
    in_block: bool = False
    is_start: bool = False  # of a block's reduction
    is_exact: bool = True  # or else it may run at fewer points than `condition` says
    bindings: dict[Any, Any] = dataclasses.field(default_factory=dict)  # variable -> its TIR expression


def read_function(function: tirx.PrimFunc, arguments: Sequence[Tensor | Term], outputs: Sequence[Tensor]) -> list[Map]:
    """The maps of one call, the outputs' last."""
    if len(function.params) != len(arguments) + len(outputs):
        raise UnreadableError(f"takes {len(function.params)} arguments, but is given {len(arguments) + len(outputs)}")
    reader = _Reader()
    given = dict(zip(function.params, [*arguments, *outputs], strict=True))
    variables: dict[Any, Term] = {}
    for parameter, argument in given.items():
        if isinstance(argument, Tensor):
            declared = zip(parameter.ty.shape, argument.shape, strict=False)
            variables |= {size: actual for size, actual in declared if isinstance(size, tirx.Var)}
        else:
            variables[parameter] = argument
    for position, (parameter, argument) in enumerate(given.items()):
        if isinstance(argument, Tensor):
            if len(parameter.ty.shape) != len(argument.shape):
                raise UnreadableError("is given a tensor of another rank than it declares")
            reader.buffers[parameter] = argument
            if position < len(arguments):
                reader.contents[parameter] = argument
    reader.statement(function.body, _Place(variables))
    return reader.finish(dict(zip(function.params[len(arguments) :], outputs, strict=True)))


class _Reader:
    def __init__(self) -> None:
        self.buffers: dict[Any, Tensor] = {}  # their shapes and types
        self.contents: dict[Any, Tensor] = {}  # the tensor that each buffer holds at present
        self.private: dict[Any, tuple[Expr, ...]] = {}  # the loops in which each has a copy of its own
        self.maps: dict[str, Map] = {}
        self.read_in_loops: set[Any] = set()
        self.loops: list[Expr] = []
        self.bound: dict[Expr, Term] = {}  # each axis of a block, in terms of loops
        self.accesses: list[Access] = []
        self.loads_for: dict[Any, range] = {}  # among those, by the variable that they were bound to

    def finish(self, outputs: dict[Any, Tensor]) -> list[Map]:
        if not outputs.keys() <= self.contents.keys():
            raise UnreadableError("never writes an output")
        last = [Map(tensor, self.maps[self.contents[buffer].name].element) for buffer, tensor in outputs.items()]
        needed = {name for each in last for name in each.element.loads}
        for each in reversed(self.maps.values()):
            if each.output.name in needed:
                needed |= each.element.loads
        return [each for name, each in self.maps.items() if name in needed] + last

    def expression(self, node: Any, place: _Place) -> Term:
        return read_expression(node, place.variables, self.load)

    def load(self, buffer: Any, index: Sequence[Term]) -> Term:
        if buffer not in self.contents:
            raise UnreadableError(f"reads {buffer} before writing it, or through an alias")
        self.read_in_loops.add(buffer)
        tensor = self.contents[buffer]
        index = (*self.private.get(buffer, ()), *index)
        self.accesses.append(Access(buffer, self._in_loops(index), reads=True, writes=False))
        return self._element(tensor, list(map(_guarded, index, tensor.shape)))

    def _in_loops(self, terms: Sequence[Term]) -> tuple[Term, ...]:
        return tuple(substitute(term, self.bound) for term in terms)

    def _element(self, tensor: Tensor, index: Sequence[Term]) -> Term:
        made = self.maps.get(tensor.name)
        return made.element(*index) if made and not made.element.loads else tensor.at(*index)

    def statement(self, node: Any, place: _Place) -> _Place:
        """Returns the place of the statements that follow."""
        match type(node).__name__:
            case "SeqStmt":
                inner = place
                for part in node.seq:
                    inner = self.statement(part, inner)
            case "For" if node.step is None:
                self.loop(node.loop_var, self.expression(node.min, place), node.extent, node.body, place)
            case "AttrStmt" if node.attr_key == "thread_extent":
                self.loop(node.node.var, 0, node.value, node.body, place)
            case "AttrStmt":
                self.statement(node.body, place)
            case "SBlockRealize":
                self.block(node, place)
            case "IfThenElse":
                test = self.expression(node.condition, place)
                for case, holds in ((node.then_case, test), (node.else_case, expr.logical_not(test))):
                    if case is not None:
                        self.statement(case, dataclasses.replace(place, condition=place.condition & holds))
            case "Bind":
                first = len(self.accesses)
                variables = place.variables | {node.var: self.expression(node.value, place)}
                self.loads_for[node.var] = range(first, len(self.accesses))
                return dataclasses.replace(place, variables=variables, bindings=place.bindings | {node.var: node.value})
            case "AllocBuffer":
                self.allocate(node.buffer, place, place.axes if node.buffer.ty.storage_scope == "local" else ())
            case "BufferStore":
                self.store(node, place)
            case "Evaluate" if isinstance(node.value, tirx.IntImm) or "storage_sync" in str(node.value.op):
                pass
            case kind:
                raise UnreadableError(f"uses the statement {kind}")
        return place

    def loop(self, variable: Any, start: Term, extent: Any, body: Any, place: _Place) -> None:
        if not place.axes:
            self.read_in_loops.clear()
        axis = fresh_axis(self.expression(extent, place))
        variables = place.variables | {variable: start + axis}
        self.loops.append(axis)
        loops, accesses = len(self.loops), len(self.accesses)
        self.statement(body, dataclasses.replace(place, variables=variables, axes=(*place.axes, axis)))
        if axis.extent != 1:
            check_loop(axis, self.loops[loops:], self.accesses[accesses:])

    def block(self, realize: Any, place: _Place) -> None:
        block = realize.block
        if block.match_buffers:
            raise UnreadableError("matches buffers to regions of others")
        for buffer in block.alloc_buffers:
            self.allocate(buffer, place, ())
        condition = place.condition & self.expression(realize.predicate, place)
        if not block.iter_vars:
            self.statement(block.body, dataclasses.replace(place, condition=condition))
            return
        axes = [fresh_axis(self.expression(each.dom.extent, place)) for each in block.iter_vars]
        starts = [self.expression(each.dom.min, place) for each in block.iter_vars]
        given = (expr.cast(self.expression(each, place), "index") for each in realize.iter_values)
        values = [value - start for value, start in zip(given, starts, strict=True)]
        self.bound |= zip(axes, self._in_loops(values), strict=True)
        conditions, is_exact = block_conditions(values, axes, condition)
        own = {each.var: start + axis for each, start, axis in zip(block.iter_vars, starts, axes, strict=True)}
        inside = _Place(place.variables | own, tuple(axes), in_block=True, is_exact=place.is_exact and is_exact)
        if block.init is not None:
            pairs = zip(block.iter_vars, axes, strict=True)
            spatial = tuple(axis for each, axis in pairs if each.iter_type != tirx.IterVar.CommReduce)
            anywhere = expr.all_of(each for each in conditions if expr.wrap(each).axes <= set(spatial))
            self.statement(block.init, dataclasses.replace(inside, axes=spatial, condition=anywhere, is_start=True))
        self.statement(block.body, dataclasses.replace(inside, condition=expr.all_of(conditions)))

    def allocate(self, buffer: Any, place: _Place, private: tuple[Expr, ...]) -> None:
        shape = (*(axis.extent for axis in private), *(self.expression(size, place) for size in buffer.ty.shape))
        self.buffers[buffer] = Tensor("", shape, dtype_of(buffer))
        self.private[buffer] = private

    def store(self, node: Any, place: _Place) -> None:
        buffer = node.buffer
        if buffer not in self.buffers:
            raise UnreadableError(f"writes {buffer} through an alias")
        if not place.in_block and place.axes and buffer in self.read_in_loops and not self.private.get(buffer):
            raise UnreadableError(f"carries {buffer} from one turn of a loop to the next")
        like, before = self.buffers[buffer], self.contents.get(buffer)
        index = [*self.private.get(buffer, ()), *(self.expression(each, place) for each in node.indices)]
        stored = {axis for each in index for axis in expr.wrap(each).axes}
        reduced = [axis for axis in place.axes if axis not in stored and axis.extent != 1]
        combiner, operand = self._accumulation(node, place) if reduced else (None, node.value)

        if before and not place.is_exact:
            raise UnreadableError(f"updates {buffer} at only some points of a block, and which cannot be worked out")

        def load(source: Any, at: Sequence[Term]) -> Term:
            if source.same_as(buffer) and (combiner or [*self.private.get(buffer, ()), *at] != index):
                raise UnreadableError(f"computes elements of {buffer} from one another")
            return self.load(source, at)

        value = read_expression(operand, place.variables, load)
        if expr.dtype_of(value) != "index" or isinstance(value, Expr) or "int" not in like.dtype:
            value = expr.cast(value, word_type(like.dtype))
        else:  # the start of a 64-bit maximum or minimum
            low, high = narrowing.WORD_RANGE.get(like.dtype, (value, value))
            value = expr.cast(min(max(value, low), high), word_type(like.dtype))
        if reduced and not combiner and not expr.wrap(value).axes.isdisjoint(reduced):
            raise UnreadableError(
                f"overwrites {buffer} in a loop, in a way that is no sum, product, maximum or minimum"
            )

        for at in self.loads_for.get(node.value, ()) if combiner else ():  # as with several results of one reduction
            if self.accesses[at].buffer.same_as(buffer):
                self.accesses[at] = dataclasses.replace(self.accesses[at], combiner=combiner)
        over = frozenset(axes_of(*self._in_loops(reduced)) if combiner else ())
        self.accesses.append(
            Access(buffer, self._in_loops(index), bool(combiner), True, combiner, over, place.is_start, not before)
        )

        def element(*at: Term) -> Term:
            solution, covered = solve(index, at)
            solution |= {axis: 0 for axis in place.axes if axis.extent == 1}
            earlier = self._element(before, at) if before else 0
            here, condition = substitute(value, solution), substitute(place.condition, solution)
            if place.is_start and not before:  # a part that nothing reaches must still be neutral
                condition = True
            if combiner:
                return expr.select(
                    covered, _accumulate(combiner, like.dtype, earlier, here, condition, reduced), earlier
                )
            if not expr.wrap(condition).axes.isdisjoint(reduced):
                raise UnreadableError(f"writes {buffer} from only some of its threads")
            return expr.select(covered & condition, here, earlier)

        output = Tensor(f"s{len(self.maps)}", like.shape, like.dtype)
        self.maps[output.name] = Map(output, Lambda.over(like.shape, element))
        self.contents[buffer] = output

    def _accumulation(self, store: Any, place: _Place) -> tuple[Combiner | None, Any]:
        """For `x[i] = x[i] + y`, the combiner and `y`."""
        value = place.bindings.get(store.value, store.value)
        combiner = _COMBINERS.get(type(value).__name__)
        index = [self.expression(each, place) for each in store.indices]
        for own, other in ((value.a, value.b), (value.b, value.a)) if combiner else ():
            reloads = type(own).__name__ == "TensorLoad" and own.source.same_as(store.buffer)
            if reloads and [self.expression(each, place) for each in own.indices] == index:
                return combiner, other
        return None, store.value


def _guarded(index: Term, size: Term) -> Term:
    """TIR checks no index, not even one that comes from data."""
    at = expr.cast(index, "index")
    if not expr.wrap(at).loads:
        return at
    return expr.checked(expr.clamp(at, 0, size - 1), (at >= 0) & (at < size), "an index is out of range")


def _accumulate(combiner: Combiner, dtype: str, start: Term, value: Term, condition: Term, axes: list[Expr]) -> Term:
    word = word_type(dtype)
    neutral = scalars.identity(combiner, word)
    value = expr.select(condition, value, expr.const(neutral, word))

    def over_axes(element: Term) -> Term:
        extents = [axis.extent for axis in axes]
        return expr.reduce(combiner, extents, lambda *at: substitute(element, dict(zip(axes, at, strict=True))))

    total = over_axes(value)
    if combiner in ("sum", "prod"):
        if dtype in ("int64", "uint64"):
            total = narrowing.unless_overflowed(total, over_axes(expr.cast(value, "float32")))
        total = narrowing.wrap_around(total, dtype)
    first = expr.lift(start)
    # TOPI starts a maximum at the lowest finite float, which would be wrong for a row of negative infinities.
    finite = math.copysign(_FLOAT32_MAX, neutral) if math.isinf(neutral) else neutral
    if first.op == "const" and first.number in (neutral, finite):
        return total
    if word == "bool":
        return expr.combine(combiner, [start, total])
    return narrowing.arithmetic(scalars.COMBINING_OPS[combiner], dtype, start, total)
