"""The builder's operations that compute: elementwise functions, casts, reductions and products."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...ir import expr, recipes, scalars
from ...ir.expr import Expr, Operand, Term
from ...ir.graph import Map, word_type
from ...ir.indexing import Lambda, broadcast_index
from . import folding, narrowing
from .narrowing import WORD_RANGE
from .value import CONSTANT_ELEMENTS, Value, ValueLike, fits

if TYPE_CHECKING:
    from .core import Builder

# Elementwise operators have Relax's names. These are the functions of `ir.scalars` whose names differ.
_SCALARS = {
    "subtract": "sub", "multiply": "mul", "divide": "div", "power": "pow", "negative": "neg", "minimum": "min",
    "maximum": "max", "equal": "eq", "less": "lt", "less_equal": "le",
}  # fmt: skip
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_NUMERIC = ("add", "subtract", "multiply", "divide", "power", "negative", "abs", "relu", "minimum", "maximum")
_ROUNDING = ("floor", "ceil", "round", "trunc")
_LOGICAL = ("logical_and", "logical_or", "logical_not", "where")
OF_FLOATS = (
    "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "erf", "sigmoid",
    "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh",
)  # fmt: skip
ELEMENTWISE = (*_COMPARISONS, *_NUMERIC, *_ROUNDING, *_LOGICAL, *OF_FLOATS)
_WIDE_IDENTITIES = (("max", "int64"), ("min", "int64"), ("min", "uint64"))  # over nothing, they are beyond a word
_CASTABLE = ("float16", "bfloat16", "float32", "float64")


def lift(g: Builder, operand: ValueLike, dtype: str) -> Value:
    """A number or a host expression as a scalar. Beside float16 it keeps float32's precision, as the GPU does."""
    if isinstance(operand, Value):
        return operand
    dtype = "float32" if dtype in ("float16", "bfloat16") else dtype
    if isinstance(operand, Expr):
        return g.host_array(folding.objects([operand], ()), dtype)
    return g.constant(operand, dtype)


def full(g: Builder, shape: Sequence[Term], fill: ValueLike, dtype: str) -> Value:
    return g.expand(g.cast(g.lift(fill, dtype), dtype), shape)


def elementwise(g: Builder, op: str, *operands: ValueLike) -> Value:
    """An operator in `ELEMENTWISE`, with broadcasting."""
    data = operands[1:] if op == "where" else operands  # the condition has its own type
    dtype = next((each.dtype for each in data if isinstance(each, Value)), "float32")
    values = [g.lift(each, dtype) for each in operands]
    _check_types(g, op, dtype, values)
    shape, values = g.broadcast(*values)
    if op in _ROUNDING and "float" not in dtype:
        return values[0]
    result_type = "bool" if op in _COMPARISONS else dtype
    parts = [each.recipe for each in values if each.recipe is not None]
    ufunc = _ufunc(op, dtype)
    if ufunc and len(parts) == len(values) and fits(shape, max(CONSTANT_ELEMENTS, *(part.size for part in parts))):
        return g.constant(recipes.apply(ufunc, *parts), result_type)

    def on_host(*arrays: Any) -> Any:
        if "int" in dtype and (dtype not in ("int32", "int64") or op == "power"):
            return None  # the host's integers do not wrap
        if op == "divide" and "int" in dtype:
            for pair in np.broadcast(*arrays):
                for condition, cause in narrowing.demands("div", dtype, *pair):
                    g.require(condition, cause)
        return folding.each(functools.partial(_element, op, dtype), *arrays)

    def on_gpu() -> Value:
        if op in _COMPARISONS and any(map(_beyond_words, values)):  # any word compares with those as zero does
            answer = g.elementwise(op, *(each if _beyond_words(each) else 0 for each in values))
            # The other operand is still read, so that it is checked to be a word.
            for each in (each for each in values if not _beyond_words(each)):
                answer = g.elementwise("equal", each <= WORD_RANGE[dtype][1], answer)
            return answer
        inputs = [_saturated(g, op, each) for each in values]
        output = g.new_value(shape, result_type)

        def element(*index: Term) -> Term:
            loads = (each.at(*broadcast_index(index, each.shape)) for each in node.inputs)
            return expr.cast(_element(op, dtype, *loads), word_type(result_type))

        node = g.emit(
            op, inputs, [output], computations=lambda: [Map(node.output, g.inline(Lambda.over(shape, element)))]
        )
        return output

    return g.fold(values, shape, result_type, on_host, on_gpu)


def _element(op: str, dtype: str, *operands: Term) -> Term:
    """What an elementwise operator computes, on the host and on the GPU alike."""
    match op:
        case "where":
            return expr.select(*operands)
        case "relu":
            return expr.maximum(operands[0], 0)
        case "not_equal":
            return expr.ne(*operands)
        case "greater" | "greater_equal":
            return _element(op.replace("greater", "less"), dtype, *reversed(operands))
        case "logical_and" | "logical_or" | "logical_not":
            return expr.apply(op.removeprefix("logical_"), *(expr.cast(each, "bool") for each in operands))
    return narrowing.arithmetic(_SCALARS.get(op, op), dtype, *operands)


def _ufunc(op: str, dtype: str) -> str | None:
    """numpy's name for the operator, where it has the same: weights are too large for `_element`."""
    if op in ("relu", "erf", "sigmoid", "rsqrt") or (op in ("divide", "power") and "float" not in dtype):
        return None
    return "rint" if op == "round" else op


def _check_types(g: Builder, op: str, dtype: str, values: Sequence[Value]) -> None:
    data = values[1:] if op == "where" else values
    if any(each.dtype != dtype and not (each.is_float and "float" in dtype) for each in data):
        g.refuse(f"its operands have different types: {', '.join(each.dtype for each in values)}")
    if op == "where" and values[0].dtype != "bool":
        g.refuse(f"its condition has the type {values[0].dtype}, not bool")
    is_unsigned_negative = op == "negative" and dtype.startswith("uint")
    if (dtype == "bool" and op in _NUMERIC) or ("float" not in dtype and op in OF_FLOATS) or is_unsigned_negative:
        g.refuse(f"{op} is not defined for operands of type {dtype}")


def _saturated(g: Builder, op: str, operand: Value) -> Value:
    """An int64 bound such as INT64_MAX does the same at the end of the 32-bit range."""
    if operand.dtype != "int64" or operand.recipe is None or op not in ("minimum", "maximum"):
        return operand
    end = recipes.constant(scalars.identity(_SCALARS[op], "int32"), "int64")
    return g.constant(recipes.apply(op, operand.recipe, end))


def where(g: Builder, condition: Value, if_true: ValueLike, if_false: ValueLike) -> Value:
    return g.elementwise("where", condition, if_true, if_false)


def maximum(g: Builder, left: ValueLike, right: ValueLike) -> Value:
    return g.elementwise("maximum", left, right)


def minimum(g: Builder, left: ValueLike, right: ValueLike) -> Value:
    return g.elementwise("minimum", left, right)


def clip(g: Builder, x: Value, low: ValueLike | None, high: ValueLike | None) -> Value:
    x = x if low is None else g.maximum(x, low)
    return x if high is None else g.minimum(x, high)


def map_elements(
    g: Builder, function: Callable[..., Operand], *operands: ValueLike, dtype: str = "", op: str = "map"
) -> Value:
    """`function` of the broadcast operands' elements, as expressions. The result has the first one's type."""
    like = next(each.dtype for each in operands if isinstance(each, Value))
    shape, values = g.broadcast(*(g.lift(each, like) for each in operands))

    def element(*index: Term) -> Operand:
        return function(*(each[broadcast_index(index, each.shape)] for each in values))

    return g.compute(shape, dtype or like, element, op=op)


def cast(g: Builder, x: Value, dtype: str) -> Value:
    if dtype == x.dtype:
        return x
    # A large integer weight stays packed, and is converted where it is read.
    if x.recipe is not None and (x.is_float or x.is_known or "float" not in dtype):
        return g.constant(x.recipe, dtype)
    if "float" in dtype and dtype not in _CASTABLE:
        g.refuse(f"casts to {dtype} are not supported")

    def on_host(terms: Any) -> Any:
        return terms if dtype in ("bool", "int32", "int64", "float32", "float64") else None

    def on_gpu() -> Value:
        element = Lambda.over(x.shape, lambda *index: narrowing.convert(x[index], x.dtype, dtype))
        return g.emit_map("astype", g.inline(element), dtype)

    result = g.fold([x], x.shape, dtype, on_host, on_gpu)
    result.input_name = x.input_name
    return result


def reduce(g: Builder, op: str, x: Value, axes: Sequence[int] | None = None, keepdims: bool = False) -> Value:
    """`sum`, `prod`, `mean`, `max` or `min` over `axes`, or over all."""
    chosen = tuple(sorted(g.axes(range(x.rank) if axes is None else axes, x.rank)))
    kept = [1 if axis in chosen else size for axis, size in enumerate(x.shape)]
    shape = kept if keepdims else [size for axis, size in enumerate(x.shape) if axis not in chosen]
    count = expr.product(x.shape[axis] for axis in chosen)
    if count == 1:
        return g.reshape(x, shape)
    if count == 0:
        undefined = np.nan if x.is_float else 0
        return g.full(shape, undefined if op == "mean" else scalars.identity(op, x.dtype), x.dtype)
    if x.dtype == "bool":
        return g.reduce(op, g.cast(x, "int32"), chosen, keepdims) > 0
    if op == "mean" and x.dtype in ("int32", "uint32"):  # a sum that wrapped would give a wrong mean, and so is checked
        return g.cast(g.reduce(op, g.cast(x, x.dtype.replace("32", "64")), chosen, keepdims), x.dtype)
    if (op, x.dtype) in _WIDE_IDENTITIES:
        is_defined = expr.ne(count, 0) | expr.eq(expr.product(shape), 0)
        g.check(is_defined, f"it has no elements, and so {narrowing.OVERFLOW}")
    if x.recipe is not None and op in ("sum", "prod", "max", "min") and not x.dtype.endswith("float16"):
        ufunc = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}[op]
        return g.reshape(g.constant(recipes.reduce(ufunc, x.recipe, chosen)), shape)

    def on_host(terms: Any) -> Any:
        if x.dtype not in ("int32", "int64", "float32") or op == "mean":
            return None
        rows = np.moveaxis(terms, chosen, range(-len(chosen), 0)).reshape(-1, count)
        return folding.objects([expr.combine(op, row) for row in rows], shape)  # type: ignore[arg-type]

    on_gpu = functools.partial(g.relax, op, [x], shape, axes=chosen, keepdims=keepdims)
    return g.fold([x], shape, x.dtype, on_host, on_gpu)


def matmul(g: Builder, a: Value, b: Value) -> Value:
    """numpy's `matmul`."""
    if not a.rank or not b.rank:
        g.refuse("a matrix product cannot take a scalar")
    if a.dtype != b.dtype and not (a.is_float and b.is_float):
        g.refuse(f"its operands have different types: {a.dtype} and {b.dtype}")
    if a.dtype == "bool":
        g.refuse("matmul is not defined for operands of type bool")
    inner = max(b.rank - 2, 0)
    depth = g.same(a.shape[-1], b.shape[inner], "the inner sizes of the product")
    batch = g.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a = g.stretch(a, batch, (*a.shape[-2:-1], depth))
    b = g.stretch(b, batch, (depth, *b.shape[inner + 1 :]))
    shape = (*batch, *a.shape[-2:-1], *b.shape[inner + 1 :])
    if depth == 0 or 0 in shape:
        return g.full(shape, 0, a.dtype)
    return g.node("matmul", [a, b], shape) if a.is_float else g.relax("matmul", [a, b], shape)


def softmax(g: Builder, x: Value, axis: int, op: str = "softmax") -> Value:
    """`op` may also be `log_softmax`."""
    if not x.is_float:
        g.refuse(f"{op} is not defined for operands of type {x.dtype}")
    return g.node(op, [x], x.shape, axis=g.axis(axis, x.rank))


def _beyond_words(value: Value) -> bool:
    """Whether it is a constant of 64-bit integers, none of which fits in 32 bits."""
    array = value.constant if value.dtype in ("int64", "uint64") else None
    if array is None:
        return False
    low, high = narrowing.WORD_RANGE[value.dtype]
    return bool(((array < low) | (array > high)).all())
