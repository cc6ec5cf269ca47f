"""What the models of `ai.onnx.ml` share: rows of features in, and transformed scores and labels out."""

from __future__ import annotations

import math

from ....ir import expr
from ....ir.expr import Expr, Term
from ...builder import Builder, Value
from .elements import Ints, check_choice, check_rank, standard

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # as TreeEnsemble numbers them
_ZERO = 1e-7  # SOFTMAX_ZERO leaves out smaller scores
_WINITZKI = 0.147  # PROBIT is his approximation of the inverse of erf, in ONNX's reference as in onnxruntime


def feature_rows(g: Builder, x: Value) -> Value:
    check_rank(g, x, "its input", 1, 2)
    return g.cast(x if x.rank == 2 else g.unsqueeze(x, [0]), "float32")


def transformed(g: Builder, scores: Value, transform: str) -> Value:
    check_choice(g, "post_transform", transform, TRANSFORMS)
    match transform:
        case "SOFTMAX":
            return g.softmax(scores, 1)
        case "LOGISTIC":
            return g.elementwise("sigmoid", scores)
        case "SOFTMAX_ZERO":
            powers = g.elementwise("exp", scores - g.reduce("max", scores, [1], keepdims=True))
            powers = g.where(g.elementwise("abs", scores) <= _ZERO, 0.0, powers)
            return powers / g.reduce("sum", powers, [1], keepdims=True)
        case "PROBIT":
            return g.map(_probit, scores)
    return scores


def _probit(chance: Expr) -> Term:
    centred = chance * 2.0 - 1.0
    logarithm = expr.apply("log1p", -centred * centred)
    middle, rest = logarithm * 0.5 + 2 / (math.pi * _WINITZKI), logarithm * (-1 / _WINITZKI)
    square = expr.apply("div", rest, expr.apply("sqrt", middle * middle + rest) + middle)
    square = expr.select(expr.eq(expr.apply("abs", centred), 1.0), math.inf, square)
    return expr.apply("sqrt", square * 2.0) * expr.select(centred < 0.0, -1.0, 1.0)


def both_classes(g: Builder, score: Value, transform: str, *, is_chance: bool) -> Value:
    """Two columns from the second class's score, which is a probability or else a margin."""
    is_chance = transform == "PROBIT" or (is_chance and transform == "NONE")
    return transformed(g, g.concat([1.0 - score if is_chance else -score, score], 1), transform)


def label_of_best(g: Builder, scores: Value, labels: Ints) -> Value:
    g.same(scores.shape[1], len(labels), "the numbers of its classes and labels")
    return g.take(g.constant(labels, "int64"), standard(g, "ArgMax", 13, scores, axis=1, keepdims=0), 0)


def label_of_side(g: Builder, score: Value, labels: Ints, threshold: float = 0.0) -> Value:
    """For a single column of scores."""
    is_second = g.cast(g.reshape(score, score.shape[:1]) > threshold, "int32")
    return g.take(g.constant(labels if len(labels) == 2 else (0, 1), "int64"), is_second, 0)
