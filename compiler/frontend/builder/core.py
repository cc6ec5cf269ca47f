"""The builder: what has been emitted so far, the constraints on it, and the ways to add a node."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

from numpy.typing import ArrayLike

from webgpu_compile.runtime.errors import ModelError

from ...ir import expr, recipes
from ...ir.bounds import interval
from ...ir.expr import DType, Expr, Operand, Term
from ...ir.graph import Computation, Item, Map, Node, Operator, Tensor, word_type
from ...ir.indexing import Lambda
from ...ir.program import Assign, Attribute, Fault, Loop, NodePath, ReadBack, Require, Shape, WeightOperand
from ...ir.recipes import ReadSource, Recipe
from ...ir.rewrite import symbols
from ...ir.signatures import UNNAMED_SIZE
from . import arithmetic, folding, host, movement, narrowing
from .dimensions import Dimensions
from .scope import Scope
from .value import Value
from .witness import has_witness

MAX_RANK = 32
MAX_ELEMENTS = 2**31 - 1  # kernels index with 32-bit integers
_MADE_UP = re.compile(r"(?<![\w'])value\d+\b")
_RARE = "at these inputs a size of 1 would broadcast, which was not compiled"

# The meaning of a Relax operator with these attributes, on these tensors: its operands, and then its result.
Legalize: TypeAlias = Callable[[str, Mapping[str, Attribute], Sequence[Tensor]], list[Map]]


class ConstraintError(ModelError):
    """No input could satisfy a constraint. Inside a branch, that only rules the branch out."""


class Builder:
    """`g` in a converter. The operations on tensors are plain functions of a builder, listed at its end."""

    def __init__(self, dimensions: Dimensions, read_source: ReadSource, legalize: Legalize) -> None:
        self.dimensions = dimensions
        self.read_source = read_source
        self.legalize = legalize
        self.scope = self.main_scope = Scope()
        self.place = "the model"  # the node being converted, as errors name it
        self.node_path: NodePath = ()
        self.seed: Value | None = None  # the run's, once a random operator has asked for it
        self.opset = 0
        self.float64_as_float32 = False
        self.wide_inputs: set[str] = set()  # 64-bit integers whose use suggests that they need two words
        self.output_names: Sequence[str] = ()
        self.values: dict[str, Value] = {}
        self.weights: dict[str, Tensor] = {}
        self.weight_operands: dict[str, list[WeightOperand]] = {}  # by place
        self.broadcast_parts: dict[Term, frozenset[Expr]] = {}  # a broadcast size -> the sizes that went into it
        self.symbol_places: dict[str, str] = {}
        self.symbol_hints: dict[str, Term] = {}  # the likely value of each symbol that is not a dimension
        self.preferred: list[Term] = []  # conditions that typical sizes should meet, beyond those required
        self.index_limits: dict[str, Term] = {}
        self.position_limits: list[int] = []  # the rows of tables that a token's position indexes
        self.likely_sizes: dict[str, Term] = {}  # dimensions that in a plain run follow from the others
        self.likely_values: dict[str | None, Term] = {}  # for made-up inputs, by name: lengths that follow from sizes
        self.producers: dict[str, Node] = {}
        self.keeps_state = False  # `import --state`
        self.padded_caches: dict[str, str] = {}  # see `Graph.padded_caches`; each names its extension
        self.loop_lessons: dict[Hashable, Any] = {}  # see `loops.lessons_of`
        self.first_checks: dict[Require, None] = {}  # they go ahead of all steps
        self._may_have_paused = False
        self._allowed_for: dict[Term, None] = {}  # cases that were compiled because some input seemed to reach them
        self._numbers = itertools.count()

    def wants(self, output: int) -> bool:
        """Whether the node names this output."""
        return output < len(self.output_names) and bool(self.output_names[output])

    # Errors and constraints.

    def refuse(self, cause: str, remedy: str | None = None) -> NoReturn:
        raise ModelError(self._worded(cause), where=self.place, remedy=remedy)

    def _worded(self, cause: str) -> str:
        """The names that `new_symbol` makes up mean nothing to the user."""
        return _MADE_UP.sub(lambda name: UNNAMED_SIZE if name[0] in self.symbol_hints else name[0], cause)

    def require(self, condition: Term, cause: str, *values: Term, remedy: str = "") -> None:
        """Check a host condition, now or at run time. Each `{}` in `cause` is filled from `values`."""
        if not isinstance(condition, Expr):
            if not condition:
                raise ConstraintError(self._worded(cause.format(*values)), where=self.place, remedy=remedy or None)
            return
        if condition in self.scope.required:
            return
        self.scope.required[condition] = None
        if self.scope is self.main_scope:
            self.dimensions.learn(condition)
        places = self.dimensions.places | self.symbol_places
        origins = list(dict.fromkeys(places[each.name] for each in symbols(condition) if each.name in places))
        remedy = remedy or (f"check {' and '.join(origins)}" if origins else "")
        self.scope.items.append(Require(condition, Fault(self.place, self._worded(cause), remedy), values))

    def check(self, condition: Term, cause: str) -> None:
        """Like `require`, for what hardly ever fails. Nothing is learned from it, so no kernel depends on it."""
        if not isinstance(condition, Expr):
            self.require(condition, cause)
        elif condition not in self.scope.required:
            self.scope.items.append(Require(condition, Fault(self.place, cause)))

    def is_possible(self, case: Term, *, is_rare: bool = False) -> bool:
        """Whether an input that the model accepts meets `case`. If not, the caller must require that none does.

        A rare case is left to the general form, if a run can tell before it has given the GPU any work.
        """
        if case not in self.scope.possible:
            self.scope.possible[case] = has_witness(case, itertools.chain(self.scope.required, self.dimensions.facts))
        if not self.scope.possible[case]:
            return False
        is_of_inputs, is_late = self.dimensions.covers(case), self._may_have_paused or bool(self.scope.turns)
        if is_rare and not self.dimensions.is_general and (is_of_inputs or not is_late):
            self.dimensions.left_out[case if is_of_inputs else True] = None
            if is_late:
                self.first_checks[Require(expr.logical_not(case), Fault(self.place, _RARE))] = None
            return False
        if is_of_inputs:
            self._allowed_for[case] = None
        return True

    def allowed_for_too_much(self) -> bool:
        """Whether later constraints ruled out a case that was compiled, so that another walk would do better."""
        return not all(has_witness(case, self.dimensions.facts) for case in self._allowed_for)

    def axis(self, axis: int, rank: int) -> int:
        """An axis that may count from the end, checked."""
        if not -rank <= axis < rank:
            self.refuse(f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def axes(self, axes: Sequence[int], rank: int) -> tuple[int, ...]:
        result = tuple(self.axis(axis, rank) for axis in axes)
        if len(set(result)) < len(result):
            self.refuse(f"the axes {list(axes)} name an axis twice")
        return result

    def position(self, index: Term, size: Term, what: str = "an index", *, wraps: bool = True) -> Term:
        """A loaded index as a coordinate below `size`, checked on the GPU. With `wraps`, it may count from the end."""
        at = expr.cast(index, "index")
        if isinstance(index, Expr) and index.op == "load" and (origin := self.values[index.name].input_name):
            self.index_limits[origin] = expr.minimum(self.index_limits.get(origin, size), size)
        at = expr.select(at < 0, at + size, at) if wraps else at
        limit = f" for an axis of size {size}" if isinstance(size, int) else ""
        return expr.checked(expr.clamp(at, 0, size - 1), (at >= 0) & (at < size), f"{what} is out of range{limit}")

    # Making values.

    def new_value(self, shape: Sequence[Term], dtype: str, **kind: Any) -> Value:
        if len(shape) > MAX_RANK:
            self.refuse(f"a tensor has rank {len(shape)}; the limit is {MAX_RANK}")
        if math.prod(max(size, 1) for size in shape if isinstance(size, int)) > MAX_ELEMENTS:
            self.refuse(f"a tensor of shape {list(shape)} has more than the limit of {MAX_ELEMENTS:,} elements")
        value = Value(self, f"t{next(self._numbers)}", self.sizes(shape), dtype, **kind)
        self.values[value.name] = value
        return value

    def sizes(self, shape: Sequence[Term]) -> Shape:
        """A shape whose sizes are visibly not negative, which the simplifier needs."""
        for size in shape:
            if isinstance(size, Expr) and size.dtype != "index":
                self.refuse("its sizes must be integers")
            if interval(size)[0] < 0:
                self.require(size >= 0, "a result would have the size {}", size)
        visible = (size if interval(size)[0] >= 0 else expr.maximum(size, 0) for size in map(_as_term, shape))
        return tuple(map(self.shortened, visible))

    def shortened(self, term: Term) -> Term:
        """A symbol in place of a long expression, so that a long chain of shape arithmetic costs linear time."""
        if not isinstance(term, Expr) or not folding.is_long(term):
            return term
        if term not in self.scope.named:
            low, high = (None if math.isinf(bound) else int(bound) for bound in interval(term))
            self.scope.named[term] = self.new_symbol(term, low, high, term.dtype)
            self.scope.items.append(Assign((self.scope.named[term],), (term,)))
        return self.scope.named[term]

    def new_symbol(self, hint: Term, low: int | None = 0, high: int | None = None, dtype: DType = "index") -> Expr:
        """A variable of the host program, for a step to set. `hint` is a likely value."""
        name = next(name for n in self._numbers if (name := f"value{n}") not in self.dimensions.places)
        self.symbol_hints[name] = hint
        return expr.symbol(name, low, high, dtype)

    def constant(self, content: ArrayLike | Recipe, dtype: str | None = None) -> Value:
        recipe = content if isinstance(content, Recipe) else recipes.constant(content, dtype)
        recipe = recipes.cast(recipe, dtype or recipe.dtype)
        return self.new_value(recipe.shape, recipe.dtype, recipe=recipe)

    # Emitting.

    def compute(self, shape: Sequence[Term], dtype: str, element: Callable[..., Operand], op: str = "map") -> Value:
        """`out[index] = element(*index)`, which may load (`x[i, j]`), reduce (`expr.reduce`) and check (`position`)."""
        function = Lambda.over(self.sizes(shape), lambda *index: _in_width(element(*index), dtype))
        operands = self.loaded(function)

        def on_host(*arrays: Any) -> Any:
            result = folding.evaluate(function, {each.name: a for each, a in zip(operands, arrays, strict=True)})
            if result is None:
                return None
            for condition, cause in result[1]:
                self.require(condition, cause.replace("{", "{{").replace("}", "}}"))
            return result[0]

        return self.fold(
            operands, function.shape, dtype, on_host, lambda: self.emit_map(op, self.inline(function), dtype)
        )

    def relax(self, op: str, operands: Sequence[Value], shape: Sequence[Term], **attrs: Attribute) -> Value:
        """A call of Relax's operator `op`. TVM legalises it, unless a pattern or a lowering takes the node first."""
        output = self.new_value(shape, operands[0].dtype)

        def computations() -> list[Computation]:
            maps = self.legalize(op, attrs, (*node.inputs, node.output))
            return [Map(each.output, self.inline(each.element)) for each in maps]

        node = self.emit(op, operands, [output], attrs, computations)
        return output

    def node(self, op: str, operands: Sequence[Value], shape: Sequence[Term], **attrs: Attribute) -> Value:
        """An operator that the passes lower (see `ir.graph.Node`), whose constraints the caller has required."""
        output = self.new_value(shape, operands[0].dtype)
        self.emit(op, operands, [output], attrs)
        return output

    def operator(
        self,
        kind: str,
        reads: Mapping[str, Lambda | Value],
        outputs: Mapping[str, tuple[Sequence[Term], str]],
        attrs: dict[str, Attribute] | None = None,
        **options: Any,
    ) -> tuple[Value, ...]:
        """An `ir.graph.Operator`, whose other fields are `options`. Each output is a shape and a type."""
        hooks = {name: self.inline(read if isinstance(read, Lambda) else read.elements) for name, read in reads.items()}
        results = [self.new_value(shape, dtype) for shape, dtype in outputs.values()]
        tensors = dict(zip(outputs, map(self.tensor, results), strict=True))
        computation = dataclasses.replace(Operator(kind, hooks, tensors, attrs or {}), **options)
        self.emit(kind, self.loaded(*hooks.values()), results, attrs, lambda: [computation])
        return tuple(results)

    def loaded(self, *elements: Lambda) -> list[Value]:
        """The values that the functions read, oldest first."""
        names = {name for element in elements for name in element.loads} & self.values.keys()
        return [self.values[name] for name in sorted(names, key=lambda name: int(name[1:]))]

    def emit(
        self,
        op: str,
        operands: Sequence[Value],
        outputs: Sequence[Value],
        attrs: dict[str, Attribute] | None = None,
        computations: Callable[[], list[Computation]] | None = None,
    ) -> Node:
        inputs, results = tuple(map(self.tensor, operands)), tuple(map(self.tensor, outputs))
        node = Node(op, inputs, results, attrs or {}, computations=computations, sources=(self.place,))
        self.scope.nodes.append(node)
        self.producers |= {output.name: node for output in outputs}
        return node

    def emit_map(self, op: str, element: Lambda, dtype: str) -> Value:
        output = self.new_value(element.shape, dtype)
        computation = Map(self.tensor(output), Lambda(element.axes, expr.cast(element.body, word_type(dtype))))
        self.emit(op, self.loaded(element), [output], computations=lambda: [computation])
        return output

    def step(self, item: Item) -> None:
        """Add a step that must follow the tensor work so far."""
        self.scope.close_region()
        self.scope.items.append(item)
        self._may_have_paused |= isinstance(item, ReadBack | Loop)

    @contextlib.contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    # Operations. Each folds constants and host arrays by itself.

    host_array = host.host_array
    array = host.array
    ints = host.ints
    host_values = host.host_values
    host_value = host.host_value
    terms = host.terms
    fold = host.fold
    tensor = host.tensor
    inline = host.inline

    same = movement.same
    conform = movement.conform
    broadcast_shapes = movement.broadcast_shapes
    stretch = movement.stretch
    broadcast = movement.broadcast
    expand = movement.expand
    reshape = movement.reshape
    unsqueeze = movement.unsqueeze
    transpose = movement.transpose
    concat = movement.concat
    slice = movement.strided_slice
    take = movement.take

    lift = arithmetic.lift
    full = arithmetic.full
    elementwise = arithmetic.elementwise
    where = arithmetic.where
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    clip = arithmetic.clip
    map = arithmetic.map_elements
    cast = arithmetic.cast
    reduce = arithmetic.reduce
    matmul = arithmetic.matmul
    softmax = arithmetic.softmax


def _as_term(size: Term) -> Term:
    return expr.plain(size) if isinstance(size, Expr) else int(size)


def _in_width(element: Operand, dtype: str) -> Term:
    """Arithmetic may leave a small integer's range; a loaded element of that type cannot."""
    term = expr.plain(expr.lift(element))
    return term if isinstance(term, Expr) and term.op == "load" else narrowing.wrap_around(term, dtype)
