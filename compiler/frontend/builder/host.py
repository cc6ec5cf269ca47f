"""The traffic between the host and the GPU: which of the two computes a value, and how the other gets it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from webgpu_compile.runtime.errors import ModelError

from ...ir import expr, recipes
from ...ir.expr import Expr, Term
from ...ir.graph import Tensor, word_type
from ...ir.indexing import Lambda
from ...ir.program import ReadBack
from ...ir.recipes import Array
from ...ir.rewrite import rewrite
from . import folding, overflow
from .narrowing import WORD_RANGE
from .value import CONSTANT_ELEMENTS, HOST_ELEMENTS, Value, fits, static

if TYPE_CHECKING:
    from .core import Builder

_DERIVATION_DEPTH = 100  # a longer chain of floats is read back; integers are shape arithmetic, however long


class TooWideError(ModelError):
    """A constant does not fit the word that a converter computes in."""


def host_array(g: Builder, terms: Array | Sequence[Term], dtype: str = "int64") -> Value:
    """Host expressions as a value: a constant, if they all are."""
    array = terms if isinstance(terms, np.ndarray) else folding.objects(terms, [len(terms)])
    array = folding.each(lambda term: g.shortened(expr.cast(term, folding.host_type(dtype))), array)
    numbers = [folding.number_of(term) for term in array.flat]
    if None in numbers:
        return g.new_value(array.shape, dtype, terms=array)
    if "int" in dtype:
        return g.constant(np.array([int(n or 0) % 2**64 for n in numbers], "uint64").reshape(array.shape), dtype)
    return g.constant(recipes.constant(np.array(numbers).reshape(array.shape)), dtype)


def array(g: Builder, value: Value, what: str = "an operand") -> Array:
    """The elements of a value that must be known at compile time."""
    if value.recipe is None:
        remedy = "if it comes from an input, fix that input: import --const INPUT=FILE.npy"
        g.refuse(f"{what} must be a constant, but is known only at run time", remedy)
    return recipes.evaluate(value.recipe, g.read_source)


def ints(g: Builder, value: Value, what: str = "an operand") -> tuple[int, ...]:
    """`array`, flat, as Python integers."""
    return tuple(int(number) for number in g.array(value, what).ravel().tolist())


def host_values(g: Builder, value: Value, *, low: int | None = None, hint: Term = 1) -> tuple[Term, ...]:
    """The elements, flat, as host expressions: constants, shape arithmetic, inputs' values, or else a read back.

    For a read back, `low` is a bound that the caller vouches for, and `hint` a likely value.
    """
    value = value if value.reshaped is None else value.reshaped
    sizes = static(value.shape)
    if sizes is None or not fits(sizes, CONSTANT_ELEMENTS if value.recipe else HOST_ELEMENTS):
        g.refuse(
            f"an operand of shape {list(value.shape)} steers a shape, so it must have a fixed, small size",
            "fix its size with import --dim or --shape, or its value with --const",
        )
    terms = g.terms(value)
    if terms is None:
        dtype = folding.host_type(value.dtype)
        read = [g.new_symbol(hint, low, dtype=dtype) for _ in range(int(np.prod(sizes)))]
        if read:
            g.step(ReadBack(g.tensor(value).name, tuple(read), g.place))
        unsigned = word_type(value.dtype) == "uint32"
        terms = folding.objects([each % 2**32 if unsigned else each for each in read], sizes)
        g.scope.on_host[value.name] = terms
        # What is later computed from it needs no read back of its own, in a scope that sees this one.
        value.derive = value.derive or (lambda: None)
    return tuple(terms.flat)


def host_value(g: Builder, value: Value, *, low: int | None = None, hint: Term = 1) -> Term:
    """`host_values` of a single element."""
    g.require(expr.eq(value.size, 1), "an operand must have one element, but has {}", value.size)
    return g.host_values(g.reshape(value, ()), low=low, hint=hint)[0]


def terms(g: Builder, value: Value) -> Array | None:
    """The elements as host expressions, if that takes no read back."""
    if value.terms is not None:
        return value.terms
    on_host, pending = g.scope.on_host, [value]
    while pending:  # operands first, so that a long chain does not recurse
        last = pending[-1]
        if last.name in on_host:
            pending.pop()
        elif missing := [each for each in last.derived_from if each.terms is None and each.name not in on_host]:
            pending += missing
        elif last.recipe is not None:
            on_host[last.name] = folding.terms_of(g.array(last))
        else:
            terms = last.derive() if last.derive else None
            on_host[last.name] = None if terms is None else folding.each(g.shortened, terms)
    return on_host[value.name]


def fold(
    g: Builder,
    operands: Sequence[Value],
    shape: Sequence[Term],
    dtype: str,
    on_host: Callable[..., Any],
    on_gpu: Callable[[], Value],
) -> Value:
    """Small known operands go through `on_host`, as arrays of terms; it may decline with None."""

    place = g.place

    def derive() -> Array | None:
        arrays = [array for array in map(g.terms, operands) if array is not None]
        outer, g.place = g.place, place  # a later node may be the one to ask
        try:
            return computed(arrays) if len(arrays) == len(operands) else None
        finally:
            g.place = outer

    def computed(arrays: Sequence[Array]) -> Array | None:
        if (result := on_host(*arrays)) is None:
            return None
        terms = folding.each(lambda term: expr.cast(term, folding.host_type(dtype)), np.asarray(result, object))
        if not all(expr.wrap(term).on_host for term in terms.flat):
            return None
        given = {term for each, own in zip(operands, arrays, strict=True) if each.dtype == dtype for term in own.flat}
        return terms if overflow.stays_on_host(g, (term for term in terms.flat if term not in given), dtype) else None

    if 0 in shape and (sizes := static(tuple(shape))) is not None:
        return g.constant(np.empty(sizes, dtype))
    if not fits(tuple(shape), HOST_ELEMENTS) or not all(fits(each.shape, 4 * HOST_ELEMENTS) for each in operands):
        return on_gpu()
    if all(operand.is_known for operand in operands):
        terms = derive()
        return on_gpu() if terms is None else g.host_array(terms, dtype)
    result = on_gpu()
    depth = max(operand.derivation_depth for operand in operands) + (1 if "float" in dtype else 0)
    if depth < _DERIVATION_DEPTH and all(operand.is_known or operand.derive for operand in operands):
        result.derive, result.derived_from, result.derivation_depth = derive, tuple(operands), depth
    return result


def tensor(g: Builder, value: Value) -> Tensor:
    """The value as the graph names it. A host array is written to the GPU first."""
    if value.terms is not None:
        if value.name not in g.scope.on_gpu:
            element = g.inline(value.elements)
            g.scope.on_gpu[value.name] = g.tensor(g.emit_map("full", element, value.dtype))
        return g.scope.on_gpu[value.name]
    tensor = Tensor(value.name, value.shape, value.dtype, value.recipe)
    if value.recipe is not None and value.name not in g.weights:
        _check_fits_words(g, value)
        g.weights[value.name] = tensor
    return tensor


def _check_fits_words(g: Builder, value: Value) -> None:
    array = value.constant if value.dtype in ("int64", "uint64") else None
    if array is not None and array.size:
        low, high = WORD_RANGE[value.dtype]
        for number in (int(array.min()), int(array.max())):
            if not low <= number <= high:
                cause = f"the constant {number} does not fit in the 32 bits that WebGPU has"
                raise TooWideError(cause, where=g.place)


def inline(g: Builder, element: Lambda) -> Lambda:
    """Write out the loads of host arrays and of constants whose elements are all one number."""
    literals = {}
    for name in sorted(element.loads & g.values.keys()):
        if (terms := _literal(g, g.values[name])) is not None:
            literals[name] = terms

    def write_out(node: Expr) -> Term:
        if node.op != "load" or node.name not in literals:
            return node
        terms = literals[node.name]
        return expr.cast(terms.flat[0] if terms.size == 1 else folding.pick(terms, node.args), node.dtype)

    body = rewrite(element.body, rule=write_out, touches=lambda node: not node.loads.isdisjoint(literals))
    return Lambda(element.axes, body)


def _literal(g: Builder, value: Value) -> Array | None:
    if value.terms is not None:
        low, high = WORD_RANGE.get(value.dtype, (None, None))
        for term in value.terms.flat:
            # Sizes fit by themselves; the inputs' values and what a loop accumulates may not.
            if low is not None and not (isinstance(term, Expr) and term.op == "symbol" and term.value[1] == 0):
                cause = "the integer {} does not fit in the 32 bits that WebGPU has"
                g.require((term >= low) & (term <= high), cause, term)
        return value.terms
    array = value.constant
    if array is None or (array.size and array.tobytes() != array.ravel()[:1].tobytes() * array.size):
        return None
    _check_fits_words(g, value)
    return folding.terms_of(array.ravel()[:1] if array.size else np.zeros(1, array.dtype))
