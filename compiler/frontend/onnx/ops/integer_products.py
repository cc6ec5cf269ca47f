"""Exact products of 8-bit integers, four to an instruction.

Both operands are shifted to signed bytes and packed into words along the summed axis, padded with what cancels. Then
sum((a - za) * (b - zb)) = sum(a * (b - zb)) - za * sum(b - zb): the kernel computes the first term, and the second
sum is a weight.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ....ir import expr, recipes
from ....ir.expr import Term
from ....ir.indexing import Lambda, broadcast_index, replaced, unflatten
from ....ir.recipe_ranges import value_range
from ...builder import Builder, Value
from ..registry import converts

_BYTES = 4  # in a word


@converts("MatMulInteger", since=10)
def matmul_integer(
    g: Builder, a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None
) -> Value:
    if not a.rank or not b.rank:
        g.refuse("a matrix product cannot take a scalar")
    depth = g.same(a.shape[-1], b.shape[max(b.rank - 2, 0)], "the inner sizes of the product")
    batch = g.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.rank > 1 else ()))
    a = a if a.rank > 1 else g.unsqueeze(a, [0])
    b = b if b.rank > 1 else g.unsqueeze(b, [1])
    rows, columns = a.shape[-2], b.shape[-1]
    if depth == 0 or 0 in shape:
        return g.full(shape, 0, "int32")
    if a_zero_point is not None and a_zero_point.rank == 1:
        a_zero_point = g.unsqueeze(a_zero_point, [1])
    left = pack(g, g.stretch(a, batch, (rows, depth)), a_zero_point, -1)
    right = pack(g, g.stretch(b, batch, (depth, columns)), b_zero_point, -2)
    # Beside one matrix b, the matrices of a are just more rows.
    stacks, stacked_rows = ((), (*batch, rows)) if b.rank == 2 else (batch, (rows,))

    def read(value: Value, stack: Term, *rest: Term) -> Term:
        return value[broadcast_index((*unflatten(stack, stacks), *rest), value.shape)]

    sums = packed_product(
        g,
        (expr.product(stacks), expr.product(stacked_rows), left.words.shape[-1], columns),
        lambda stack, m, k: read(left.words, stack, *unflatten(m, stacked_rows), k),
        lambda stack, k, n: read(right.words, stack, k, n),
        None if right.has_no_zero else lambda stack, n: read(right.zero, stack, 0, n),
    )
    return g.reshape(g.reshape(sums, (*batch, rows, columns)) - left.zero * right.centred_sums(g), shape)


@dataclass(frozen=True)
class Packed:
    """An operand as signed bytes, four to a word along `axis`. The last word is filled up with the zero point."""

    levels: Value
    words: Value
    zero: Value  # int32, shifted as the bytes are
    axis: int
    has_no_zero: bool

    def centred_sums(self, g: Builder) -> Value:
        """The sums of (level - zero point) along the axis, which stays."""
        totals = g.reduce("sum", g.cast(self.levels, "int32"), [self.axis], keepdims=True)
        return totals - (self.zero + _shift(self.levels)) * self.levels.shape[self.axis]


def pack(g: Builder, levels: Value, zero_point: Value | None, axis: int) -> Packed:
    """`zero_point` must broadcast to the levels, and be the same all along the axis."""
    axis = g.axis(axis, levels.rank)
    before, extent, after = levels.shape[:axis], levels.shape[axis], levels.shape[axis + 1 :]
    zero = checked_zero_point(g, levels, zero_point, (*before, 1, *after))
    has_no_zero = zero.recipe is not None and value_range(zero.recipe) == (_shift(levels),) * 2

    def word(*index: Term) -> Term:
        def field(byte: Term) -> Term:
            at = index[axis] * _BYTES + byte
            level = levels[replaced(index, axis, at)]
            filled = expr.select(at < extent, level, zero[broadcast_index(index, zero.shape)])
            return expr.apply("shift_left", as_byte(filled - _shift(levels)), byte * 8)

        return expr.reduce("sum", [_BYTES], field)

    # Sibling products, such as those for Q, K and V, pack their input once.
    key = f"{levels.name} packed along {axis} with {zero_point.name if zero_point is not None else 0}"
    if levels.recipe is not None and zero.recipe is not None:
        words = g.constant(_packed_weight(levels.recipe, zero.recipe, axis))
    elif key in g.scope.on_gpu:
        words = g.values[g.scope.on_gpu[key].name]
    else:
        words = g.compute((*before, expr.ceil_div(extent, _BYTES), *after), "uint32", word)
        g.scope.on_gpu[key] = g.tensor(words)
    return Packed(levels, words, g.cast(zero, "int32") - _shift(levels), axis=axis, has_no_zero=has_no_zero)


def as_byte(signed: Term) -> Term:
    return expr.cast(signed, "uint32") & 0xFF


def packed_product(
    g: Builder,
    sizes: tuple[Term, Term, Term, Term],
    a: Callable[..., Term],
    b: Callable[..., Term],
    b_zero: Callable[..., Term] | None,
) -> Value:
    """out[batch, m, n] = the sum of a * (b - b_zero) over the bytes of `k` words. `sizes` is (batch, m, k, n)."""
    batch, m, k, n = sizes
    reads = {
        "a": Lambda.over({"batch": batch, "m": m, "k": k}, a),
        "b": Lambda.over({"batch": batch, "k": k, "n": n}, b),
    }
    if b_zero is not None:
        reads["b_zero"] = Lambda.over({"batch": batch, "n": n}, b_zero)
    return g.operator("packed_matmul", reads, {"out": ((batch, m, n), "int32")}, repeated=("a", "b"))[0]


def _shift(levels: Value) -> int:
    return 128 if levels.dtype == "uint8" else 0


def checked_zero_point(g: Builder, levels: Value, zero_point: Value | None, shape: Sequence[Term]) -> Value:
    """A scalar, or a value that broadcasts to `shape`."""
    if levels.dtype not in ("int8", "uint8") or (zero_point is not None and zero_point.dtype != levels.dtype):
        g.refuse(f"its operands must be int8 or uint8, with zero points of the same type, not {levels.dtype}")
    if zero_point is None:
        return g.constant(0, levels.dtype)
    if zero_point.size == 1:
        return g.reshape(zero_point, ())
    if zero_point.rank > len(shape):
        g.refuse(f"a zero point of shape {list(zero_point.shape)} does not fit its operand, {levels!r}")
    pairs = zip(zero_point.shape, shape[len(shape) - zero_point.rank :], strict=True)
    wanted = [1 if size == 1 else full for size, full in pairs]
    return g.conform(zero_point, wanted, "the sizes of a zero point and of its operand")


def _packed_weight(levels: recipes.Recipe, zero: recipes.Recipe, axis: int) -> recipes.Recipe:
    before, extent, after = levels.shape[:axis], levels.shape[axis], levels.shape[axis + 1 :]
    if extent % _BYTES:
        levels = recipes.concat([levels, recipes.broadcast(zero, (*before, -extent % _BYTES, *after))], axis)
    if levels.dtype == "uint8":
        levels = recipes.apply("bitwise_xor", levels, recipes.constant(0x80, "uint8"))
    in_words = recipes.reshape(levels, (*before, -1, _BYTES, *after))
    others = [at for at in range(len(in_words.shape)) if at != axis + 1]
    return recipes.pack_words(recipes.transpose(in_words, [*others, axis + 1]))
