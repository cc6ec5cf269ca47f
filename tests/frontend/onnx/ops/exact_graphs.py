"""A hypothesis strategy for graphs of special values, long axes and 64-bit types.

Each step has one right answer, to the bit, so these values can be as awkward as they like. numpy gives it, since
onnxruntime drops a NaN in some operators. A graph is a chain over a dynamic `[n, c]`, which ends in reductions.
"""

from dataclasses import dataclass, field

import numpy as np
import onnx
from hypothesis import strategies as st

from tests.support import model_from_text

_FLOATS = [0, 1, -1, 0.5, 6, 1e-10, 1e30, np.finfo("float32").min]
CONSTANTS = {
    "float32": _FLOATS,
    "float64": [*_FLOATS, 1.7e9, 1e100, 0.1, 1e-310],
    "int64": [1, -7, 1000003, 2**31, 6364136223846793005, 2**63 - 1, -(2**63)],
}
_TEXT_TYPES = {"float32": "float", "float64": "double", "int64": "int64"}
_BINARY = {"Add": np.add, "Sub": np.subtract, "Max": np.maximum, "Min": np.minimum}
_UNARY = {"Neg": np.negative, "Abs": np.abs, "Relu": lambda x: np.maximum(x, 0)}
_TESTS = {"Less": np.less, "Equal": np.equal, "GreaterOrEqual": np.greater_equal}


@dataclass(repr=False)
class ExactGraph:
    dtype: str
    feed: dict
    arrays: dict
    weights: dict = field(default_factory=dict)
    lines: list = field(default_factory=list)
    outputs: list = field(default_factory=list)

    def constant(self, value, dtype=None):
        name = f"w{len(self.weights)}"
        self.weights[name] = self.arrays[name] = np.array(value, dtype or self.dtype)
        return name

    def node(self, op, function, *operands):
        name = f"t{len(self.lines)}"
        self.lines.append(f"{name} = {op}({', '.join(operands)})")
        with np.errstate(all="ignore"):
            self.arrays[name] = np.asarray(function(*(self.arrays[each] for each in operands)))
        return name

    def parts(self):
        """The model, its inputs and its outputs."""
        inputs = ", ".join(f"{_TEXT_TYPES[self.dtype]}[n,c] {name}" for name in self.feed)
        text = f"({inputs}) => ({', '.join(self.outputs)}) {{ {'  '.join(self.lines)} }}"
        return model_from_text(text, **self.weights), self.feed, self.arrays

    def __repr__(self):
        return onnx.printer.to_text(self.parts()[0].graph)


def _input(dtype, rows, seed):
    """The extremes come last, where a loop that ends early misses them. The first column has no special values."""
    random = np.random.default_rng(seed)
    if dtype == "int64":
        return random.integers(-(2**31), 2**31, (rows, 4)) * (2**32 - 5 if seed == 0 else 1)
    x = random.uniform(-8, 8, (rows, 4)) + (1.7e9 if dtype == "float64" else 0) * (np.arange(4) == 1)
    x[-8:, 2] = random.permutation(_FLOATS)
    x[-4:, 3] = random.permutation([np.nan, np.inf, -np.inf, 1])
    x[-2:, 0] = 9, -9
    return x.astype(dtype)


def _step(g, choose, x, earlier):
    constant = g.constant(choose(CONSTANTS[g.dtype]))
    other = choose([constant, constant, *earlier])
    kind = choose(["binary", "product", "binary", "unary", "where"])
    if kind == "binary":
        op = choose(_BINARY)
        return g.node(op, _BINARY[op], *choose([(x, other), (other, x)]))
    if kind == "unary":
        op = choose(_UNARY)
        return g.node(op, _UNARY[op], x)
    if kind == "where":
        op = choose(_TESTS)
        return g.node("Where", np.where, g.node(op, _TESTS[op], x, choose(earlier)), x, other)
    if g.dtype == "float32":  # a driver may fuse any other product with a sum
        return g.node("Mul", np.multiply, x, g.constant(choose([0, -1, 1e30, _FLOATS[-1]])))
    op, function = choose([("Mul", np.multiply), ("Div", np.divide)][: 1 + (g.dtype == "float64")])
    return g.node(op, function, x, other)


@st.composite
def exact_graphs(draw, dtype, rows):
    def choose(options):
        return draw(st.sampled_from(list(options)))

    feed = {name: _input(dtype, rows, seed) for seed, name in enumerate("ab")}
    g = ExactGraph(dtype, feed, dict(feed))
    chain = ["a"]
    if dtype == "int64":  # as a hash starts
        chain = [g.node("Mul", np.multiply, "a", g.constant(choose(CONSTANTS[dtype][2:])))]
    for _ in range(choose([4, 2, 3, 6])):
        chain.append(_step(g, choose, chain[-1], [*feed, *chain]))
    axes = g.constant([0], "int64")
    op, function = choose([("ReduceMax", np.max), ("ReduceMin", np.min)])
    ends = [chain[-1], g.node(f"{op}<keepdims=0>", lambda x, _: function(x, 0), chain[-1], axes)]
    if dtype == "int64":
        ends.append(g.node("Mod", np.mod, chain[-1], g.constant(2**31 - 1)))
    else:
        flags = g.node("Cast<to=1>", np.float32, g.node("Less", np.less, chain[-1], "b"))
        ends.append(g.node("ReduceSum<keepdims=0>", lambda x, _: x.sum(0), flags, axes))
    g.outputs = ends
    return g
