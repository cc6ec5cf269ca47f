"""The builder's operations that move elements: broadcasts, reshapes, slices, gathers, and `compute`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...ir import expr, recipes
from ...ir.expr import Expr, Operand, Term
from ...ir.indexing import Lambda
from ...ir.program import Attribute, Shape
from ...ir.recipes import ReadSource
from ...ir.rewrite import nodes, symbols
from . import folding, narrowing
from .dimensions import Dimensions
from .emitter import Emitter
from .value import CONSTANT_ELEMENTS, Value, fits, static
from .witness import has_witness

CONCAT_INPUTS = 6  # with the output and the status word, WebGPU's 8 bindings
_FEW_PIXELS = 8


class Mover(Emitter):
    def __init__(self, dimensions: Dimensions, read_source: ReadSource) -> None:
        super().__init__(dimensions, read_source)
        self._joined: dict[Term, frozenset[Expr]] = {}  # a broadcast size -> the sizes that went into it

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

    def relax(
        self,
        op: str,
        operands: Sequence[Value],
        shape: Sequence[Term],
        dtype: str,
        attrs: dict[str, Attribute] | None = None,
        **keywords: Any,
    ) -> Value:
        """A call of Relax's operator `op` with `keywords`, whose legalisation gives its meaning."""
        output = self.new_value(shape, dtype)
        self.relax_calls[self.emit(op, operands, [output], attrs)] = keywords
        return output

    def position(self, index: Term, size: Term, what: str = "an index", *, wraps: bool = True) -> Term:
        """A loaded index as a coordinate below `size`, checked on the GPU. With `wraps`, it may count from the end."""
        at = expr.cast(index, "index")
        if isinstance(index, Expr) and index.op == "load" and (origin := self.values[index.name].input_name):
            self.index_limits[origin] = expr.minimum(self.index_limits.get(origin, size), size)
        at = expr.select(at < 0, at + size, at) if wraps else at
        limit = f" for an axis of size {size}" if isinstance(size, int) else ""
        return expr.checked(expr.clamp(at, 0, size - 1), (at >= 0) & (at < size), f"{what} is out of range{limit}")

    # Sizes that must agree.

    def same(self, first: Term, second: Term, what: str = "sizes") -> Term:
        """Require two sizes to be equal, and return the simpler one. `conform` then puts it in a value's shape."""
        self.dimensions.believe_names(first, second)
        self.require(expr.eq(first, second), what + " must be equal, but are {} and {}", first, second)
        return min(first, second, key=lambda size: sum(1 for _ in nodes(size)))

    def conform(self, x: Value, shape: Sequence[Term], what: str = "sizes") -> Value:
        """Require `x` to have `shape`, and return it with those very expressions as its sizes."""
        if x.shape == tuple(shape):
            return x
        if x.rank != len(shape):
            self.refuse(f"an operand has the shape {list(x.shape)}, where {list(shape)} is needed")
        for size, wanted in zip(x.shape, shape, strict=True):
            self.same(size, wanted, what)
        return _moved(x, self.compute(shape, x.dtype, lambda *index: x[index], op="identity"))

    def broadcast_shapes(self, *shapes: Sequence[Term]) -> Shape:
        rank = max(map(len, shapes))
        columns = zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True)
        return tuple(functools.reduce(self._broadcast_sizes, column) for column in columns)

    def _broadcast_sizes(self, first: Term, second: Term) -> Term:
        """Either size may turn out to be 1. That costs index arithmetic, so only where some input makes it so."""
        if first == second or second == 1:
            return first
        if first == 1:
            return second
        parts = [self._joined.get(size, frozenset([expr.wrap(size)])) for size in (first, second)]
        if parts[0] <= parts[1] or parts[1] <= parts[0]:
            return second if parts[0] <= parts[1] else first
        equal = expr.eq(first, second)
        candidates = self._allowed_to_stretch(first, second)
        pairs = [(size, second if size == first else first) for size in candidates]
        stretching = [size for size, other in pairs if self.is_possible(_stretches(size, other))]
        cause = "the sizes {} and {} do not broadcast"
        if any(isinstance(size, Expr) and size not in stretching for size in (first, second)):
            cause += " to a size that the model takes"
        self.require(equal | expr.any_of(expr.eq(size, 1) for size in stretching), cause, first, second)
        if not stretching:
            self.dimensions.believe_names(first, second)
            return min(first, second, key=lambda size: sum(1 for _ in nodes(size)))
        if has_witness(equal & (first > 1), ()):
            self.preferred.append(equal)
        if len(stretching) == 1:
            return second if stretching[0] == first else first
        ordered: list[Term] = [*sorted(parts[0] | parts[1], key=lambda size: size.digest)]
        joined = functools.reduce(lambda a, b: expr.select(expr.eq(b, 1), a, b), ordered)
        self._joined[joined] = parts[0] | parts[1]
        return joined

    def _allowed_to_stretch(self, first: Term, second: Term) -> list[Term]:
        """Both, but for where that would undo the fusions of ordinary networks."""
        if self.dimensions.has_attention and (batch := self.dimensions.shared_batch(first, second)) is not None:
            return [batch]
        is_meant_equal = self.dimensions.believe_names(first, second) or self._is_skip_connection(first, second)
        return [] if is_meant_equal else [first, second]

    def _is_skip_connection(self, first: Term, second: Term) -> bool:
        """A feature map beside its upsampled half broadcasts only at one pixel, and allowing that undoes a fusion."""
        if not self.dimensions.has_convolution or len(symbols(first)) != 1 or symbols(first) != symbols(second):
            return False
        stretches_far = (expr.eq(first, 1) & (second > _FEW_PIXELS)) | (expr.eq(second, 1) & (first > _FEW_PIXELS))
        return has_witness(expr.eq(first, second) & (first > _FEW_PIXELS), ()) and not has_witness(stretches_far, ())

    def stretch(self, x: Value, leading: Shape, trailing: Shape = ()) -> Value:
        """`x` with each size either 1 or that of the broadcast shape `leading`, followed by the sizes `trailing`."""
        own = x.shape[: x.rank - len(trailing)]
        shape = (*(1 if size == 1 else wanted for size, wanted in zip(own[::-1], leading[::-1], strict=False)),)[::-1]
        if shape + trailing == x.shape:
            return x

        def coordinate(at: Term, size: Term, wanted: Term) -> Term:
            agrees = size == wanted or expr.eq(size, wanted) in self.scope.required
            return at if agrees else expr.minimum(at, size - 1)

        def element(*index: Term) -> Term:
            return x[tuple(map(coordinate, index, x.shape, shape + trailing))]

        return _moved(x, self.compute(shape + trailing, x.dtype, element, op="broadcast_to"))

    def broadcast(self, *values: Value) -> tuple[Shape, list[Value]]:
        """The broadcast shape, and the values in a form that `indexing.broadcast_index` can read."""
        shape = self.broadcast_shapes(*(each.shape for each in values))
        return shape, [self.stretch(each, shape) for each in values]

    def expand(self, x: Value, shape: Sequence[Term]) -> Value:
        """`x` broadcast against `shape`."""
        result = self._expanded(x, self.broadcast_shapes(x.shape, self.sizes(shape)))
        if result is not x:
            result.fill = x if x.size == 1 else x.fill
        return result

    def _expanded(self, x: Value, full: Shape) -> Value:
        x = self.stretch(x, full)
        if [size for size in full if size != 1] == [size for size in x.shape if size != 1]:
            return self.reshape(x, full)
        sizes: Any = full
        if x.recipe is not None and fits(full, CONSTANT_ELEMENTS):
            return self.constant(recipes.broadcast(x.recipe, sizes))
        on_gpu = functools.partial(self.relax, "broadcast_to", [x], full, x.dtype)
        return _moved(x, self.fold([x], full, x.dtype, lambda terms: np.broadcast_to(terms, sizes), on_gpu))

    # Views.

    def reshape(self, x: Value, shape: Sequence[Term]) -> Value:
        """One size may be -1."""
        if -1 in shape:
            missing = _quotient(x.shape, [size for size in shape if size != -1])
            shape = [missing if size == -1 else size for size in shape]
        full = self.sizes(shape)
        if full == x.shape:
            return x
        cause = f"the shape [{', '.join(['{}'] * x.rank)}] cannot be reshaped to [{', '.join(['{}'] * len(full))}]"
        self.require(expr.eq(x.size, expr.product(full)), cause, *x.shape, *full)
        sizes = static(full)
        if x.recipe is not None and sizes is not None:
            return self.constant(recipes.reshape(x.recipe, sizes))
        on_gpu = functools.partial(self.relax, "reshape", [x], full, x.dtype)
        result = _moved(x, self.fold([x], full, x.dtype, lambda terms: terms.reshape(sizes), on_gpu))
        if not result.is_known and static(x.shape) is not None:
            result.reshaped = x if x.reshaped is None else x.reshaped
        return result

    def unsqueeze(self, x: Value, axes: Sequence[int]) -> Value:
        added = self.axes(axes, x.rank + len(axes))
        sizes = iter(x.shape)
        return self.reshape(x, [1 if axis in added else next(sizes) for axis in range(x.rank + len(axes))])

    def transpose(self, x: Value, axes: Sequence[int] | None = None) -> Value:
        order = tuple(reversed(range(x.rank))) if axes is None else self.axes(axes, x.rank)
        if len(order) != x.rank:
            self.refuse(f"{list(order)} is not a permutation of {x.rank} axes")
        if order == tuple(range(x.rank)):
            return x
        if x.recipe is not None:
            return self.constant(recipes.transpose(x.recipe, order))
        shape = [x.shape[axis] for axis in order]
        on_gpu = functools.partial(self.relax, "permute_dims", [x], shape, x.dtype, {"axes": order}, axes=list(order))
        return _moved(x, self.fold([x], shape, x.dtype, lambda terms: terms.transpose(order), on_gpu))

    # Joins and selections.

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        first = parts[0]
        axis = self.axis(axis, first.rank)
        if any((part.rank, part.dtype) != (first.rank, first.dtype) for part in parts):
            self.refuse(f"its operands differ in rank or type: {', '.join(map(repr, parts))}")
        parts = [part for part in parts if part.shape[axis] != 0] or [first]
        what = "the sizes beside the joined axis"
        shape = [
            sum(column) if at == axis else functools.reduce(lambda a, b: self.same(a, b, what), column)
            for at, column in enumerate(zip(*(part.shape for part in parts), strict=True))
        ]
        if len(parts) == 1:
            return parts[0]
        parts = [self.conform(part, _with_size(shape, axis, part.shape[axis])) for part in parts]
        constants = [part.recipe for part in parts if part.recipe is not None]
        is_weight = not all(part.is_known for part in parts)
        if len(constants) == len(parts) and (is_weight or fits(tuple(shape), CONSTANT_ELEMENTS)):
            return self.constant(recipes.concat(constants, axis))

        def on_gpu() -> Value:
            if len(parts) <= CONCAT_INPUTS:
                return self.relax("concat", parts, shape, first.dtype, {"axis": axis}, axis=axis)
            step = math.ceil(len(parts) / CONCAT_INPUTS) if len(parts) > CONCAT_INPUTS**2 else CONCAT_INPUTS
            return self.concat([self.concat(parts[at : at + step], axis) for at in range(0, len(parts), step)], axis)

        return self.fold(parts, shape, first.dtype, lambda *arrays: np.concatenate(arrays, axis), on_gpu)

    def slice(self, x: Value, axis: int, start: Term, length: Term, step: Term = 1) -> Value:
        """`length` elements along `axis`, which the caller knows to be in range."""
        axis = self.axis(axis, x.rank)
        if (start, length, step) == (0, x.shape[axis], 1):
            return x
        if x.recipe is not None and isinstance(start, int) and isinstance(length, int) and isinstance(step, int):
            stop = start + length * step
            bounds = (start, stop if stop >= 0 else None, step) if length else (0, 0, 1)
            return self.constant(recipes.take_slice(x.recipe, axis, *bounds))

        def element(*index: Term) -> Term:
            return x[_with_size(index, axis, start + index[axis] * step)]

        return _moved(x, self.compute(_with_size(x.shape, axis, length), x.dtype, element, op="strided_slice"))

    def take(self, x: Value, indices: Value, axis: int) -> Value:
        """numpy's `take`, checked."""
        axis = self.axis(axis, x.rank)
        if "int" not in indices.dtype:
            self.refuse(f"its indices have the type {indices.dtype}")
        size, end = x.shape[axis], axis + indices.rank
        shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
        known = indices.constant
        cause = "the index {} is out of range for an axis of size {}"
        if indices.is_known and indices.size == 1:
            at = self.host_value(indices)
            self.require((at >= -size) & (at < size), cause, at, size)
            return self.reshape(self.slice(x, axis, expr.select(at < 0, at + size, at), 1), shape)
        if known is not None and known.size:
            for at in (int(known.min()), int(known.max())):
                self.require((at >= -size) & (at < size), cause, at, size)
            if (
                x.recipe is not None
                and indices.recipe is not None
                and fits(shape, max(CONSTANT_ELEMENTS, x.recipe.size))
            ):
                return self.constant(recipes.take(x.recipe, indices.recipe, axis))
        in_range = known is not None and (known >= 0).all()

        def element(*index: Term) -> Term:
            at = indices[index[axis:end]]
            return x[(*index[:axis], at if in_range else self.position(at, size), *index[end:])]

        return _moved(x, self.compute(shape, x.dtype, element, op="take"))


def _stretches(size: Term, other: Term) -> Term:
    """Sizes such as `n` and `n - n % 2` are 1 and 0 for the smallest input, which is not worth slower indices."""
    is_related = not set(symbols(size)).isdisjoint(symbols(other))
    return expr.eq(size, 1) & (other > 1 if is_related and has_witness(size > 1, ()) else expr.ne(other, 1))


def _moved(source: Value, result: Value) -> Value:
    result.input_name = source.input_name
    return result


def _in_width(element: Operand, dtype: str) -> Term:
    """Arithmetic may leave a small integer's range; a loaded element of that type cannot."""
    term = expr.plain(expr.lift(element))
    return term if isinstance(term, Expr) and term.op == "load" else narrowing.wrap_around(term, dtype)


def _with_size(shape: Sequence[Term], axis: int, size: Term) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _quotient(sizes: Sequence[Term], divisors: Sequence[Term]) -> Term:
    """Sizes that stand on both sides cancel first, so that no sum is multiplied out and then divided."""
    left, rest = list(sizes), []
    for divisor in divisors:
        if divisor in left and divisor != 0:
            left.remove(divisor)
        else:
            rest.append(divisor)
    return expr.apply("floordiv", expr.product(left), expr.product(rest))
