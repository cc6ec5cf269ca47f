"""onnxruntime's attention operators, which its exporters of language models write."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ....ir import expr
from ....ir.expr import Term
from ....ir.program import Attribute
from ...builder import Builder, Value
from ..registry import converts_microsoft
from .attention import attend, extended, merge_heads, rotated, split_heads, table_row, visibility
from .elements import Ints, check_rank, fixed_size, refuse_given
from .qlinear import matmul_integer_to_float
from .selection import split_into


@converts_microsoft("RotaryEmbedding")
def rotary_embedding(
    g: Builder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    refuse_given(g, is_packed_batching=is_packed_batching, scale=scale != 1.0)
    check_rank(g, cos, "its table of cosines", 2)
    if rotary_embedding_dim:
        g.same(cos.shape[1], rotary_embedding_dim // 2, "the columns of its tables and the pairs that it turns")
    count = num_heads or x.shape[-1] // (2 * cos.shape[1])
    heads = split_heads(g, x, fixed_size(g, count, "its number of heads") if x.rank == 3 else 0)
    y = rotated(g, heads, cos, sin, _rows_at(g, positions, heads, cos), interleaved)
    return merge_heads(g, y) if x.rank == 3 else y


def _rows_at(g: Builder, positions: Value, x: Value, table: Value) -> Callable[[Term, Term], tuple[Term]]:
    """`positions` is one for each token, or else the first token's."""
    if positions.rank < 2:
        start = g.reshape(positions, ())
        return lambda _, at: table_row(g, expr.cast(start[()], "index") + at, table)
    rows = g.conform(positions, (x.shape[0], x.shape[2]), "the sizes of its input and positions")
    return lambda n, at: table_row(g, rows[n, at], table)


def _padding_bias(g: Builder, mask: Value, batch: Term, keys: Term, hidden: float) -> Value:
    """From flags for each key or each pair; or from the end of each sequence, perhaps followed by their starts."""
    check_rank(g, mask, "its mask", 1, 2, 3)
    if mask.rank > 1:
        flags = g.unsqueeze(mask, [1, 2] if mask.rank == 2 else [1])
        return g.where(flags > 0, 0.0, hidden)
    has_starts = expr.eq(mask.shape[0], 2 * batch)
    g.require(
        has_starts | expr.eq(mask.shape[0], batch), "a mask of {} does not fit a batch of {}", mask.shape[0], batch
    )

    def sees(n: Term, _: Term, j: Term) -> Term:
        return (j < mask[n]) & (j >= expr.select(has_starts, mask[batch + n], 0))

    return visibility(g, (batch, 1, keys), sees, hidden)


def _masked_attention(
    g: Builder,
    operands: Sequence[Value],
    mask: Value | None,
    bias: Value | None,
    *,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
    **others: Any,
) -> Value:
    refuse_given(g, **dict.fromkeys(others, True))
    q, k, v = operands
    biases = [] if bias is None else [bias]
    if mask is not None:
        biases.append(_padding_bias(g, mask, q.shape[0], k.shape[2], mask_filter_value))
    options: dict[str, Attribute] = {}
    if unidirectional:
        options["causal_offset"] = k.shape[2] - q.shape[2]
    return merge_heads(g, attend(g, q, k, v, biases, scale=scale or None, **options))


def _unpacked(g: Builder, x: Value, count: int) -> list[Value]:
    """[batch, position, heads, count, depth] as `count` tensors of rank 3."""
    batch, length, heads, _, depth = x.shape
    return [g.reshape(part, (batch, length, heads * depth)) for part in split_into(g, x, 3, [1] * count)]


@converts_microsoft("MultiHeadAttention")
def multi_head_attention(
    g: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    input_bias: Value | None = None,
    mask: Value | None = None,
    bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    **options: Any,
) -> tuple[Value, ...]:
    refuse_given(g, past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if key is None:
        query, key, value = _unpacked(g, query, 3)
    elif value is None:
        key, value = _unpacked(g, key, 2)
    parts = [query, key, value]
    if input_bias is not None:  # keys and values that come with heads are a cache, and have their bias already
        width = query.shape[2]
        offsets = split_into(g, input_bias, 0, [width, width, input_bias.size - 2 * width])
        parts = [x + offset if x.rank == 3 else x for x, offset in zip(parts, offsets, strict=True)]
    q, k, v = (split_heads(g, x, num_heads) for x in parts)
    if unidirectional:
        is_clear = expr.eq(q.shape[2], k.shape[2]) | (expr.eq(q.shape[2], 1) & (k.shape[2] > 0))
        cause = "it is unidirectional with {} queries and {} new keys, and its schema does not say how those line up"
        g.require(is_clear, cause, q.shape[2], k.shape[2], remedy="give it an attention_bias instead")
    k, v = extended(g, past_key, k), extended(g, past_value, v)
    return _masked_attention(g, (q, k, v), mask, bias, unidirectional=unidirectional, **options), k, v


@converts_microsoft("Attention")
def projecting_attention(
    g: Builder,
    x: Value,
    weights: Value,
    input_bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Ints = (),
    **options: Any,
) -> tuple[Value, Value | None]:
    shares = past_present_share_buffer or past_sequence_length
    refuse_given(g, do_rotary=do_rotary, past_present_share_buffer=shares)
    check_rank(g, x, "its input", 3)
    projected = x @ weights if input_bias is None else x @ weights + input_bias
    operands = (mask, past, bias)
    return _self_attention(g, projected, qkv_hidden_sizes, operands, num_heads, **options)


@converts_microsoft("QAttention")
def quantized_attention(
    g: Builder,
    x: Value,
    weights: Value,
    input_bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    **options: Any,
) -> tuple[Value, Value | None]:
    refuse_given(g, do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    check_rank(g, x, "its input", 3)
    projected = matmul_integer_to_float(g, x, weights, x_scale, weight_scale, x_zero, weight_zero, input_bias)
    return _self_attention(g, projected, (), (mask, past, None), num_heads, **options)


def _self_attention(
    g: Builder, projected: Value, widths: Ints, operands: Sequence[Value | None], heads: int, **options: Any
) -> tuple[Value, Value | None]:
    """The output and the present, from queries, keys and values side by side."""
    mask, past, bias = operands
    parts = split_into(g, projected, 2, widths or [projected.shape[2] // 3] * 3)
    q, k, v = (split_heads(g, part, heads) for part in parts)
    if past is not None:
        past_key, past_value = (g.reshape(half, past.shape[1:]) for half in split_into(g, past, 0, [1, 1]))
        k, v = extended(g, past_key, k), extended(g, past_value, v)
    y = _masked_attention(g, (q, k, v), mask, bias, **options)
    return y, g.concat([g.unsqueeze(half, [0]) for half in (k, v)], 0) if g.wants(1) else None
