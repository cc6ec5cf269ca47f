"""A hypothesis strategy for small graphs.

A graph is drawn for two runs at once: each size is a pair, and one whose halves differ is a dynamic dimension. Every
step is continuous in computed floats, so rounding cannot flip a comparison; what is compared or sorted is an input.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from tests.support import random_array

ONE = (1, 1)
SIZES = [(size, size) for size in (1, 2, 3, 4, 5, 7, 8, 12, 17, 33, 65)] + [(3, 1), (4, 9), (5, 8), (18, 2)]
MOST_ELEMENTS = 40_000
STEPS = []


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple

    @property
    def rank(self):
        return len(self.shape)

    def with_size(self, axis, size):
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])


def each_run(function, *sizes):
    return tuple(function(*run) for run in zip(*sizes, strict=True))


def is_static(size):
    return size[0] == size[1]


def elements(shape):
    return each_run(lambda *sizes: math.prod(sizes), ONE, *shape)


@dataclass(repr=False)
class Graph:
    draw: object
    nodes: list = field(default_factory=list)
    inputs: list = field(default_factory=list)
    weights: list = field(default_factory=list)
    tensors: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    feeds: tuple = field(default_factory=lambda: ({}, {}))

    def choose(self, options):
        return self.draw(st.sampled_from(list(options)))

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def ints(self, *numbers):
        return self.constant(np.array(numbers, "int64"))

    def input(self, shape):
        name = f"x{len(self.inputs)}"
        # A size that a step computed gets a name of its own, which the compiler must relate to the others.
        dimensions = [size[0] if is_static(size) else f"n{size[0]}_{size[1]}" for size in shape]
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, dimensions))
        for run, feed in enumerate(self.feeds):
            feed[name] = random_array([size[run] for size in shape], seed=len(self.inputs))
        return name

    def operand(self, shape):
        """A weight, an earlier tensor or a new input, of this shape."""
        earlier = [each.name for each in self.tensors if each.shape == tuple(shape)]
        source = self.choose(["input", *["weight"] * 2 * all(map(is_static, shape)), *earlier])
        if source == "weight":
            return self.constant(random_array([size[0] for size in shape], seed=len(self.weights)))
        return self.input(shape) if source == "input" else source

    def broadcasting_to(self, shape):
        return [self.choose([size, size, ONE]) for size in shape[self.choose(range(len(shape) + 1)) :]]

    def node(self, op, *operands, **attributes):
        self.nodes.append(helper.make_node(op, operands, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def model(self):
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "random", self.inputs, outputs, self.weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def step(*ranks):
    """A step takes a tensor of one of these ranks, and returns the name and shape of a new one."""
    return lambda function: STEPS.append((function, ranks))


ANY, SOME = range(7), range(1, 7)


@step(*ANY)
def unary(g, x):
    ops = ["Relu", "Neg", "Abs", "Tanh", "Sigmoid", "Erf", "Softplus", "LeakyRelu", "HardSwish", "Gelu", "Identity"]
    return g.node(g.choose(ops), x.name), x.shape


@step(*ANY)
def binary(g, x):
    shape = [g.choose(SIZES) if size == ONE else size for size in x.shape]
    other = g.broadcasting_to(shape)
    joined = [each_run(max, a, b) for a, b in zip(x.shape, [ONE] * (x.rank - len(other)) + other, strict=True)]
    operands = g.draw(st.permutations([x.name, g.operand(other)]))
    return g.node(g.choose(["Add", "Sub", "Mul", "Max", "Min"]), *operands), joined


@step(*ANY)
def where(g, x):
    condition = g.node("Less", g.input(g.broadcasting_to(x.shape)), g.constant(np.float32(0)))
    return g.node("Where", condition, x.name, g.operand(g.broadcasting_to(x.shape))), x.shape


@step(*SOME)
def transpose(g, x):
    order = g.draw(st.permutations(range(x.rank)))
    return g.node("Transpose", x.name, perm=order), [x.shape[axis] for axis in order]


@step(*range(2, 7))
def merge_axes(g, x):
    axis = g.choose(range(x.rank - 1))
    sizes = g.node(
        "Concat", g.node("Shape", x.name, end=axis), g.ints(-1), g.node("Shape", x.name, start=axis + 2), axis=0
    )
    return g.node("Reshape", x.name, sizes), [*x.shape[:axis], elements(x.shape[axis : axis + 2]), *x.shape[axis + 2 :]]


@step(*range(1, 6))
def split_axis(g, x):
    axis = g.choose(range(x.rank))
    factor = g.choose(each for each in range(8, 0, -1) if math.gcd(*x.shape[axis]) % each == 0)
    parts = g.node("Shape", x.name, end=axis), g.ints(-1, factor), g.node("Shape", x.name, start=axis + 1)
    outer = each_run(lambda size: size // factor, x.shape[axis])
    shape = [*x.shape[:axis], outer, (factor, factor), *x.shape[axis + 1 :]]
    return g.node("Reshape", x.name, g.node("Concat", *parts, axis=0)), shape


@step(*SOME)
def strided_slice(g, x):
    axis, stride = g.choose(range(x.rank)), g.choose([1, 2, 3, -1, -2])
    start, end = g.choose(range(-min(x.shape[axis]), min(x.shape[axis]))), 2**62 * np.sign(stride)
    size = each_run(lambda size: len(range(size)[start:end:stride]), x.shape[axis])
    return g.node("Slice", x.name, *map(g.ints, (start, end, axis, stride))), x.with_size(axis, size)


@step(*SOME)
def concat(g, x):
    axis = g.choose(range(x.rank))
    sizes = g.draw(st.lists(st.sampled_from([x.shape[axis], *SIZES]), min_size=1, max_size=3))
    parts = g.draw(st.permutations([x.name, *(g.operand(x.with_size(axis, size)) for size in sizes)]))
    return g.node("Concat", *parts, axis=axis), x.with_size(axis, each_run(lambda *n: sum(n), x.shape[axis], *sizes))


@step(*SOME)
def pad(g, x):
    axis, mode = g.choose(range(x.rank)), g.choose(["constant", "edge", "reflect"])
    pads = [g.choose(range(min(4, *x.shape[axis]))) for _ in range(2)]
    padded = g.node("Pad", x.name, g.ints(*pads), "", g.ints(axis), mode=mode)
    return padded, x.with_size(axis, each_run(lambda size: size + sum(pads), x.shape[axis]))


@step(*SOME)
def gather(g, x):
    axis = g.choose(range(x.rank))
    indices = g.draw(st.lists(st.integers(-min(x.shape[axis]), min(x.shape[axis]) - 1), min_size=1, max_size=5))
    return g.node("Gather", x.name, g.ints(*indices), axis=axis), x.with_size(axis, (len(indices),) * 2)


@step(*SOME)
def tile(g, x):
    axis = g.choose(range(x.rank))
    repeats = g.ints(*(3 if at == axis else 1 for at in range(x.rank)))
    return g.node("Tile", x.name, repeats), x.with_size(axis, each_run(lambda size: 3 * size, x.shape[axis]))


@step(*SOME)
def reduce(g, x):
    axes, keepdims = g.draw(st.sets(st.sampled_from(range(x.rank)), min_size=1)), g.choose([0, 1])
    op = g.choose(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1"])
    shape = [ONE if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes]
    return g.node(op, x.name, g.ints(*sorted(axes)), keepdims=keepdims), shape


@step(*SOME)
def along_an_axis(g, x):
    axis, op = g.choose(range(x.rank)), g.choose(["Softmax", "LogSoftmax", "LayerNormalization", "CumSum"])
    if op == "CumSum":
        return g.node(op, x.name, g.constant(axis), reverse=g.choose([0, 1])), x.shape
    if op == "LayerNormalization":  # a large epsilon keeps a row of nearly equal values from magnifying rounding
        return g.node(op, g.node("Tanh", x.name), g.operand(x.shape[axis:]), axis=axis, epsilon=0.1), x.shape
    return g.node(op, g.node("Softsign", x.name), axis=axis), x.shape


@step(*range(2, 6))
def matmul(g, x):
    batch, size = g.broadcasting_to(x.shape[:-2]), g.choose(SIZES)
    if g.choose([False, True]):
        return g.node("MatMul", g.operand([*batch, size, x.shape[-2]]), x.name), x.with_size(x.rank - 2, size)
    return g.node("MatMul", x.name, g.operand([*batch, x.shape[-1], size])), x.with_size(x.rank - 1, size)


def _window(g, x):
    kernel = [g.choose([3, 1, 2]) for _ in x.shape[2:]]
    strides, pads = [g.choose([1, 1, 2]) for _ in kernel], [taps // 2 for taps in kernel]
    sizes = [
        each_run(lambda n, spare=taps // 2 * 2 - taps, stride=stride: (n + spare) // stride + 1, size)
        for size, taps, stride in zip(x.shape[2:], kernel, strides, strict=True)
    ]
    return {"kernel_shape": kernel, "strides": strides, "pads": pads * 2}, sizes


@step(3, 4, 4, 5)
def convolution(g, x):
    window, sizes = _window(g, x)
    group = g.choose([1, 1, x.shape[1][0]]) if is_static(x.shape[1]) else 1
    outputs = (group * g.choose([1, 2, 4, 5]),) * 2
    depth = each_run(lambda size: size // group, x.shape[1])
    weights = g.operand([outputs, depth, *((taps, taps) for taps in window["kernel_shape"])])
    return g.node("Conv", x.name, weights, g.operand([outputs]), group=group, **window), [x.shape[0], outputs, *sizes]


@step(3, 4)
def transposed_convolution(g, x):
    stride, taps, outputs = g.choose([1, 2]), g.choose([2, 3, 4]), g.choose([(1, 1), (3, 3), (4, 4)])
    weights = g.operand([x.shape[1], outputs, *[(taps, taps)] * (x.rank - 2)])
    sizes = [each_run(lambda n: (n - 1) * stride + taps, size) for size in x.shape[2:]]
    return g.node("ConvTranspose", x.name, weights, strides=[stride] * (x.rank - 2)), [x.shape[0], outputs, *sizes]


@step(3, 4, 5)
def pool(g, x):
    window, sizes = _window(g, x)
    return g.node(g.choose(["MaxPool", "AveragePool"]), x.name, **window), [*x.shape[:2], *sizes]


@step(4)
def resize(g, x):
    scales = g.constant(np.array([1, 1, 2, 2], "float32"))
    sizes = [each_run(lambda n: 2 * n, size) for size in x.shape[2:]]
    return g.node("Resize", x.name, "", scales, mode=g.choose(["nearest", "linear"])), [*x.shape[:2], *sizes]


@st.composite
def graphs(draw):
    g = Graph(draw)
    shape = []
    for _ in range(g.choose([4, 3, 2, 4, 1, 5, 0])):
        shape.append(g.choose(size for size in SIZES if max(elements([*shape, size])) <= MOST_ELEMENTS // 10))
    g.tensors.append(Tensor(g.input(shape), tuple(shape)))
    unused = []
    for _ in range(g.choose(range(3, 12))):
        x = g.choose([g.tensors[-1]] * len(g.tensors) * 2 + g.tensors)
        name, shape = g.choose(function for function, ranks in STEPS for rank in ranks if rank == x.rank)(g, x)
        unused = [each for each in unused if each != x.name] + [name]
        if max(elements(shape)) <= MOST_ELEMENTS:
            g.tensors.append(Tensor(name, tuple(shape)))
    g.outputs = list(dict.fromkeys([*unused, g.choose(g.tensors).name]))
    return g
