"""Matmul and convolution kernels with plain hooks, each with random data and its result by numpy."""

from dataclasses import dataclass

import numpy as np

from webgpu_compile.compiler.ir import expr
from webgpu_compile.compiler.ir.evaluate import evaluate
from webgpu_compile.compiler.ir.indexing import Lambda, axes_over, coordinates, flatten
from webgpu_compile.compiler.ir.program import Kernel, Write

BLOCK = 32  # rows of a quantised weight that share a scale


def _stored(index, shape, order):
    return flatten([index[axis] for axis in order], [shape[axis] for axis in order])


def _read(buffer, extents, order=None, dtype="float32"):
    shape = list(extents.values())
    return Lambda.over(extents, lambda *i: expr.load(buffer, dtype, [_stored(i, shape, order or range(len(i)))]))


def _write(extents, order):
    """The epilogue adds a bias along the last axis and a residual."""
    axes, shape = axes_over(extents), list(extents.values())
    index = coordinates(axes)
    offset = _stored(index, shape, order)
    added = expr.load("bias", "float32", [index[-1]]) + expr.load("residual", "float32", [offset])
    return Write(axes, "out", offset, expr.result("float32") + added)


def _finished(arrays, result, order, random):
    bias, residual = (random.standard_normal(shape, np.float32) for shape in (result.shape[-1:], result.shape))
    arrays |= {"bias": bias, "residual": residual.transpose(order)}
    expected = (result + bias + residual).transpose(order)
    return arrays | {"out": np.full(expected.shape, np.nan, np.float32)}, expected


@dataclass(frozen=True)
class Matmul:
    batches: object
    m: object
    n: object
    k: object
    transposed: str = ""  # which of a, b and o(ut) are stored with their last two axes exchanged
    weights: str = "float32"

    def _order(self, letter):
        return (0, 2, 1) if letter in self.transposed else (0, 1, 2)

    def kernel(self):
        buffers = dict.fromkeys(("a", "bias", "residual", "out"), "float32") | {"b": self.weights}
        extents = {"batch": self.batches, "k": self.k, "n": self.n}
        b = _read("b", extents, self._order("b"))
        if "int" in self.weights:
            buffers["scales"] = "float32"
            codes = _read("b", extents, self._order("b"), "int32")
            scales = _read("scales", {**extents, "k": expr.ceil_div(self.k, BLOCK)})
            b = Lambda.over(extents, lambda i, k, n: expr.cast(codes(i, k, n), "float32") * scales(i, k // BLOCK, n))
        reads = {"a": _read("a", {"batch": self.batches, "m": self.m, "k": self.k}, self._order("a")), "b": b}
        write = _write({"batch": self.batches, "m": self.m, "n": self.n}, self._order("o"))
        return Kernel("matmul", reads, {"out": write}, {}, buffers, ("b", "bias", "scales"))

    def data(self, sizes):
        """The buffers' contents, and what `out` should hold afterwards."""
        random = np.random.default_rng(0)
        batches, m, n, k = (evaluate(each, sizes) for each in (self.batches, self.m, self.n, self.k))
        a = random.standard_normal((batches, m, k), np.float32)
        b = random.standard_normal((batches, k, n), np.float32)
        arrays = {"a": a.transpose(self._order("a"))}
        if "int" in self.weights:
            codes = random.integers(-8, 8, b.shape, np.int8)
            arrays["scales"] = random.random((batches, -(-k // BLOCK), n), np.float32)
            b = codes * arrays["scales"].repeat(BLOCK, axis=1)[:, :k]
            packed = np.pad(codes.transpose(self._order("b")).ravel(), (0, -codes.size % 8))
            arrays["b"] = packed if self.weights == "int8" else packed[::2] & 15 | packed[1::2] << 4
        else:
            b = b.astype(self.weights)
            arrays["b"] = np.pad(b.transpose(self._order("b")).ravel(), (0, b.size % 2))
        return _finished(arrays, a.astype(np.float64) @ b, self._order("o"), random)


@dataclass(frozen=True)
class Conv:
    picture: tuple  # images, height, width, channels
    outputs: int
    window: tuple = (3, 3)
    strides: tuple = (1, 1)
    dilations: tuple = (1, 1)
    pads: tuple = (1, 1, 1, 1)  # top, left, bottom, right
    groups: int = 1
    channels_first: str = ""  # which of x and o(ut) are stored so
    pieces: int = 1  # the input is a concatenation of so many equal sets of channels

    def _order(self, letter):
        return (0, 3, 1, 2) if letter in self.channels_first else (0, 1, 2, 3)

    def _result_shape(self):
        def extent(axis):
            padded = self.picture[1 + axis] + self.pads[axis] + self.pads[2 + axis]
            return expr.maximum(
                (padded - (self.window[axis] - 1) * self.dilations[axis] - 1) // self.strides[axis] + 1, 0
            )

        return self.picture[0], extent(0), extent(1), self.outputs

    def _weight_shape(self):
        return *self.window, self.picture[3] // self.groups, self.outputs

    def _piece_names(self):
        return ["a", *(f"a{number}" for number in range(1, self.pieces))]

    def _picture(self):
        extents, each = dict(zip("nyxc", self.picture, strict=True)), self.picture[3] // self.pieces
        pieces = [_read(name, extents | {"c": each}, self._order("x")) for name in self._piece_names()]

        def element(n, y, x, c):
            value = pieces[0](n, y, x, c)
            for number, piece in enumerate(pieces[1:], 1):
                value = expr.select(c >= number * each, piece(n, y, x, c - number * each), value)
            return value

        return Lambda.over(extents, element)

    def kernel(self):
        reads = {
            "x": self._picture(),
            "w": _read("b", dict(zip(("ky", "kx", "ci", "co"), self._weight_shape(), strict=True))),
        }
        write = _write(dict(zip(("n", "y", "x", "co"), self._result_shape(), strict=True)), self._order("o"))
        attrs = {"strides": self.strides, "dilations": self.dilations, "pads": self.pads[:2], "groups": self.groups}
        buffers = dict.fromkeys((*self._piece_names(), "b", "bias", "residual", "out"), "float32")
        return Kernel("conv", reads, {"out": write}, attrs, buffers, ("b", "bias"))

    def data(self, sizes):
        random = np.random.default_rng(0)
        x = random.standard_normal([evaluate(each, sizes) for each in self.picture], np.float32)
        w = random.standard_normal(self._weight_shape(), np.float32)
        top, left, bottom, right = (evaluate(each, sizes) for each in self.pads)
        padded = np.pad(x.astype(np.float64), ((0, 0), (top, bottom), (left, right), (0, 0)))
        result = np.zeros([evaluate(each, sizes) for each in self._result_shape()])
        for ky, kx in np.ndindex(*self.window):
            taps = padded[:, ky * self.dilations[0] :: self.strides[0], kx * self.dilations[1] :: self.strides[1]]
            pairs = zip(np.split(taps, self.groups, 3), np.split(w[ky, kx], self.groups, 1), strict=True)
            result += np.concatenate([a @ b for a, b in pairs], 3)[:, : result.shape[1], : result.shape[2]]
        pieces = [piece.transpose(self._order("x")) for piece in np.split(x, self.pieces, 3)]
        return _finished(dict(zip(self._piece_names(), pieces, strict=True), b=w), result, self._order("o"), random)
