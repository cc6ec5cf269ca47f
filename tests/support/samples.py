"""Small model files for the tests of the commands and stages."""

from pathlib import Path

import numpy as np
import onnx

from tests.support.models import model_from_text, random_array

LAYERS = """(float[batch,32] x) => (y) {
    [first] a = MatMul(x, w1)
    [activation] b = Tanh(a)
    [second] c = MatMul(b, w2)
    [bias] y = Add(c, bias)
}"""


def save(model, path="model.onnx", **keywords):
    onnx.save(model, path, **keywords)
    return Path(path)


def layer_weights(seed=0):
    shapes = {"w1": (32, 24), "w2": (24, 64), "bias": (64,)}
    return {name: random_array(shape, seed=seed) / 4 for name, shape in shapes.items()}


def layers(seed=0, text=LAYERS, **changed_weights):
    """Two dense layers with named nodes, a dynamic batch, and weights that are large enough to go in shards."""
    return model_from_text(text, **layer_weights(seed) | changed_weights)


def layers_answer(x, seed=0):
    weights = layer_weights(seed)
    return np.tanh(x @ weights["w1"]) @ weights["w2"] + weights["bias"]


def read_folder(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }
