"""The operators of `ai.onnx.ml` that prepare numeric features."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ....ir import expr
from ....ir.expr import Term
from ...builder import Builder, Value
from ..registry import converts_ml
from .arranging import pad
from .elements import Floats, Ints, check_choice, check_rank
from .mathematics import is_nan


def refuse_strings(g: Builder, *attributes: Sequence[str]) -> None:
    if any(attributes):
        g.refuse("strings are not supported", "export the model with integers for its labels and categories")


def _per_feature(g: Builder, numbers: Sequence[float], x: Value, what: str) -> Value:
    """One number for all features, or one for each."""
    if len(numbers) == 1:
        return g.constant(numbers[0], x.dtype)
    g.same(x.shape[-1], len(numbers), f"the numbers of features and of {what}")
    return g.constant(numbers, x.dtype)


@converts_ml("Scaler")
def scaler(g: Builder, x: Value, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Value:
    x = x if x.is_float else g.cast(x, "float32")
    return g.cast((x - _per_feature(g, offset, x, "offsets")) * _per_feature(g, scale, x, "scales"), "float32")


@converts_ml("Normalizer")
def normalizer(g: Builder, x: Value, *, norm: str = "MAX") -> Value:
    check_choice(g, "norm", norm, ("MAX", "L1", "L2"))
    check_rank(g, x, "its input", 1, 2)
    x = g.cast(x, "float32")
    terms = x if norm == "MAX" else g.elementwise("abs", x) if norm == "L1" else x * x
    size = g.reduce("max" if norm == "MAX" else "sum", terms, [-1], keepdims=True)
    size = g.elementwise("sqrt", size) if norm == "L2" else size
    return x / g.where(g.elementwise("equal", size, 0.0), 1.0, size)


@converts_ml("Binarizer")
def binarizer(g: Builder, x: Value, *, threshold: float = 0.0) -> Value:
    if not x.is_float:
        return g.cast(x > math.floor(threshold), x.dtype)
    is_known = ~is_nan(g, x)
    is_above = g.map(lambda above, known: expr.checked(above, known, "its input has a NaN"), x > threshold, is_known)
    return g.cast(is_above, x.dtype)


@converts_ml("Imputer")
def imputer(
    g: Builder,
    x: Value,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    imputed = imputed_value_floats if x.is_float else imputed_value_int64s
    replaced = replaced_value_float if x.is_float else replaced_value_int64
    g.require(bool(imputed), f"it has no imputed values of type {x.dtype}")
    is_missing = is_nan(g, x) if math.isnan(replaced) else g.elementwise("equal", x, replaced)
    return g.where(is_missing, _per_feature(g, imputed, x, "imputed values"), x)


@converts_ml("ArrayFeatureExtractor")
def array_feature_extractor(g: Builder, x: Value, indices: Value) -> Value:
    return g.take(g.unsqueeze(x, [0]) if x.rank == 1 else x, g.reshape(indices, [indices.size]), -1)


@converts_ml("FeatureVectorizer")
def feature_vectorizer(g: Builder, *inputs: Value, inputdimensions: Ints) -> Value:
    """Each input is cut, or filled with zeros, to its stated width."""
    g.same(len(inputs), len(inputdimensions), "the numbers of its inputs and inputdimensions")

    def fitted(x: Value, width: int) -> Value:
        rows = g.reshape(x, (1, x.size) if x.rank < 2 else (x.shape[0], expr.product(x.shape[1:])))
        kept = g.slice(g.cast(rows, "float32"), 1, 0, expr.minimum(rows.shape[1], width))
        return g.conform(pad(g, kept, [1], [0, width - kept.shape[1]], "constant", 0), (rows.shape[0], width))

    return g.concat(list(map(fitted, inputs, inputdimensions)), 1)


@converts_ml("OneHotEncoder")
def one_hot_encoder(
    g: Builder, x: Value, *, cats_int64s: Ints = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Value:
    refuse_strings(g, cats_strings)
    whole = g.elementwise("trunc", x) if x.is_float else x
    found = _positions_among(g, whole, np.array(cats_int64s))

    def element(*index: Term) -> Term:
        at = found[index[:-1]]
        is_hot = expr.cast(expr.eq(at, index[-1]), "float32")
        return is_hot if zeros else expr.checked(is_hot, at < len(cats_int64s), "a value is none of its categories")

    return g.compute((*x.shape, len(cats_int64s)), "float32", element)


@converts_ml("LabelEncoder", since=2)
def label_encoder(
    g: Builder,
    x: Value,
    *,
    keys_floats: Floats = (),
    keys_int64s: Ints = (),
    keys_strings: Sequence[str] = (),
    keys_tensor: Value | None = None,
    values_floats: Floats = (),
    values_int64s: Ints = (),
    values_strings: Sequence[str] = (),
    values_tensor: Value | None = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "",  # only for values that are strings
    default_tensor: Value | None = None,
) -> Value:
    refuse_strings(g, keys_strings, values_strings)
    keys = np.array(keys_floats or keys_int64s) if keys_tensor is None else g.array(keys_tensor)
    if values_tensor is None:
        values_tensor = g.constant(values_floats, "float32") if values_floats else g.constant(values_int64s, "int64")
    values = g.array(values_tensor)
    g.same(len(keys), len(values), "the numbers of its keys and values")
    default = default_float if values_tensor.is_float else default_int64
    table = np.append(values, np.asarray(default if default_tensor is None else g.array(default_tensor), values.dtype))
    return g.take(g.constant(table), _positions_among(g, x, keys), 0)


def _positions_among(g: Builder, x: Value, keys: np.ndarray) -> Value:
    """Where each element last occurs in `keys`, or else their number. NaN is a key like any other."""
    g.require(len(keys) > 0, "it has no keys or categories")
    distinct, from_end = np.unique(keys[::-1], return_index=True)  # a NaN comes last
    ordered, places = g.constant(distinct, x.dtype), g.constant(len(keys) - 1 - from_end, "int32")
    at = g.full(x.shape, 0, "int32")
    for bit in reversed(range((len(distinct) - 1).bit_length())):  # a binary search
        further = g.minimum(at + 2**bit, len(distinct) - 1)
        at = g.where(g.take(ordered, further, 0) <= x, further, at)
    found = g.where(g.elementwise("equal", g.take(ordered, at, 0), x), g.take(places, at, 0), len(keys))
    if x.is_float and np.isnan(distinct[-1]):
        return g.where(is_nan(g, x), len(keys) - 1 - int(from_end[-1]), found)
    return found


@converts_ml("ZipMap")
def zip_map(g: Builder, scores: Value, **_: object) -> Value:
    remedy = "export the model with the option zipmap=False, or take its input with import --keep-output"
    g.refuse("its result is a list of dictionaries, and only tensors are supported", remedy)
