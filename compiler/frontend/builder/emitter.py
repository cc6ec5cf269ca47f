"""The builder's foundation: values, regions of nodes, constraints, and the traffic between host and GPU."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np
from numpy.typing import ArrayLike

from webgpu_compile.runtime.errors import ModelError

from ...ir import expr, recipes
from ...ir.bounds import interval
from ...ir.expr import DType, Expr, Term
from ...ir.graph import Item, Map, Node, Stage, Tensor, word_type
from ...ir.indexing import Lambda
from ...ir.program import Assign, Attribute, Fault, NodePath, ReadBack, Require, Shape, WeightOperand
from ...ir.recipes import Array, ReadSource, Recipe
from ...ir.rewrite import rewrite, symbols
from . import folding
from .dimensions import Dimensions
from .narrowing import WORD_RANGE
from .scope import Scope
from .value import CONSTANT_ELEMENTS, HOST_ELEMENTS, Value, fits, static
from .witness import has_witness

if TYPE_CHECKING:
    from .builder import Builder

MAX_RANK = 32
MAX_ELEMENTS = 2**31 - 1  # kernels index with 32-bit integers
_DERIVATION_DEPTH = 100  # a longer chain of floats is read back; integers are shape arithmetic, however long


class ConstraintError(ModelError):
    """No input could satisfy a constraint. Inside a branch, that only rules the branch out."""


class TooWideError(ModelError):
    """A constant does not fit the word that a converter computes in."""


class Emitter:
    def __init__(self, dimensions: Dimensions, read_source: ReadSource) -> None:
        self.dimensions = dimensions
        self.read_source = read_source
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
        self.relax_calls: dict[Node, dict[str, Any]] = {}  # nodes that are Relax operators -> their keywords
        self.symbol_places: dict[str, str] = {}
        self.symbol_hints: dict[str, Term] = {}  # the likely value of each symbol that is not a dimension
        self.preferred: list[Term] = []  # conditions that typical sizes should meet, beyond those required
        self.index_limits: dict[str, Term] = {}
        self.likely_sizes: dict[str, Term] = {}  # dimensions that in a plain run follow from the others
        self.likely_values: dict[str | None, Term] = {}  # for made-up inputs, by name: lengths that follow from sizes
        self.producers: dict[str, Node] = {}
        self.keeps_state = False  # `import --state`
        self.padded_caches: dict[str, str] = {}  # see `Graph.padded_caches`; each names its extension
        self.loop_lessons: dict[Hashable, Any] = {}  # see `loops.lessons_of`
        self._allowed_for: list[Term] = []  # cases that were compiled because some input seemed to reach them
        self._numbers = itertools.count()

    @property
    def output_count(self) -> int:
        return len(self.output_names)

    def wants(self, output: int) -> bool:
        """Whether the node names this output."""
        return output < self.output_count and bool(self.output_names[output])

    # Errors and constraints.

    def refuse(self, cause: str, remedy: str | None = None) -> NoReturn:
        raise ModelError(cause, where=self.place, remedy=remedy)

    def require(self, condition: Term, cause: str, *values: Term, remedy: str = "") -> None:
        """Check a host condition, now or at run time. Each `{}` in `cause` is filled from `values`."""
        if not isinstance(condition, Expr):
            if not condition:
                raise ConstraintError(cause.format(*values), where=self.place, remedy=remedy or None)
            return
        if condition in self.scope.required:
            return
        self.scope.required[condition] = None
        if self.scope is self.main_scope:
            self.dimensions.learn(condition)
        places = self.dimensions.places | self.symbol_places
        origins = list(dict.fromkeys(places[each.name] for each in symbols(condition) if each.name in places))
        remedy = remedy or (f"check {' and '.join(origins)}" if origins else "")
        self.scope.items.append(Require(condition, Fault(self.place, cause, remedy), values))

    def is_possible(self, case: Term) -> bool:
        """Whether an input that the model accepts meets `case`. If not, the caller must require that none does."""
        if case not in self.scope.possible:
            self.scope.possible[case] = has_witness(case, itertools.chain(self.scope.required, self.dimensions.facts))
            if self.scope.possible[case] and self.dimensions.covers(case):
                self._allowed_for.append(case)
        return self.scope.possible[case]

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

    # Making values.

    def new_value(self, shape: Sequence[Term], dtype: str, **kind: Any) -> Value:
        if len(shape) > MAX_RANK:
            self.refuse(f"a tensor has rank {len(shape)}; the limit is {MAX_RANK}")
        if math.prod(max(size, 1) for size in shape if isinstance(size, int)) > MAX_ELEMENTS:
            self.refuse(f"a tensor of shape {list(shape)} has more than the limit of {MAX_ELEMENTS:,} elements")
        value = Value(cast("Builder", self), f"t{next(self._numbers)}", self.sizes(shape), dtype, **kind)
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
        return tuple(map(self._shortened, visible))

    def _shortened(self, term: Term) -> Term:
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

    def host_array(self, terms: Array | Sequence[Term], dtype: str = "int64") -> Value:
        """Host expressions as a value: a constant, if they all are."""
        array = terms if isinstance(terms, np.ndarray) else folding.objects(terms, [len(terms)])
        array = folding.each(lambda term: self._shortened(expr.cast(term, folding.host_type(dtype))), array)
        numbers = [folding.number_of(term) for term in array.flat]
        if None in numbers:
            return self.new_value(array.shape, dtype, terms=array)
        if "int" in dtype:
            return self.constant(np.array([int(n or 0) % 2**64 for n in numbers], "uint64").reshape(array.shape), dtype)
        return self.constant(recipes.constant(np.array(numbers).reshape(array.shape)), dtype)

    # From the GPU to the host.

    def array(self, value: Value, what: str = "an operand") -> Array:
        """The elements of a value that must be known at compile time."""
        if value.recipe is None:
            remedy = "if it comes from an input, fix that input: import --const INPUT=FILE.npy"
            self.refuse(f"{what} must be a constant, but is known only at run time", remedy)
        return recipes.evaluate(value.recipe, self.read_source)

    def ints(self, value: Value, what: str = "an operand") -> tuple[int, ...]:
        """`array`, flat, as Python integers."""
        return tuple(int(number) for number in self.array(value, what).ravel().tolist())

    def host_values(self, value: Value, *, low: int | None = None, hint: Term = 1) -> tuple[Term, ...]:
        """The elements, flat, as host expressions: constants, shape arithmetic, inputs' values, or else a read back.

        For a read back, `low` is a bound that the caller vouches for, and `hint` a likely value.
        """
        value = value if value.reshaped is None else value.reshaped
        sizes = static(value.shape)
        if sizes is None or not fits(sizes, CONSTANT_ELEMENTS if value.recipe else HOST_ELEMENTS):
            self.refuse(
                f"an operand of shape {list(value.shape)} steers a shape, so it must have a fixed, small size",
                "fix its size with import --dim or --shape, or its value with --const",
            )
        terms = self.terms(value)
        if terms is None:
            dtype = folding.host_type(value.dtype)
            read = [self.new_symbol(hint, low, dtype=dtype) for _ in range(int(np.prod(sizes)))]
            if read:
                self.step(ReadBack(self.tensor(value).name, tuple(read)))
            unsigned = word_type(value.dtype) == "uint32"
            terms = folding.objects([each % 2**32 if unsigned else each for each in read], sizes)
            self.scope.on_host[value.name] = terms
            # What is later computed from it needs no read back of its own, in a scope that sees this one.
            value.derive = value.derive or (lambda: None)
        return tuple(terms.flat)

    def host_value(self, value: Value, *, low: int | None = None, hint: Term = 1) -> Term:
        """`host_values` of a single element."""
        self.require(expr.eq(value.size, 1), "an operand must have one element, but has {}", value.size)
        return self.host_values(cast("Builder", self).reshape(value, ()), low=low, hint=hint)[0]

    def terms(self, value: Value) -> Array | None:
        """The elements as host expressions, if that takes no read back."""
        if value.terms is not None:
            return value.terms
        on_host, pending = self.scope.on_host, [value]
        while pending:  # operands first, so that a long chain does not recurse
            last = pending[-1]
            if last.name in on_host:
                pending.pop()
            elif missing := [each for each in last.derived_from if each.terms is None and each.name not in on_host]:
                pending += missing
            elif last.recipe is not None:
                on_host[last.name] = folding.terms_of(self.array(last))
            else:
                terms = last.derive() if last.derive else None
                on_host[last.name] = None if terms is None else folding.each(self._shortened, terms)
        return on_host[value.name]

    def fold(
        self,
        operands: Sequence[Value],
        shape: Sequence[Term],
        dtype: str,
        on_host: Callable[..., Any],
        on_gpu: Callable[[], Value],
    ) -> Value:
        """Small known operands go through `on_host`, as arrays of terms; it may decline with None."""

        place = self.place

        def derive() -> Array | None:
            arrays = [self.terms(operand) for operand in operands]
            outer, self.place = self.place, place  # a later node may be the one to ask
            try:
                result = None if any(array is None for array in arrays) else on_host(*arrays)
            finally:
                self.place = outer
            if result is None:
                return None
            terms = folding.each(lambda term: expr.cast(term, folding.host_type(dtype)), np.asarray(result, object))
            return terms if all(expr.wrap(term).on_host for term in terms.flat) else None

        if 0 in shape and (sizes := static(tuple(shape))) is not None:
            return self.constant(np.empty(sizes, dtype))
        if not fits(tuple(shape), HOST_ELEMENTS) or not all(fits(each.shape, 4 * HOST_ELEMENTS) for each in operands):
            return on_gpu()
        if all(operand.is_known for operand in operands):
            terms = derive()
            return on_gpu() if terms is None else self.host_array(terms, dtype)
        result = on_gpu()
        depth = ("float" in dtype) + max(operand.derivation_depth for operand in operands)
        if depth < _DERIVATION_DEPTH and all(operand.is_known or operand.derive for operand in operands):
            result.derive, result.derived_from, result.derivation_depth = derive, tuple(operands), depth
        return result

    # From the host to the GPU.

    def tensor(self, value: Value) -> Tensor:
        """The value as the graph names it. A host array is written to the GPU first."""
        if value.terms is not None:
            if value.name not in self.scope.on_gpu:
                element = self.inline(Lambda.over(value.shape, lambda *index: value[index]))
                self.scope.on_gpu[value.name] = self.tensor(self.emit_map("full", element, value.dtype))
            return self.scope.on_gpu[value.name]
        tensor = Tensor(value.name, value.shape, value.dtype, value.recipe)
        if value.recipe is not None and value.name not in self.weights:
            self._check_fits_words(value)
            self.weights[value.name] = tensor
        return tensor

    def _check_fits_words(self, value: Value) -> None:
        array = value.constant if value.dtype in ("int64", "uint64") else None
        if array is not None and array.size:
            low, high = WORD_RANGE[value.dtype]
            for number in (int(array.min()), int(array.max())):
                if not low <= number <= high:
                    cause = f"the constant {number} does not fit in the 32 bits that WebGPU has"
                    raise TooWideError(cause, where=self.place)

    def inline(self, element: Lambda) -> Lambda:
        """Write out the loads of host arrays and of constants whose elements are all one number."""
        literals = {}
        for name in sorted(element.loads & self.values.keys()):
            if (terms := self._literal(self.values[name])) is not None:
                literals[name] = terms

        def write_out(node: Expr) -> Term:
            if node.op != "load" or node.name not in literals:
                return node
            terms = literals[node.name]
            return expr.cast(terms.flat[0] if terms.size == 1 else folding.pick(terms, node.args), node.dtype)

        body = rewrite(element.body, rule=write_out, touches=lambda node: not node.loads.isdisjoint(literals))
        return Lambda(element.axes, body)

    def _literal(self, value: Value) -> Array | None:
        if value.terms is not None:
            low, high = WORD_RANGE.get(value.dtype, (None, None))
            for term in value.terms.flat:
                # Sizes fit by themselves; the inputs' values and what a loop accumulates may not.
                if low is not None and not (isinstance(term, Expr) and term.op == "symbol" and term.value[1] == 0):
                    cause = "the integer {} does not fit in the 32 bits that WebGPU has"
                    self.require((term >= low) & (term <= high), cause, term)
            return value.terms
        array = value.constant
        if array is None or (array.size and array.tobytes() != array.ravel()[:1].tobytes() * array.size):
            return None
        self._check_fits_words(value)
        return folding.terms_of(array.ravel()[:1] if array.size else np.zeros(1, array.dtype))

    # Emitting.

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
        stages: Callable[[], list[Stage]] | None = None,
    ) -> Node:
        inputs = tuple(map(self.tensor, operands))
        node = Node(op, inputs, tuple(map(self.tensor, outputs)), attrs or {}, stages, (self.place,))
        self.scope.nodes.append(node)
        self.producers |= {output.name: node for output in outputs}
        return node

    def emit_map(self, op: str, element: Lambda, dtype: str) -> Value:
        output = self.new_value(element.shape, dtype)
        stage = Map(self.tensor(output), Lambda(element.axes, expr.cast(element.body, word_type(dtype))))
        self.emit(op, self.loaded(element), [output], stages=lambda: [stage])
        return output

    def step(self, item: Item) -> None:
        """Add a step that must follow the tensor work so far."""
        self.scope.close_region()
        self.scope.items.append(item)

    @contextlib.contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer


def _as_term(size: Term) -> Term:
    return expr.plain(size) if isinstance(size, Expr) else int(size)
