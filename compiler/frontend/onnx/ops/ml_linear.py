"""The linear models and support vector machines of `ai.onnx.ml`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....ir import expr
from ....ir.expr import Term
from ...builder import Builder, Value
from ...builder.loops import loop
from ..registry import converts_ml
from .elements import Floats, Ints, check_choice
from .ml_features import refuse_strings
from .ml_scores import both_classes, feature_rows, label_of_best, label_of_side, transformed

# How libsvm couples the probabilities of pairs of classes.
_LEAST_CHANCE, _TOLERANCE, _MOST_SWEEPS = 1e-7, 0.005, 100


def _matrix(g: Builder, numbers: Floats, rows: int) -> Value:
    g.require(rows > 0 and len(numbers) % rows == 0, "{} numbers do not make {} rows", len(numbers), rows)
    return g.constant(np.reshape(numbers, (rows, -1)), "float32")


def _affine(g: Builder, x: Value, coefficients: Floats, intercepts: Floats, outputs: int) -> Value:
    scores = feature_rows(g, x) @ g.transpose(_matrix(g, coefficients, outputs))
    return scores + g.constant(intercepts, "float32") if intercepts else scores


@converts_ml("LinearRegressor")
def linear_regressor(
    g: Builder,
    x: Value,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Value:
    return transformed(g, _affine(g, x, coefficients, intercepts, targets), post_transform)


@converts_ml("LinearClassifier")
def linear_classifier(
    g: Builder,
    x: Value,
    *,
    coefficients: Floats,
    classlabels_ints: Ints = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Floats = (),
    multi_class: int = 0,  # how it was trained, which post_transform already expresses
    post_transform: str = "NONE",
) -> tuple[Value, Value]:
    refuse_strings(g, classlabels_strings)
    width = x.shape[-1]
    columns = len(intercepts) or (len(coefficients) // width if isinstance(width, int) else len(classlabels_ints))
    scores = _affine(g, x, coefficients, intercepts, columns)
    if columns > 1:
        return label_of_best(g, scores, classlabels_ints), transformed(g, scores, post_transform)
    label = label_of_side(g, scores, classlabels_ints)
    if len(classlabels_ints) == 2:
        return label, both_classes(g, scores, post_transform, is_chance=True)
    return label, transformed(g, scores, post_transform)


def _similarities(g: Builder, x: Value, vectors: Value, kernel_type: str, kernel_params: Floats) -> Value:
    """The kernel of each row with each support vector."""
    check_choice(g, "kernel_type", kernel_type, ("LINEAR", "POLY", "RBF", "SIGMOID"))
    gamma, constant, degree = kernel_params or (0.0, 0.0, 0.0)
    rows = feature_rows(g, x)
    if kernel_type == "RBF":  # from the differences, since |x|² - 2 x·v + |v|² cancels
        width = g.same(rows.shape[1], vectors.shape[1], "the numbers of features")

        def element(n: Term, v: Term) -> Term:
            distance = expr.reduce(
                "sum", [width], lambda k: (rows[n, k] - vectors[v, k]) * (rows[n, k] - vectors[v, k])
            )
            return expr.apply("exp", expr.apply("mul", distance, -gamma))

        return g.compute((rows.shape[0], vectors.shape[0]), "float32", element)
    products = rows @ g.transpose(vectors)
    if kernel_type == "LINEAR":
        return products
    shifted = products * gamma + constant
    return shifted**degree if kernel_type == "POLY" else g.elementwise("tanh", shifted)


@converts_ml("SVMRegressor")
def svm_regressor(
    g: Builder,
    x: Value,
    *,
    coefficients: Floats,
    rho: Floats,
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Floats = (),
) -> Value:
    if n_supports:
        x = _similarities(g, x, _matrix(g, support_vectors, n_supports), kernel_type, kernel_params)
    scores = _affine(g, x, coefficients, rho[:1], 1)
    return transformed(g, g.where(scores > 0.0, 1.0, -1.0) if one_class else scores, post_transform)


@converts_ml("SVMClassifier")
def svm_classifier(
    g: Builder,
    x: Value,
    *,
    coefficients: Floats,
    rho: Floats,
    classlabels_ints: Ints = (),
    classlabels_strings: Sequence[str] = (),
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Ints = (),
) -> tuple[Value, Value]:
    refuse_strings(g, classlabels_strings)
    classes, count = len(classlabels_ints), sum(vectors_per_class)
    if not count:
        scores = _affine(g, x, coefficients, rho[:1], classes)
        return label_of_best(g, scores, classlabels_ints), transformed(g, scores, post_transform)
    g.same(len(vectors_per_class), classes, "the numbers of its classes and labels")
    # Each pair of classes has a vote, from the vectors of those two.
    first, second = (np.array(side)[:, None] for side in zip(*itertools.combinations(range(classes), 2), strict=True))
    owner = np.repeat(range(classes), vectors_per_class)
    given = np.reshape(coefficients, (classes - 1, count))
    weights = np.where(owner == first, given[second[:, 0] - 1], np.where(owner == second, given[first[:, 0]], 0))
    similarities = _similarities(g, x, _matrix(g, support_vectors, count), kernel_type, kernel_params)
    margins = similarities @ g.constant(weights.T, "float32") + g.constant(rho, "float32")
    winners = g.where(margins > 0.0, g.constant(first[:, 0], "int32"), g.constant(second[:, 0], "int32"))

    def votes(n: Term, candidate: Term) -> Term:
        return expr.reduce("sum", [len(first)], lambda pair: expr.cast(expr.eq(winners[n, pair], candidate), "int32"))

    label = label_of_best(g, g.compute((margins.shape[0], classes), "int32", votes), classlabels_ints)
    if prob_a:
        chances = g.elementwise("sigmoid", -(margins * g.constant(prob_a, "float32") + g.constant(prob_b, "float32")))
        return label, transformed(
            g, _coupled(g, g.clip(chances, _LEAST_CHANCE, 1 - _LEAST_CHANCE), classes), post_transform
        )
    if classes == 2:
        return label, both_classes(g, margins, post_transform, is_chance=False)
    return label, transformed(g, margins, post_transform)


def _coupled(g: Builder, chances: Value, classes: int) -> Value:
    """Each class's probability from those of the pairs: the p with the least p·Qp, by Wu, Lin and Weng's iteration.

    It stops where libsvm's does, which shows in the third digit.
    """
    count = chances.shape[0]

    def beats(n: Term, i: Term, j: Term) -> Term:
        low, high = expr.minimum(i, j), expr.maximum(i, j)
        chance = chances[n, expr.maximum(low * (2 * classes - low - 1) // 2 + high - low - 1, 0)]
        return expr.select(expr.eq(i, j), 0.0, expr.select(i < j, chance, 1.0 - chance))

    wins = g.compute((count, classes, classes), "float32", beats)
    diagonal = g.reduce("sum", wins * wins, [1])
    q = g.compute(
        wins.shape,
        "float32",
        lambda n, i, j: expr.select(expr.eq(i, j), diagonal[n, i], -wins[n, i, j] * wins[n, j, i]),
    )

    def slack(p: Value) -> Value:
        pulled = g.reduce("sum", q * g.unsqueeze(p, [1]), [2])
        return g.reduce("sum", p * pulled, [1], keepdims=True) - pulled

    def sweep(_: Term, carried: Sequence[Any]) -> tuple[Term, Sequence[Any], Sequence[Value]]:
        is_open = g.reduce("max", g.elementwise("abs", slack(carried[0])), [1]) >= _TOLERANCE / classes

        def improve(i: Term, held: Sequence[Any]) -> tuple[Term, Sequence[Any], Sequence[Value]]:
            (p,), steps = held, slack(held[0]) / diagonal

            def element(n: Term, j: Term) -> Term:
                step = expr.select(is_open[n], steps[n, i], 0.0)
                return expr.apply("div", p[n, j] + expr.select(expr.eq(i, j), step, 0.0), step + 1.0)

            return True, [g.compute(p.shape, "float32", element)], []

        following = loop(g, classes, True, carried, improve)
        return g.host_value(g.reduce("sum", g.cast(is_open, "int32"))) > 0, following, []

    result: Value = loop(g, _MOST_SWEEPS, True, [g.full((count, classes), 1 / classes, "float32")], sweep)[0]
    return result
