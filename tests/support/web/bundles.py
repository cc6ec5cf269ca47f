"""Small bundles that several test files share, each compiled once in a process.

They are elementwise, as SwiftShader takes seconds to compile a tiled kernel.
"""

import functools
import tempfile
from pathlib import Path

import numpy as np

from tests.host.programs import build_steps
from tests.support import model_from_text, random_array
from webgpu_compile.compiler import compile_model
from webgpu_compile.compiler.ir import expr
from webgpu_compile.compiler.ir.program import Allocate, Copy, Fault, Input, Output, Require, State

_ROOT = tempfile.TemporaryDirectory(prefix="web-bundles-")
TABLE = random_array((10_000, 64), seed=1)  # spans three shards of 1 MiB
W, V = random_array((64,), seed=2), random_array((64,), seed=3)


def new_folder():
    return Path(tempfile.mkdtemp(dir=_ROOT.name)) / "dist"


def build(model, folder=None, **keywords):
    folder = folder or new_folder()
    return compile_model(model, folder, **{"db": folder.with_name("tuning.jsonl"), "gpu_classes": "phone", **keywords})


def embedding_model(table=TABLE):
    return model_from_text("(int64[n] ids) => (y) { rows = Gather(table, ids)  y = Mul(rows, w) }", table=table, w=W)


@functools.cache
def embedding():
    """y = TABLE[ids] * W"""
    return build(embedding_model(), shard_mb=1)


@functools.cache
def layers():
    """`main` gives h = x * W and y = h * V. `first` gives y = x * W, and `embed` y = TABLE[ids] * W."""
    folder = build(model_from_text("(float[n,64] x) => (h, y) { h = Mul(x, w)  y = Mul(h, v) }", w=W, v=V))
    build(model_from_text("(float[n,64] x) => (y) { y = Mul(x, w) }", w=W), folder, function="first", add=True)
    return build(embedding_model(), folder, function="embed", add=True, shard_mb=1)


@functools.cache
def history():
    """y is every x since the last reset. An x of 50 elements or more fails, after it has been written."""
    n, past = expr.symbol("n"), expr.symbol("past")
    steps = [
        Allocate("cache", past + n, keep=True),
        Copy("x", "cache", n, 0, past),
        Require(n < 50, Fault("node 'late'", "too many")),
    ]
    inputs, outputs = [Input("x", "int32", (n,), "x")], [Output("y", "int32", (past + n,), "cache")]
    build_steps(folder := new_folder(), inputs, outputs, steps, states=[State("past", "cache", past, past + n)])
    return folder


@functools.cache
def negative():
    """y = 1 - x, for a picture of any size."""
    return build(model_from_text("(float[1,3,height,width] x) => (y) { y = Sub(one, x) }", one=np.float32(1)))


HOSTILE_NAMES = ["__proto__", "<img src=x onerror=alert(1)>", '*/ "; `${x}` \\ \n \u2028', "then", "$bytes", "名前"]


@functools.cache
def hostile():
    """Its function, dimension, inputs and outputs have awkward names. Each output is the negative of its namesake."""
    inputs = ", ".join(f"float[n] x{i}" for i in range(len(HOSTILE_NAMES)))
    outputs = ", ".join(f"y{i}" for i in range(len(HOSTILE_NAMES)))
    nodes = " ".join(f"y{i} = Neg(x{i})" for i in range(len(HOSTILE_NAMES)))
    model = model_from_text(f"({inputs}) => ({outputs}) {{ {nodes} }}")
    graph = model.graph
    for name, node, x, y in zip(HOSTILE_NAMES, graph.node, graph.input, graph.output, strict=True):
        node.input[0] = x.name = name
        node.output[0] = y.name = f"-{name}"
        for value in (x, y):
            value.type.tensor_type.shape.dim[0].dim_param = "</code><script>n</script>"
    return build(model)
