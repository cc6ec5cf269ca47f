"""The tensor operations that converters are written in. Each folds constants and host arrays by itself."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...ir import expr, recipes
from ...ir.expr import Expr, Operand, Term
from ...ir.graph import Operator
from ...ir.indexing import Lambda, broadcast_index
from ...ir.program import Attribute
from . import folding, narrowing
from .movement import Mover
from .value import CONSTANT_ELEMENTS, Value, ValueLike, fits

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "isnan", "isinf", "isfinite")
_NUMERIC = ("add", "subtract", "multiply", "divide", "power", "negative", "abs", "relu", "minimum", "maximum")
_EMPTY_REDUCTIONS = {"sum": 0, "prod": 1, "mean": np.nan, "max": -np.inf, "min": np.inf}
_CASTABLE = ("float16", "bfloat16", "float32", "float64")


class Builder(Mover):
    """`g` in a converter. See `Mover` for reshapes and gathers, and `Emitter` for constraints and host values."""

    def lift(self, operand: ValueLike, dtype: str) -> Value:
        """A number or a host expression as a scalar. Beside float16 it keeps float32's precision, as the GPU does."""
        if isinstance(operand, Value):
            return operand
        dtype = "float32" if dtype in ("float16", "bfloat16") else dtype
        if isinstance(operand, Expr):
            return self.host_array(folding.objects([operand], ()), dtype)
        return self.constant(operand, dtype)

    def full(self, shape: Sequence[Term], fill: ValueLike, dtype: str) -> Value:
        return self.expand(self.cast(self.lift(fill, dtype), dtype), shape)

    def elementwise(self, op: str, *operands: ValueLike) -> Value:
        """One of Relax's elementwise operators (`exp`, `tanh`, `maximum`, `equal`, `relu`), with broadcasting."""
        data = operands[op == "where" :]
        dtype = next((each.dtype for each in data if isinstance(each, Value)), "float32")
        values = [self.lift(each, dtype) for each in operands]
        if any(each.dtype != dtype and not (each.is_float and "float" in dtype) for each in values[op == "where" :]):
            self.refuse(f"its operands have different types: {', '.join(each.dtype for each in values)}")
        if op == "where" and values[0].dtype != "bool":
            self.refuse(f"its condition has the type {values[0].dtype}, not bool")
        if (dtype == "bool" and op in _NUMERIC) or (dtype.startswith("uint") and op == "negative"):
            self.refuse(f"{op} is not defined for operands of type {dtype}")
        shape, values = self.broadcast(*values)
        result_type = "bool" if op in _COMPARISONS else dtype
        ufunc, on_terms = folding.ELEMENTWISE.get(op, (None, None))
        parts = [each.recipe for each in values if each.recipe is not None]
        foldable = len(parts) == len(values) and ("float" in dtype or op not in ("divide", "power"))
        if ufunc and foldable and fits(shape, max(CONSTANT_ELEMENTS, *(part.size for part in parts))):
            return self.constant(recipes.apply(ufunc, *parts), result_type)

        def on_host(*arrays: Any) -> Any:
            exact = "int" not in dtype or (dtype in ("int32", "int64") and op != "power")
            if exact and op == "divide" and "int" in dtype:
                for pair in np.broadcast(*arrays):
                    for condition, cause in narrowing.demands("div", dtype, *pair):
                        self.require(condition, cause)
            return folding.each(on_terms, *arrays) if on_terms and exact else None

        def on_gpu() -> Value:
            if op in _COMPARISONS and any(map(_beyond_words, values)):  # any word compares with those as zero does
                answer = self.elementwise(op, *(each if _beyond_words(each) else 0 for each in values))
                # The other operand is still read, so that it is checked to be a word.
                for each in (each for each in values if not _beyond_words(each)):
                    answer = self.elementwise("equal", each <= narrowing.WORD_RANGE[dtype][1], answer)
                return answer
            return self.relax(op, [self._saturated(op, each) for each in values], shape, result_type)

        return self.fold(values, shape, result_type, on_host, on_gpu)

    def _saturated(self, op: str, operand: Value) -> Value:
        """An int64 bound such as INT64_MAX does the same at the end of the 32-bit range."""
        if operand.dtype != "int64" or operand.recipe is None or op not in ("minimum", "maximum"):
            return operand
        end = narrowing.WORD_RANGE["int64"][op == "minimum"]
        return self.constant(recipes.apply(op, operand.recipe, recipes.constant(end, "int64")))

    def where(self, condition: Value, if_true: ValueLike, if_false: ValueLike) -> Value:
        return self.elementwise("where", condition, if_true, if_false)

    def maximum(self, left: ValueLike, right: ValueLike) -> Value:
        return self.elementwise("maximum", left, right)

    def minimum(self, left: ValueLike, right: ValueLike) -> Value:
        return self.elementwise("minimum", left, right)

    def clip(self, x: Value, low: ValueLike | None, high: ValueLike | None) -> Value:
        x = x if low is None else self.maximum(x, low)
        return x if high is None else self.minimum(x, high)

    def map(self, function: Callable[..., Operand], *operands: ValueLike, dtype: str = "", op: str = "map") -> Value:
        """`function` of the broadcast operands' elements, as expressions. The result has the first one's type."""
        like = next(each.dtype for each in operands if isinstance(each, Value))
        shape, values = self.broadcast(*(self.lift(each, like) for each in operands))

        def element(*index: Term) -> Operand:
            return function(*(each[broadcast_index(index, each.shape)] for each in values))

        return self.compute(shape, dtype or like, element, op=op)

    def cast(self, x: Value, dtype: str) -> Value:
        if dtype == x.dtype:
            return x
        # A large integer weight stays packed, and is converted where it is read.
        if x.recipe is not None and (x.is_float or x.is_known or "float" not in dtype):
            return self.constant(x.recipe, dtype)
        if "float" in dtype and dtype not in _CASTABLE:
            self.refuse(f"casts to {dtype} are not supported")

        def on_host(terms: Any) -> Any:
            return terms if dtype in ("bool", "int32", "int64", "float32", "float64") else None

        def on_gpu() -> Value:
            element = Lambda.over(x.shape, lambda *index: narrowing.convert(x[index], x.dtype, dtype))
            return self.emit_map("astype", self.inline(element), dtype)

        result = self.fold([x], x.shape, dtype, on_host, on_gpu)
        result.input_name = x.input_name
        return result

    def reduce(self, op: str, x: Value, axes: Sequence[int] | None = None, keepdims: bool = False) -> Value:
        """`sum`, `prod`, `mean`, `max` or `min` over `axes`, or over all."""
        chosen = tuple(sorted(self.axes(range(x.rank) if axes is None else axes, x.rank)))
        kept = [1 if axis in chosen else size for axis, size in enumerate(x.shape)]
        shape = kept if keepdims else [size for axis, size in enumerate(x.shape) if axis not in chosen]
        count = expr.product(x.shape[axis] for axis in chosen)
        if count == 1:
            return self.reshape(x, shape)
        if count == 0:
            return self.full(shape, _nothing_reduced(op, x.dtype), x.dtype)
        if x.dtype == "bool":
            return self.reduce(op, self.cast(x, "int32"), chosen, keepdims) > 0
        if x.recipe is not None and op in ("sum", "prod", "max", "min") and x.dtype != "float16":
            ufunc = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}[op]
            return self.reshape(self.constant(recipes.reduce(ufunc, x.recipe, chosen)), shape)

        def on_host(terms: Any) -> Any:
            if x.dtype not in ("int32", "int64", "float32") or op == "mean":
                return None
            combine = functools.partial(expr.apply, {"sum": "add", "prod": "mul"}.get(op, op))
            rows = np.moveaxis(terms, chosen, range(-len(chosen), 0)).reshape(-1, count)
            return folding.objects([functools.reduce(combine, row) for row in rows], shape)  # type: ignore[arg-type]

        def on_gpu() -> Value:
            attrs: dict[str, Attribute] = {"axes": chosen, "keepdims": keepdims}
            return self.relax(op, [x], shape, x.dtype, attrs, axis=list(chosen), keepdims=keepdims)

        return self.fold([x], shape, x.dtype, on_host, on_gpu)

    def matmul(self, a: Value, b: Value) -> Value:
        """numpy's `matmul`."""
        if not a.rank or not b.rank:
            self.refuse("a matrix product cannot take a scalar")
        if a.dtype != b.dtype and not (a.is_float and b.is_float):
            self.refuse(f"its operands have different types: {a.dtype} and {b.dtype}")
        inner = max(b.rank - 2, 0)
        depth = self.same(a.shape[-1], b.shape[inner], "the inner sizes of the product")
        batch = self.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a = self.stretch(a, batch, (*a.shape[-2:-1], depth))
        b = self.stretch(b, batch, (depth, *b.shape[inner + 1 :]))
        shape = (*batch, *a.shape[-2:-1], *b.shape[inner + 1 :])
        if depth == 0 or 0 in shape:
            return self.full(shape, 0, a.dtype)
        return self.relax("matmul", [a, b], shape, a.dtype)

    def softmax(self, x: Value, axis: int, op: str = "softmax") -> Value:
        """`op` may also be `log_softmax`."""
        axis = self.axis(axis, x.rank)
        return self.relax(op, [x], x.shape, x.dtype, {"axis": axis}, axis=axis)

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
        hooks = {
            name: self.inline(read if isinstance(read, Lambda) else Lambda.over(read.shape, _elements_of(read)))
            for name, read in reads.items()
        }
        results = [self.new_value(shape, dtype) for shape, dtype in outputs.values()]
        tensors = dict(zip(outputs, map(self.tensor, results), strict=True))
        stage = dataclasses.replace(Operator(kind, hooks, tensors, attrs or {}), **options)
        self.emit(kind, self.loaded(*hooks.values()), results, attrs, lambda: [stage])
        return tuple(results)


def _beyond_words(value: Value) -> bool:
    """Whether it is a constant of 64-bit integers, none of which fits in 32 bits."""
    array = value.constant if value.dtype in ("int64", "uint64") else None
    if array is None:
        return False
    low, high = narrowing.WORD_RANGE[value.dtype]
    return bool(((array < low) | (array > high)).all())


def _elements_of(value: Value) -> Callable[..., Expr]:
    return lambda *index: value[index]


def _nothing_reduced(op: str, dtype: str) -> float:
    if "float" in dtype or op in ("sum", "prod"):
        return _EMPTY_REDUCTIONS[op]
    if op == "mean" or dtype == "bool":
        return op == "min"
    return int(np.iinfo(dtype).min if op == "max" else np.iinfo(dtype).max)
