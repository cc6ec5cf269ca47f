"""How close `run --check` can expect a bundle to come to onnxruntime, given what rounds in it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx

from ..ir.recipes import Array
from ..onnx_edit import all_nodes, subgraphs


@dataclass(frozen=True)
class CosineLimit:
    reason: str
    least: float  # the mean cosine that an output must reach

    def judge(self, actual: Array, expected: Array) -> tuple[float, bool]:
        """The mean cosine, and whether it passes. A cosine is blind to scale, so the norms must agree as well."""
        finite = np.isfinite(expected)
        if (
            not np.array_equal(actual[~finite], expected[~finite], equal_nan=True)
            or not np.isfinite(actual[finite]).all()
        ):
            return float("nan"), False
        ours, theirs = (_rows(np.where(finite, each, 0)) for each in (actual, expected))
        our_norms, their_norms = np.linalg.norm(ours, axis=1), np.linalg.norm(theirs, axis=1)
        counted = (our_norms > 0) | (their_norms > 0)
        if not counted.any():
            return 1.0, True
        cosines = (ours * theirs).sum(axis=1) / np.maximum(our_norms * their_norms, np.finfo(np.float64).tiny)
        cosine, size = float(cosines[counted].mean()), np.linalg.norm(theirs)
        allowed = np.sqrt(2 * (1 - self.least))  # the distance between unit vectors at the least cosine
        return cosine, bool(cosine >= self.least and abs(np.linalg.norm(ours) - size) <= allowed * size)


def cosine_limit(model: onnx.ModelProto, precision: str, quantize: str | None) -> CosineLimit | None:
    """The loosest limit that applies to a model imported so, or None if it should match element by element."""
    nodes = list(all_nodes(model.graph.node))
    graphs = [model.graph, *(graph for node in nodes for graph in subgraphs(node))]
    limits = [
        (quantize == "q4", CosineLimit("4-bit weights", 0.95)),
        (any(map(_rounds_activations, nodes)), CosineLimit("activations quantised at run time", 0.99)),
        (quantize == "q8", CosineLimit("8-bit weights", 0.999)),
        (precision == "f16" or any(map(_has_16_bit_floats, graphs)), CosineLimit("16-bit floats", 0.9999)),
    ]
    return next((limit for applies, limit in limits if applies), None)


def _rows(array: Array) -> Array:
    """Vectors along the last axis, such as tokens. Where that axis is too short to average over, all is one vector."""
    is_long = array.ndim > 0 and array.shape[-1] >= 64
    return array.astype(np.float64).reshape((-1, array.shape[-1]) if is_long else (1, array.size))


def _rounds_activations(node: onnx.NodeProto) -> bool:
    if node.op_type == "MatMulNBits":  # at this level, onnxruntime rounds its input to 8 bits
        return 4 in _values(node, "accuracy_level")
    return bool(node.op_type.startswith(("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm")))


def _has_16_bit_floats(graph: onnx.GraphProto) -> bool:
    types = {tensor.data_type for tensor in graph.initializer}
    types.update(value.type.tensor_type.elem_type for value in (*graph.input, *graph.output))
    types.update(target for node in graph.node if node.op_type == "Cast" for target in _values(node, "to"))
    return not types.isdisjoint({onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16})


def _values(node: onnx.NodeProto, name: str) -> Iterable[int]:
    return (attribute.i for attribute in node.attribute if attribute.name == name)
