"""The numeric operators of `ai.onnx.ml`."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tests.frontend.onnx.ops.checks import floats, ints, tied
from tests.support import assert_matches_reference, compiled, one_node_model, random_array
from tests.support.reference import assert_close
from webgpu_compile.runtime.errors import Error

X = random_array((40, 4))
GAPS = np.where(random_array((40, 4), seed=1) > 1, np.float32("nan"), tied((40, 4)))
LABELS = [7, -3, 20]


def numbers(*shape, seed=0):
    return random_array(shape, seed=seed).ravel().tolist()


def ml(op, *inputs, version=3, **attributes):
    model = one_node_model(op, inputs, outputs=1 + ("Classifier" in op), domain="ai.onnx.ml", **attributes)
    model.opset_import[-1].CopyFrom(helper.make_opsetid("ai.onnx.ml", version))
    if inputs[0].ndim == 2:
        for each in model.graph.input[: 1 if op == "ArrayFeatureExtractor" else None]:
            each.type.tensor_type.shape.dim[0].dim_param = "n"
    for output in model.graph.output:
        output.ClearField("type")
    return pytest.param(model, {f"x{at or ''}": each for at, each in enumerate(inputs)}, id=op)


def trees(leaf, targets, *, positive=False, depth=4):
    """Uneven trees with every kind of node. `targets` has those of each tree."""
    generator = np.random.default_rng(depth)
    nodes, weights = [], []

    def grow(tree, number, level):
        if level == depth or (level and generator.random() < 0.25):
            nodes.append((tree, number, "LEAF", 0, 0.0, 0, 0, 0))
            draw = (lambda: generator.random() / len(targets)) if positive else generator.normal
            weights.extend((tree, number, target, draw()) for target in targets[tree])
            return
        mode = "BRANCH_" + generator.choice(["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
        feature, threshold, missing = generator.integers([0, -3, 0], [4, 4, 2]).tolist()
        nodes.append((tree, number, mode, feature, float(threshold), 2 * number + 1, 2 * number + 2, missing))
        for child in (1, 2):
            grow(tree, 2 * number + child, level + 1)

    for tree in range(len(targets)):
        grow(tree, 0, 0)
    ids = {node[:2]: at for at, node in enumerate(nodes)}  # onnxruntime wants them below the number of nodes
    nodes = [(t, ids[t, n], *test, ids[t, a], ids[t, b], missing) for t, n, *test, a, b, missing in nodes]
    weights = [(tree, ids[tree, number], *rest) for tree, number, *rest in weights]
    names = "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    columns = {f"nodes_{name}": list(each) for name, *each in zip(names.split(), *nodes, strict=True)}
    names = "treeids nodeids ids weights"
    return columns | {f"{leaf}_{name}": list(each) for name, *each in zip(names.split(), *weights, strict=True)}


def machine(classes, **attributes):
    pairs, counts = classes * (classes - 1) // 2, [2, 3, 1][:classes]
    return ml(
        "SVMClassifier", X, classlabels_ints=LABELS[:classes], vectors_per_class=counts, rho=numbers(pairs),
        support_vectors=numbers(sum(counts), 4), coefficients=numbers(classes - 1, sum(counts)),
        kernel_params=[0.3, 0.5, 3.0], **attributes,
    )  # fmt: skip


def tensor(*values, dtype="float32"):
    return numpy_helper.from_array(np.array(values, dtype))


@pytest.mark.parametrize(("model", "feed"), [
    ml("Scaler", tied((5, 4), "int64"), offset=numbers(4), scale=numbers(4, seed=1)),
    *(ml("Normalizer", np.vstack([X, 0 * X[:1]]), norm=norm) for norm in ("MAX", "L1", "L2")),
    ml("Binarizer", tied((5, 4)), threshold=1.0),
    ml("Imputer", GAPS, imputed_value_floats=numbers(4), replaced_value_float=float("nan")),
    ml("ArrayFeatureExtractor", X, ints([3, 0], [0, 1])),
    ml("FeatureVectorizer", X, X[:, :2], inputdimensions=[3, 4]),
    ml("OneHotEncoder", X * 3, cats_int64s=[2, -1, 0, 5, 1]),
    ml("LabelEncoder", tied((9, 4), "int64"), keys_int64s=[3, -2, 0, 1, 5], values_floats=numbers(5),
       default_float=9.0),
    ml("LabelEncoder", GAPS, version=4, keys_floats=[1.0, float("nan"), -4.0], values_int64s=LABELS),
    ml("LinearRegressor", X[0], coefficients=numbers(2, 4), intercepts=numbers(2), targets=2),
    ml("LinearClassifier", X, coefficients=numbers(3, 4), intercepts=numbers(3), classlabels_ints=LABELS,
       post_transform="SOFTMAX"),
    ml("LinearClassifier", X, coefficients=numbers(4), intercepts=[0.2], classlabels_ints=LABELS[:2]),
    ml("SVMRegressor", X, n_supports=5, support_vectors=numbers(5, 4), coefficients=numbers(5), rho=[0.3],
       kernel_type="SIGMOID", kernel_params=[0.3, 0.5, 0.0]),
    machine(2, kernel_type="POLY"),
    machine(3, kernel_type="RBF", prob_a=[-1.5, -2.0, -3.0], prob_b=numbers(3)),
    ml("TreeEnsembleRegressor", GAPS, n_targets=3, aggregate_function="MIN", base_values=[0.5, -1.0, 0.0],
       **trees("target", [[0, 1], [1], [0]], depth=9)),
    ml("TreeEnsembleRegressor", GAPS, n_targets=1, aggregate_function="AVERAGE", post_transform="PROBIT",
       **trees("target", [[0]] * 2, positive=True)),
    ml("TreeEnsembleClassifier", GAPS, classlabels_int64s=LABELS, post_transform="SOFTMAX_ZERO",
       **trees("class", [[0], [1], [2]] * 2)),
    ml("TreeEnsembleClassifier", GAPS, classlabels_int64s=LABELS[:2], **trees("class", [[0]] * 3, positive=True)),
    ml("TreeEnsembleClassifier", GAPS, classlabels_int64s=LABELS[:2], post_transform="LOGISTIC", base_values=[0.4],
       **trees("class", [[0]] * 3)),
    ml("TreeEnsemble", GAPS, version=5, n_targets=2, tree_roots=[0, 2], nodes_featureids=[0, 1, 2],
       nodes_modes=tensor(6, 0, 6, dtype="uint8"), nodes_splits=tensor(0, 1, 0),
       membership_values=tensor(3, -1, 0, 5, -4, np.nan, 2, np.nan), nodes_missing_value_tracks_true=[1, 0, 0],
       nodes_truenodeids=[0, 1, 3], nodes_trueleafs=[1, 1, 1], nodes_falsenodeids=[1, 2, 4], nodes_falseleafs=[0, 1, 1],
       leaf_targetids=[0, 1, 0, 1, 0], leaf_weights=tensor(*numbers(5))),
])  # fmt: skip
def test_matches_reference(model, feed):
    assert_matches_reference(model, feed)


def test_a_threshold_in_float64_is_not_rounded():
    stump = {
        "nodes_treeids": [0] * 3, "nodes_nodeids": [0, 1, 2], "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_featureids": [0] * 3, "nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0, 0], "target_nodeids": [1, 2], "target_ids": [0, 0], "target_weights": [1.0, 2.0],
    }  # fmt: skip
    x = floats([0.1], [0.09999999])  # as float32, the first is above a tenth
    model, feed = ml(
        "TreeEnsembleRegressor", x, nodes_values_as_tensor=tensor(0.1, 0, 0, dtype="float64"), **stump
    ).values
    with compiled(model) as loaded:
        assert loaded.run(feed)["y"].tolist() == [[2], [1]]


def test_a_single_score_is_transformed():
    """As in ONNX's reference. onnxruntime leaves the transform out."""
    attributes = {"coefficients": numbers(4), "intercepts": [0.2], "classlabels_ints": LABELS[:2]}
    model, feed = ml("LinearClassifier", X, post_transform="LOGISTIC", **attributes).values
    with compiled(model) as loaded:
        assert_close(loaded.run(feed)["y1"], ReferenceEvaluator(model).run(None, feed)[1].astype("float32"))


CYCLE = trees("target", [[0]])
CYCLE["nodes_falsenodeids"][0] = 0


@pytest.mark.parametrize(("case", "reason"), [
    (ml("Binarizer", GAPS), "has a NaN"),
    (ml("OneHotEncoder", ints(1, 4), cats_int64s=[1, 2], zeros=0), "none of its categories"),
    (ml("LinearClassifier", X, coefficients=numbers(2, 4), classlabels_strings=["a", "b"]), "strings are not"),
    (ml("TreeEnsembleRegressor", X, **CYCLE), "has a cycle"),
    (ml("TreeEnsembleRegressor", X[:, :1], **trees("target", [[0]])), "reads feature"),
], ids=lambda each: getattr(each, "id", ""))  # fmt: skip
def test_is_refused(case, reason):
    model, feed = case.values
    with pytest.raises(Error, match=reason), compiled(model) as loaded:
        loaded.run(feed)
