"""onnxruntime's operators for weights of a few bits, which language models are published with."""

from __future__ import annotations

from collections.abc import Sequence

from ....ir import expr, recipes
from ....ir.expr import Operand, Term
from ....ir.indexing import broadcast_index
from ...builder import Builder, Value
from ..registry import converts_microsoft
from .elements import check_choice
from .quantization import dequantize

# What the sixteen codes of bitsandbytes' two types stand for, as fractions of a block's largest magnitude.
_FP4 = tuple(sign * size / 12 for sign in (1, -1) for size in (0, 1 / 16, 8, 12, 4, 6, 2, 3))
_NF4 = (
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
    -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
)  # fmt: skip


@converts_microsoft("MatMulNBits")
def matmul_nbits(
    g: Builder,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # the least precision allowed; float32 meets every level
    weight_prepacked: int = 0,
) -> Value:
    _check_blocks(g, bits, block_size)
    if weight_prepacked:
        g.refuse("its weights are prepacked for CUDA", "export the model without weight_prepacked")
    blocks = expr.ceil_div(K, block_size)

    def by_column(value: Value, rows: Term, *, packed: bool) -> Value:
        """From a row an output to [rows, N], since the kernels read weights fastest along N."""
        by_row = g.reshape(value, [N, expr.ceil_div(rows * bits, 8) if packed else rows])
        return g.transpose(unpack(g, by_row, bits, rows) if packed else by_row)

    levels = g.slice(by_column(b, blocks * block_size, packed=True), 0, 0, K)
    steps = by_column(scales, blocks, packed=False)
    zeros = None if zero_points is None else by_column(zero_points, blocks, packed=not zero_points.is_float)
    groups = None if g_idx is None else g.slice(g_idx, 0, 0, g.same(expr.minimum(g_idx.size, K), K))

    def block_of(k: Term) -> Term:
        return k // block_size if groups is None else g.position(groups[k], blocks, "g_idx", wraps=False)

    def zero_at(k: Term, n: Term) -> Operand:
        return 2 ** (bits - 1) if zeros is None else zeros[block_of(k), n]

    product = a @ dequantize(g, levels, lambda k, n: steps[block_of(k), n], zero_at, a.dtype)
    return product if bias is None else product + bias


@converts_microsoft("MatMulBnb4")
def matmul_bnb4(
    g: Builder,
    a: Value,
    b: Value,
    absmax: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,  # only keeps onnxruntime from rearranging the weights
    transB: int = 1,
) -> Value:
    """The blocks run through the flattened [N, K] matrix, and a byte has its first code in its upper half."""
    _check_blocks(g, 4, block_size)
    check_choice(g, "quant_type", quant_type, (0, 1))
    meanings = g.constant(_NF4 if quant_type else _FP4, "float32")
    pairs = g.slice(unpack(g, g.reshape(b, (expr.ceil_div(N * K, 2), 1)), 4, 2), 1, 1, 2, -1)
    codes = g.reshape(g.slice(g.reshape(pairs, [-1]), 0, 0, N * K), (N, K))
    in_rows = K % block_size == 0  # then the scales can be stored in the order in which the product reads them
    scales = g.reshape(absmax, (N, K // block_size) if in_rows else [expr.ceil_div(N * K, block_size)])

    def element(*index: Term) -> Term:
        n, k = index[::-1] if transB else index
        return meanings[codes[n, k]] * (scales[n, k // block_size] if in_rows else scales[(n * K + k) // block_size])

    op = "map" if b.recipe is None else "dequantize"
    return a @ g.compute((K, N) if transB else (N, K), a.dtype, element, op=op)


@converts_microsoft("GatherBlockQuantized")
def gather_block_quantized(
    g: Builder,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Value:
    """An index out of range is an error, as in Gather, where onnxruntime gives zeros."""
    _check_blocks(g, bits, block_size)
    axis = g.axis(quantize_axis, data.rank)
    is_packed = data.dtype == "uint8"
    levels = unpack(g, data, bits, data.shape[-1] * 8 // bits) if is_packed else data
    blocked = [expr.ceil_div(size, block_size) if at == axis else size for at, size in enumerate(levels.shape)]
    steps = g.conform(scales, blocked, "the sizes of its scales, and those that the data implies,")
    zeros = zero_points
    if zeros is not None:
        zeros = g.conform(unpack(g, zeros, bits, blocked[-1]) if is_packed else zeros, blocked)

    def block_of(index: Sequence[Term]) -> tuple[Term, ...]:
        return broadcast_index([i // block_size if at == axis else i for at, i in enumerate(index)], blocked)

    def zero_at(*index: Term) -> Operand:
        if zeros is None:
            return 2 ** (bits - 1) if is_packed else 0
        return zeros[block_of(index)]

    table = dequantize(g, levels, lambda *index: steps[block_of(index)], zero_at, scales.dtype)
    return g.take(table, indices, gather_axis)


def _check_blocks(g: Builder, bits: int, block_size: int) -> None:
    if bits not in (2, 4, 8):
        g.refuse(f"weights of {bits} bits are not supported", "quantise to 2, 4 or 8 bits")
    if block_size < 16 or block_size & (block_size - 1):
        g.refuse(f"its block_size is {block_size}, which is not a power of two from 16 up")


def unpack(g: Builder, packed: Value, bits: int, count: Term) -> Value:
    """The first `count` fields of each row of bytes, lowest bits first."""
    if packed.dtype != "uint8" or not packed.rank:
        g.refuse(f"packed values must be rows of uint8, not {packed!r}")
    per_byte = 8 // bits
    g.same(packed.shape[-1], expr.ceil_div(count, per_byte), "the bytes in a packed row, and those that it needs,")
    if bits == 8:
        return packed
    if packed.recipe is not None:
        return g.slice(g.constant(recipes.unpack(packed.recipe, bits), "uint4"), -1, 0, count)

    def field(*index: Term) -> Term:
        byte = packed[(*index[:-1], index[-1] // per_byte)]
        return expr.apply("and", expr.apply("shift_right", byte, index[-1] % per_byte * bits), 2**bits - 1)

    return g.compute([*packed.shape[:-1], count], "uint8", field)
