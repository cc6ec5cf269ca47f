"""The fused norms, activations and products that onnxruntime's optimiser and exporters write."""

from __future__ import annotations

from ...builder import Builder, Value
from ..registry import converts, converts_microsoft
from .activations import gelu
from .elements import check_rank
from .norms import rms_normalization
from .selection import split_into


def _plus(x: Value, addend: Value | None) -> Value:
    return x if addend is None else x + addend


def _normalized(g: Builder, op: str, x: Value, scale: Value, bias: Value | None, epsilon: float) -> Value:
    g.require(x.is_float and x.rank > 0, "its input must be of a float type, with at least one axis")
    return g.conform(_plus(g.node(op, [x], x.shape, axis=x.rank - 1, epsilon=epsilon) * scale, bias), x.shape)


@converts("SimplifiedLayerNormalization")  # onnxruntime keeps it in the default domain
@converts_microsoft("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    g: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Value, ...]:
    y = rms_normalization(g, x, scale, axis=axis, epsilon=epsilon)
    if not g.wants(1):
        return (y,)
    wide = g.cast(x, "float32")
    mean_square = g.reduce("mean", wide * wide, range(g.axis(axis, x.rank), x.rank), keepdims=True)
    return y, g.elementwise("rsqrt", mean_square + epsilon)


@converts_microsoft("SkipLayerNormalization")
def skip_layer_normalization(
    g: Builder,
    x: Value,
    skip: Value,
    scale: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value | None, ...]:
    joined = _plus(x, bias) + skip
    return _normalized(g, "layer_norm", joined, scale, beta, epsilon), None, None, joined


@converts_microsoft("SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    g: Builder, x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> tuple[Value | None, ...]:
    joined = _plus(x, bias) + skip
    return _normalized(g, "rms_norm", joined, scale, None, epsilon), None, None, joined


@converts_microsoft("EmbedLayerNormalization")
def embed_layer_normalization(
    g: Builder,
    tokens: Value,
    segments: Value | None,
    token_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    beta: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Value, ...]:
    check_rank(g, tokens, "its input of tokens", 2)
    batch, length = tokens.shape
    if positions is None:
        most = position_table.shape[0]
        g.require(length <= most, "{} tokens are more than the {} positions it has", length, most)
    placed = g.slice(position_table, 0, 0, length) if positions is None else g.take(position_table, positions, 0)
    joined = g.take(token_table, tokens, 0) + placed
    if segments is not None and segment_table is not None:
        joined += g.take(segment_table, segments, 0)
    lengths = g.full([batch], 0, "int32") if mask is None else g.reduce("sum", g.cast(mask > 0, "int32"), [1])
    return _normalized(g, "layer_norm", joined, scale, beta, epsilon), lengths, joined


@converts_microsoft("Gelu")
@converts_microsoft("BiasGelu")
def bias_gelu(g: Builder, x: Value, bias: Value | None = None) -> Value:
    return gelu(g, _plus(x, bias))


@converts_microsoft("FastGelu")
def fast_gelu(g: Builder, x: Value, bias: Value | None = None) -> Value:
    return gelu(g, _plus(x, bias), approximate="tanh")


@converts_microsoft("QuickGelu")
def quick_gelu(g: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return x * g.elementwise("sigmoid", x * alpha)


@converts_microsoft("BiasSplitGelu")
def bias_split_gelu(g: Builder, x: Value, bias: Value) -> Value:
    left, right = split_into(g, x + bias, -1, [x.shape[-1] // 2] * 2)
    return left * gelu(g, right)


@converts_microsoft("BiasAdd")
def bias_add(g: Builder, x: Value, bias: Value, skip: Value) -> Value:
    return x + bias + skip


@converts_microsoft("FusedMatMul")
def fused_matmul(
    g: Builder,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, batch_follows_rows: int, is_transposed: int) -> Value:
        order = [*range(1, x.rank - 1), 0, x.rank - 1] if batch_follows_rows else list(range(x.rank))
        return g.transpose(x, [*order[:-2], *order[-2:][::-1]] if is_transposed else order)

    y = arranged(a, transBatchA, transA) @ arranged(b, transBatchB, transB)
    return y if alpha == 1 else y * alpha
