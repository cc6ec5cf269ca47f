"""onnxruntime's attention operators, which its exporters of language models write."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from ...ir import expr
from ...ir.expr import Term
from ...ir.program import Attribute
from ..builder import Builder
from ..registry import converts
from ..value import Value
from .arranging import pad
from .attention import attend, extended, leading_columns, merge_heads, rotated, split_heads, table_row, visibility
from .elements import Ints, check_rank
from .selection import split_into

_microsoft = functools.partial(converts, domain="com.microsoft")
_UNEVEN_CACHE = (
    "seqlens_k is not the length of the past and the new tokens, less one; "
    "a cache must be as long as its content, and padding may only follow a first prompt"
)


def _refuse_given(g: Builder, **features: object) -> None:
    for name, given in features.items():
        if isinstance(given, Value) or given:
            g.refuse(f"{name} is not supported", "export the model without it")


@_microsoft("RotaryEmbedding")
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
    _refuse_given(g, is_packed_batching=is_packed_batching, scale=scale != 1.0)
    check_rank(g, cos, "its table of cosines", 2)
    if rotary_embedding_dim:
        cos, sin = (leading_columns(g, table, rotary_embedding_dim // 2) for table in (cos, sin))
    count = num_heads or x.shape[-1] // (2 * cos.shape[1])
    if x.rank == 3 and not isinstance(count, int):
        g.refuse("its number of heads is known only at run time", "fix the width with import --dim or --shape")
    heads = split_heads(g, x, count if isinstance(count, int) else 0)
    y = rotated(g, heads, cos, sin, _rows_at(g, positions, heads, cos), interleaved)
    return merge_heads(g, y) if x.rank == 3 else y


def _rows_at(g: Builder, positions: Value, x: Value, table: Value) -> Callable[[Term, Term], tuple[Term]]:
    """`positions` is one for each token, or else the first token's."""
    if positions.rank < 2:
        start = g.reshape(positions, ())
        return lambda _, at: table_row(g, expr.cast(start[()], "index") + at, table)
    rows = g.conform(positions, (x.shape[0], x.shape[2]), "the sizes of its input and positions")
    return lambda n, at: table_row(g, rows[n, at], table)


@_microsoft("GroupQueryAttention")
def group_query_attention(
    g: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    positions: Value | None = None,
    bias: Value | None = None,
    sinks: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float = 0.0,
    local_window_size: int = -1,
    q_norm_epsilon: float = 0.0,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    sliding_window_cache: int = 0,
) -> tuple[Value, ...]:
    _refuse_given(g, k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    _refuse_given(g, kv_cache_bit_width=kv_cache_bit_width, sliding_window_cache=sliding_window_cache)
    _refuse_given(g, k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens, qk_output=qk_output)
    check_rank(g, query, "its query", 3)
    counts = (num_heads, kv_num_heads, kv_num_heads)
    if key is None or value is None:
        query, key, value = split_into(g, query, 2, [query.shape[2] // sum(counts) * count for count in counts])
    q, k, v = map(functools.partial(split_heads, g), (query, key, value), counts)
    queries = g.same(q.shape[2], k.shape[2], "the numbers of queries and keys")
    past = 0 if past_key is None else past_key.shape[2]
    keys = past + queries
    if g.terms(total_length) is not None:
        given = g.host_value(total_length)
        g.require(expr.eq(given, keys), "total_sequence_length is {}, but the past and new tokens are {}", given, keys)
    q = _normalized(g, q, q_norm_weight, q_norm_epsilon or qk_norm_epsilon)
    k = _normalized(g, k, k_norm_weight, k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos is None or sin is None:
            g.refuse("do_rotary needs cos_cache and sin_cache")
        if positions is None:
            g.require(keys <= cos.shape[0], "{} tokens are more than the {} positions it has", keys, cos.shape[0])
        rows = (lambda _, at: (past + at,)) if positions is None else _rows_at(g, positions, q, cos)
        q, k = (rotated(g, x, cos, sin, rows, rotary_interleaved) for x in (q, k))
    k, v = extended(g, past_key, k), extended(g, past_value, v)
    ends = g.reshape(last_positions, q.shape[:1])
    q = _with_lengths_checked(g, q, ends, past)
    biases = [] if bias is None else [bias]
    if local_window_size > 0:
        biases.append(visibility(g, (1, queries, keys), lambda _, i, j: j > past + i - local_window_size))
    if not causal:
        biases.append(visibility(g, (q.shape[0], 1, keys), lambda n, _, j: j <= ends[n]))
    options: dict[str, Attribute] = {"softcap": softcap}
    seen = [k, v]
    if sinks is not None or smooth_softmax == 1:
        seen, biases = _with_sinks(g, seen, biases, g.full([num_heads], 0, "float32") if sinks is None else sinks)
    if causal:
        options["causal_offset"] = seen[0].shape[2] - queries
    return merge_heads(g, attend(g, q, seen[0], seen[1], biases, scale=scale or None, **options)), k, v


def _normalized(g: Builder, x: Value, weight: Value | None, epsilon: float) -> Value:
    return x if weight is None else g.node("rms_norm", [x], x.shape, axis=3, epsilon=epsilon) * weight


def _with_lengths_checked(g: Builder, q: Value, ends: Value, past: Term) -> Value:
    """The padding after a first prompt needs no mask, since no token before it looks ahead."""
    last = past + q.shape[2] - 1

    def element(*index: Term) -> Term:
        end = expr.cast(ends[index[0]], "index")
        return expr.checked(q[index], expr.eq(end, last) | (expr.eq(past, 0) & (end < last)), _UNEVEN_CACHE)

    return g.compute(q.shape, q.dtype, element)


def _with_sinks(
    g: Builder, pair: Sequence[Value], biases: Sequence[Value], sinks: Value
) -> tuple[list[Value], list[Value]]:
    """A sink is a first key that has a fixed score and no value."""
    keys = pair[0].shape[2]
    scores = pad(g, g.reshape(sinks, (sinks.size, 1, 1)), [2], [0, keys], "constant", 0)
    shifted = [pad(g, bias, [bias.rank - 1], [1, 0], "constant", 0) for bias in biases]
    return [pad(g, x, [2], [1, 0], "constant", 0) for x in pair], [scores, *shifted]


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
) -> Value:
    q, k, v = operands
    biases = [] if bias is None else [bias]
    if mask is not None:
        biases.append(_padding_bias(g, mask, q.shape[0], k.shape[2], mask_filter_value))
    options: dict[str, Attribute] = {}
    if unidirectional:
        g.require(k.shape[2] >= q.shape[2], "it has {} keys for {} queries", k.shape[2], q.shape[2])
        options["causal_offset"] = k.shape[2] - q.shape[2]
    return merge_heads(g, attend(g, q, k, v, biases, scale=scale or None, **options))


def _unpacked(g: Builder, x: Value, count: int) -> list[Value]:
    """[batch, position, heads, count, depth] as `count` tensors of rank 3."""
    batch, length, heads, _, depth = x.shape
    return [g.reshape(part, (batch, length, heads * depth)) for part in split_into(g, x, 3, [1] * count)]


@_microsoft("MultiHeadAttention")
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
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Value, ...]:
    _refuse_given(g, past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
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
    k, v = extended(g, past_key, k), extended(g, past_value, v)
    options = {"mask_filter_value": mask_filter_value, "scale": scale}
    return _masked_attention(g, (q, k, v), mask, bias, unidirectional=unidirectional, **options), k, v


@_microsoft("Attention")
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
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Ints = (),
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Value, Value | None]:
    shares = past_present_share_buffer or past_sequence_length
    _refuse_given(g, do_rotary=do_rotary, past_present_share_buffer=shares)
    check_rank(g, x, "its input", 3)
    projected = x @ weights if input_bias is None else x @ weights + input_bias
    parts = split_into(g, projected, 2, qkv_hidden_sizes or [projected.shape[2] // 3] * 3)
    q, k, v = (split_heads(g, part, num_heads) for part in parts)
    if past is not None:
        past_key, past_value = (g.reshape(half, past.shape[1:]) for half in split_into(g, past, 0, [1, 1]))
        k, v = extended(g, past_key, k), extended(g, past_value, v)
    options = {"mask_filter_value": mask_filter_value, "scale": scale}
    y = _masked_attention(g, (q, k, v), mask, bias, unidirectional=unidirectional, **options)
    return y, g.concat([g.unsqueeze(half, [0]) for half in (k, v)], 0) if g.wants(1) else None
