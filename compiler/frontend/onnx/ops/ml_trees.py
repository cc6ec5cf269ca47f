"""The tree ensembles of `ai.onnx.ml`: random forests and boosted trees."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ....ir.recipes import Array
from ...builder import Builder, Value
from ..registry import converts_ml
from .elements import Floats, Ints, check_choice
from .forest import MODES, Forest
from .ml_features import refuse_strings
from .ml_scores import TRANSFORMS, both_classes, feature_rows, label_of_best, label_of_side, transformed

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")  # as TreeEnsemble numbers them
_MODE_NUMBERS = {name: number for number, name in enumerate(MODES)}
_MEMBER = 6


def _aggregated(g: Builder, forest: Forest, x: Value, targets: int, aggregate: str) -> Value:
    check_choice(g, "aggregate_function", aggregate, _AGGREGATES)
    scores = forest.scores(g, feature_rows(g, x), targets, "sum" if aggregate == "AVERAGE" else aggregate.lower())
    return scores / float(len(forest.roots)) if aggregate == "AVERAGE" else scores


def _numbers(g: Builder, attributes: Mapping[str, Any], name: str) -> Array:
    """An attribute that is a list of float32, or under a longer name a tensor."""
    tensor = attributes.get(f"{name}_as_tensor")
    return np.array(attributes.get(name, ()) if tensor is None else g.array(tensor), "float64").ravel()


def _listed_forest(g: Builder, attributes: Mapping[str, Any], leaf: str) -> Forest:
    """The older operators name a node by its tree and its number there. `leaf` starts the names of the weights."""
    trees, ids, modes = (attributes[f"nodes_{name}"] for name in ("treeids", "nodeids", "modes"))
    positions = {pair: at for at, pair in enumerate(zip(trees, ids, strict=True))}
    g.require(len(positions) == len(ids), "two of its nodes have one id")
    for mode in set(modes):
        check_choice(g, "a node's mode", mode, (*MODES, "LEAF"))

    def branches(name: str) -> Array:
        nodes = enumerate(zip(trees, attributes[name], modes, strict=True))
        return np.array([at if mode == "LEAF" else positions.get((tree, to), -1) for at, (tree, to, mode) in nodes])

    named = zip(attributes[f"{leaf}_treeids"], attributes[f"{leaf}_nodeids"], strict=True)
    return Forest(
        roots=np.unique(trees, return_index=True)[1],  # a tree's first node
        modes=np.array([_MODE_NUMBERS.get(mode, 0) for mode in modes]),
        features=np.array(attributes["nodes_featureids"]),
        thresholds=_numbers(g, attributes, "nodes_values"),
        if_true=branches("nodes_truenodeids"),
        if_false=branches("nodes_falsenodeids"),
        missing_is_true=np.array(attributes.get("nodes_missing_value_tracks_true") or 0),
        leaves=np.array([positions[pair] for pair in named], "int64"),
        targets=np.array(attributes[f"{leaf}_ids"], "int64"),
        weights=_numbers(g, attributes, f"{leaf}_weights"),
    )


def _plus_base(g: Builder, scores: Value, base: Array) -> Value:
    return scores + g.constant(base, "float32") if base.size else scores


@converts_ml("TreeEnsembleRegressor")
def tree_ensemble_regressor(
    g: Builder,
    x: Value,
    *,
    n_targets: int = 1,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **attributes: Any,
) -> Value:
    scores = _aggregated(g, _listed_forest(g, attributes, "target"), x, n_targets, aggregate_function)
    return transformed(g, _plus_base(g, scores, _numbers(g, attributes, "base_values")), post_transform)


@converts_ml("TreeEnsembleClassifier")
def tree_ensemble_classifier(
    g: Builder,
    x: Value,
    *,
    classlabels_int64s: Ints = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **attributes: Any,
) -> tuple[Value, Value]:
    refuse_strings(g, classlabels_strings)
    forest, base = _listed_forest(g, attributes, "class"), _numbers(g, attributes, "base_values")
    scores = _aggregated(g, forest, x, len(classlabels_int64s), "SUM")
    scored = np.unique(forest.targets)
    if len(classlabels_int64s) != 2 or len(scored) != 1:
        scores = _plus_base(g, scores, base)
        return label_of_best(g, scores, classlabels_int64s), transformed(g, scores, post_transform)
    # With two classes, exporters score only the second, and mostly call it 0.
    g.require(len(set(base)) < 2, "it scores one of two classes but has two base values, on which runtimes disagree")
    score = _plus_base(g, g.slice(scores, 1, int(scored[0]), 1), base[:1])
    is_chance = post_transform == "PROBIT" or (post_transform == "NONE" and bool((forest.weights >= 0).all()))
    label = label_of_side(g, score, classlabels_int64s, 0.5 if is_chance else 0.0)
    return label, both_classes(g, score, post_transform, is_chance=is_chance)


@converts_ml("TreeEnsemble", since=5)
def tree_ensemble(
    g: Builder,
    x: Value,
    *,
    leaf_targetids: Ints,
    leaf_weights: Value,
    nodes_falseleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_featureids: Ints,
    nodes_modes: Value,
    nodes_splits: Value,
    nodes_trueleafs: Ints,
    nodes_truenodeids: Ints,
    tree_roots: Ints,
    aggregate_function: int = 1,
    membership_values: Value | None = None,
    n_targets: int = 1,
    nodes_hitrates: Value | None = None,  # a hint, which changes no result
    nodes_missing_value_tracks_true: Ints = (),
    post_transform: int = 0,
) -> Value:
    check_choice(g, "aggregate_function", aggregate_function, range(len(_AGGREGATES)))
    check_choice(g, "post_transform", post_transform, range(len(TRANSFORMS)))
    count = len(nodes_featureids)
    leaves = count + np.arange(len(leaf_targetids))
    columns = (
        g.ints(nodes_modes),
        nodes_featureids,
        g.array(nodes_splits).ravel().tolist(),
        (np.array(nodes_truenodeids) + count * np.array(nodes_trueleafs, bool)).tolist(),
        (np.array(nodes_falsenodeids) + count * np.array(nodes_falseleafs, bool)).tolist(),
        nodes_missing_value_tracks_true or [0] * count,
    )
    nodes = [*zip(*columns, strict=True), *((0, 0, 0.0, leaf, leaf, 0) for leaf in leaves)]
    _spell_out_sets(nodes, [] if membership_values is None else g.array(membership_values).ravel().tolist())
    modes, features, thresholds, if_true, if_false, missing = map(np.array, zip(*nodes, strict=True))
    forest = Forest(
        roots=np.array(tree_roots),
        modes=modes,
        features=features,
        thresholds=thresholds,
        if_true=if_true,
        if_false=if_false,
        missing_is_true=missing,
        leaves=leaves,
        targets=np.array(leaf_targetids),
        weights=g.array(leaf_weights).ravel().astype("float64"),
    )
    scores = _aggregated(g, forest, x, n_targets, _AGGREGATES[aggregate_function])
    return g.cast(transformed(g, scores, TRANSFORMS[post_transform]), x.dtype)


def _spell_out_sets(nodes: list[tuple[Any, ...]], members: Floats | list[float]) -> None:
    """Replace each test for membership by a binary search. A NaN ends each set of `members`."""
    sets = iter(np.split(np.array(members), np.flatnonzero(np.isnan(members))))

    def search(values: Array, feature: int, inside: int, outside: int, missing: int) -> tuple[Any, ...]:
        if len(values) < 2:
            return _MODE_NUMBERS["BRANCH_EQ"], feature, values[0] if len(values) else np.nan, inside, outside, missing
        halves = np.array_split(values, 2)
        nodes.extend([search(half, feature, inside, outside, missing) for half in halves])
        return _MODE_NUMBERS["BRANCH_LEQ"], feature, halves[0][-1], len(nodes) - 2, len(nodes) - 1, 0

    for at, (mode, feature, _, if_true, if_false, missing) in enumerate(list(nodes)):
        if mode == _MEMBER:
            values = next(sets)
            nodes[at] = search(np.unique(values[~np.isnan(values)]), feature, if_true, if_false, missing)
