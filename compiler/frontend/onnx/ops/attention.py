"""Attention and RotaryEmbedding, and the parts that onnxruntime's forms of them share."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ....ir import expr
from ....ir.expr import Term
from ....ir.program import Attribute
from ...builder import Builder, Value
from ..registry import converts
from .arranging import pad
from .elements import check_rank, real


def split_heads(g: Builder, x: Value, heads: int) -> Value:
    """[batch, position, heads * depth] as [batch, heads, position, depth], which an input of rank 4 already is."""
    check_rank(g, x, "an input", 3, 4)
    if x.rank == 4:
        return x
    g.require(heads > 0, "an input of rank 3 needs a number of heads")
    g.require(expr.eq(x.shape[2] % heads, 0), "a width of {} does not make {} heads", x.shape[2], heads)
    return g.transpose(g.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def merge_heads(g: Builder, x: Value) -> Value:
    batch, heads, length, depth = x.shape
    return g.reshape(g.transpose(x, (0, 2, 1, 3)), (batch, length, heads * depth))


def extended(g: Builder, past: Value | None, new: Value) -> Value:
    """A cache with the new keys or values. The passes recognise this plain join, and grow the cache in place."""
    return new if past is None else g.concat([past, new], 2)


def attend(
    g: Builder,
    q: Value,
    k: Value,
    v: Value,
    biases: Sequence[Value] = (),
    *,
    scale: float | None = None,
    **options: Attribute,
) -> Value:
    """The graph's `attention` on operands that are checked here. `biases` are added to the scores."""
    g.require(q.is_float and k.is_float and v.is_float, "its queries, keys and values must be of a float type")
    batch, heads, queries, _ = q.shape
    depth = g.same(q.shape[3], k.shape[3], "the depths of its queries and keys")
    shared, keys = (g.same(k.shape[axis], v.shape[axis], "the sizes of its keys and values") for axis in (1, 2))
    g.require(expr.eq(heads % expr.maximum(shared, 1), 0), "{} heads cannot share {} heads of keys", heads, shared)
    q = g.conform(q, (batch, heads, queries, depth))
    k, v = (g.conform(x, (batch, shared, keys, size), "the batch sizes") for x, size in ((k, depth), (v, v.shape[3])))
    if scale is None and not isinstance(depth, int):
        q = q * expr.wrap(1.0 / real(expr.apply("sqrt", real(depth))))
    scale = scale if scale is not None else 1 / math.sqrt(depth) if isinstance(depth, int) else 1.0
    operands = [q, k, v]
    if biases:
        scores = (batch, heads, queries, keys)
        bias = functools.reduce(operator.add, biases)
        g.require(bias.rank <= 4, "its mask has more than four axes")
        for own, size in zip(bias.shape[::-1], scores[::-1], strict=False):
            g.require(expr.eq(own, size) | expr.eq(own, 1), "a mask of size {} does not fit scores of {}", own, size)
        operands.append(g.stretch(bias, scores))
    return g.node("attention", operands, (batch, heads, queries, v.shape[3]), scale=scale, **options)


def visibility(g: Builder, shape: Sequence[Term], sees: Callable[..., Term], hidden: float = -math.inf) -> Value:
    """A bias that is zero where `sees(batch, query, key)`. `shape` is those three sizes."""
    batch, queries, keys = shape
    return g.compute((batch, 1, queries, keys), "float32", lambda n, _, i, j: expr.select(sees(n, i, j), 0.0, hidden))


@converts("Attention", since=23)
def attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
) -> Any:
    if g.wants(3):  # the fused kernel never holds the scores
        return NotImplemented
    g.require((past_key is None) == (past_value is None), "it needs both past_key and past_value, or neither")
    g.require(past_key is None or lengths is None, "it cannot take both a past and nonpad_kv_seqlen")
    q = split_heads(g, query, q_num_heads)
    k = extended(g, past_key, split_heads(g, key, kv_num_heads))
    v = extended(g, past_value, split_heads(g, value, kv_num_heads))
    batch, queries, keys = q.shape[0], q.shape[2], k.shape[2]
    past = 0 if past_key is None else past_key.shape[2]
    if lengths is not None:
        g.likely_values[lengths.input_name] = keys
        lengths = g.conform(lengths, [batch], "the batch sizes")
    options: dict[str, Attribute] = {"softcap": max(softcap, 0.0), "zero_masked_rows": True}
    if is_causal and lengths is None:
        options["causal_offset"] = past
    ahead = 0 if is_causal and lengths is not None else right_window_size

    def sees(n: Term, i: Term, j: Term) -> Term:
        length = keys if lengths is None else expr.cast(lengths[n], "index")
        distance = i + (past if lengths is None else length - queries) - j
        limits = [left_window_size < 0 or distance <= left_window_size, ahead < 0 or -distance <= ahead]
        return expr.all_of([j < length, *limits])

    biases = [] if mask is None else [_mask_as_bias(g, mask, keys)]
    if lengths is not None or max(left_window_size, ahead) >= 0:
        biases.append(visibility(g, (1 if lengths is None else batch, queries, keys), sees))
    y = attend(g, q, k, v, biases, scale=scale, **options)
    return merge_heads(g, y) if query.rank == 3 else y, k, v


def _mask_as_bias(g: Builder, mask: Value, keys: Term) -> Value:
    bias = g.where(mask, 0.0, -math.inf) if mask.dtype == "bool" else g.cast(mask, "float32")
    if bias.rank == 0 or g.opset < 24:  # until then, a single column is broadcast
        return bias
    g.require(bias.shape[-1] <= keys, "its mask has {} columns for {} keys", bias.shape[-1], keys)
    return pad(g, bias, [bias.rank - 1], [0, keys - bias.shape[-1]], "constant", -math.inf)


def rotated(
    g: Builder, x: Value, cos: Value, sin: Value, row: Callable[[Term, Term], tuple[Term, ...]], interleaved: int
) -> Value:
    """Turn pairs of channels of `x`, which has heads, by the angles in the tables' `row(batch, position)`."""
    sin = g.conform(sin, cos.shape, "the sizes of its two tables")
    half = cos.shape[-1]
    g.require(2 * half <= x.shape[3], "its tables turn {} channels, but a head has {}", 2 * half, x.shape[3])

    def element(n: Term, head: Term, position: Term, d: Term) -> Term:
        pair, is_second = (d // 2, d % 2) if interleaved else (d % half, d // half)
        partner = 2 * pair + 1 - is_second if interleaved else pair + (1 - is_second) * half
        angle = (*row(n, position), pair)
        across = x[n, head, position, partner] * sin[angle]
        turned = x[n, head, position, d] * cos[angle] + expr.select(is_second > 0, across, -across)
        return expr.select(d < 2 * half, turned, x[n, head, position, d])

    return g.compute(x.shape, x.dtype, element, op="rotary")


def table_row(g: Builder, position: Term, table: Value) -> tuple[Term]:
    return (g.position(position, table.shape[0], "a position", wraps=False),)


def leading_columns(g: Builder, table: Value, count: Term) -> Value:
    g.require(count <= table.shape[-1], "its tables have {} columns, but {} are needed", table.shape[-1], count)
    return g.slice(table, -1, 0, count)


@converts("RotaryEmbedding", since=23)
def rotary_embedding(
    g: Builder,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = split_heads(g, x, num_heads)
    batch, _, length, depth = heads.shape
    cos, sin = (leading_columns(g, table, (rotary_embedding_dim or depth) // 2) for table in (cos, sin))
    if positions is None:
        cos, sin = (_for_each_position(g, table, batch, length) for table in (cos, sin))
        y = rotated(g, heads, cos, sin, lambda *index: index, interleaved)
    else:
        rows = _for_each_position(g, positions, batch, length)
        y = rotated(g, heads, cos, sin, lambda *index: table_row(g, rows[index], cos), interleaved)
    return merge_heads(g, y) if x.rank == 3 else y


def _for_each_position(g: Builder, x: Value, batch: Term, length: Term) -> Value:
    shape = (batch, length, *x.shape[2:])
    return g.conform(g.expand(x, shape), shape)
