"""TfIdfVectorizer, on integers."""

from __future__ import annotations

import numpy as np

from ....ir import expr
from ....ir.expr import Term
from ...builder import Builder, Value
from ..registry import converts
from .elements import Ints, check_choice, check_integers, check_rank
from .primitives import scatter


def _occurrences(g: Builder, rows: Value, grams: Value, skips: int) -> Value:
    """How often each row holds each of `grams`, with up to `skips` items between one of its items and the next."""
    (count, size), (batch, length) = grams.shape, rows.shape

    def matches(row: Term, gram: Term, skip: Term, start: Term) -> Term:
        def differs(at: Term) -> Term:
            return expr.ne(rows[row, start + at * (skip + 1)], grams[gram, at])

        fits = start + (size - 1) * (skip + 1) < length
        return expr.select(fits, expr.logical_not(expr.reduce("max", [size], differs)), False)

    spacings = 1 if size == 1 else expr.minimum(skips, length) + 1
    return g.reduce("sum", g.compute((batch, count, spacings, length), "float32", matches), [2, 3])


@converts("TfIdfVectorizer", since=9)
def tf_idf_vectorizer(
    g: Builder,
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints,
    weights: tuple[float, ...] = (),
) -> Value:
    check_choice(g, "mode", mode, ("TF", "IDF", "TFIDF"))
    check_rank(g, x, "its input", 1, 2)
    check_integers(g, x, "its items")
    g.require(min(*ngram_indexes, max_skip_count) >= 0, "ngram_indexes and max_skip_count may not be negative")
    rows = g.unsqueeze(x, [0]) if x.rank == 1 else x
    batch, width = rows.shape[0], max(ngram_indexes) + 1
    parts = []
    for size, items in enumerate(np.split(np.array(pool_int64s), ngram_counts[1:]), 1):
        grams = g.constant(items.reshape(-1, size), "int64")
        is_counted = min_gram_length <= size <= max_gram_length
        parts.append(
            _occurrences(g, rows, grams, max_skip_count)
            if is_counted
            else g.full((batch, grams.shape[0]), 0, "float32")
        )
    found = g.conform(g.concat(parts, 1), (batch, len(ngram_indexes)), "the numbers of n-grams and of their indexes")
    if mode == "IDF":
        found = g.minimum(found, 1.0)
    if mode != "TF" and weights:
        found *= g.constant(weights, "float32")
    columns, zeros = g.constant(ngram_indexes, "int64"), g.full((batch, width), 0, "float32")
    y = scatter(g, "sum", zeros, found.shape, lambda at: at[0] * width + columns[at[1]], lambda at, _: found[at])
    return g.reshape(y, (*x.shape[:-1], width))
