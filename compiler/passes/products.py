"""Rewrites of convolutions and matmuls that only change their weights."""

from __future__ import annotations

import functools
import math

from ..ir import recipes
from ..ir.expr import Term
from ..ir.graph import Node, Tensor
from ..ir.indexing import broadcast_index
from ..ir.recipes import Recipe
from ..kernels.target import DEFAULT
from .editing import Editor


def fold_channel_scales(editor: Editor, node: Node) -> Tensor | None:
    """`(conv(x, w) + bias) * scale`, as a BatchNorm leaves it, is a convolution with scaled weights."""
    scaled = editor.with_weight(node) if node.op == "multiply" else None
    if scaled is None or node.output.dtype != "float32":
        return None
    y, scale = scaled
    bias = None
    if (addition := editor.private_producer(y, "add")) and (shifted := editor.with_weight(addition)):
        y, bias = shifted
    conv = editor.private_producer(y, "conv")
    w = conv.inputs[1].recipe if conv else None
    if conv is None or w is None or (1,) * (len(w.shape) - len(scale.shape)) + scale.shape != _per_channel(w):
        return None
    filters = recipes.apply("multiply", w, recipes.reshape(scale, (-1,) + (1,) * (len(w.shape) - 1)))
    folded = editor.add("conv", [conv.inputs[0], editor.weight(filters)], y.shape, **conv.attrs)
    return folded if bias is None else _add_weight(editor, folded, recipes.apply("multiply", bias, scale))


def _per_channel(filters: Recipe) -> tuple[int, ...]:
    return (1, filters.shape[0]) + (1,) * (len(filters.shape) - 2)


def _add_weight(editor: Editor, x: Tensor, recipe: Recipe) -> Tensor:
    bias = editor.weight(recipe)
    return editor.compute("add", [x, bias], x, lambda *i: x.at(*i) + bias.at(*broadcast_index(i, bias.shape)))


def merge_sibling_matmuls(editor: Editor, node: Node) -> Tensor | None:
    """Projections of one tensor, such as Q, K and V, become one wide product that fills the GPU."""
    product = (
        node if node.op != "add" else next(filter(None, (editor.producer(x, "matmul") for x in node.inputs)), None)
    )
    if product is None or product.op != "matmul":
        return None
    x = product.inputs[0]
    if x.name not in editor.notes:
        editor.notes[x.name] = _groups(editor, x)
    group: _Group | None = editor.notes[x.name].get(node)
    if group is None:
        return None
    wide, start = group.merged(editor, x), group.starts[node]

    def element(*index: Term) -> Term:
        return wide.at(*index[:-1], index[-1] + start)

    return editor.compute("strided_slice", [wide], node.output, element)


class _Group:
    def __init__(self) -> None:
        self.starts: dict[Node, int] = {}  # by the node that ends each projection
        self.weights: list[Recipe] = []
        self.biases: list[Recipe | None] = []
        self._merged: Tensor | None = None

    @property
    def width(self) -> int:
        return sum(weight.shape[1] for weight in self.weights)

    def merged(self, editor: Editor, x: Tensor) -> Tensor:
        if self._merged is None:
            weight = editor.weight(recipes.concat(self.weights, 1))
            self._merged = editor.add("matmul", [x, weight], (*x.shape[:-1], self.width))
            if any(self.biases):
                zeros = functools.partial(recipes.broadcast, recipes.constant(0, weight.dtype))
                parts = [bias or zeros(w.shape[1:]) for w, bias in zip(self.weights, self.biases, strict=True)]
                self._merged = _add_weight(editor, self._merged, recipes.concat(parts, 0))
        return self._merged


def _groups(editor: Editor, x: Tensor) -> dict[Node, _Group]:
    groups = [_Group()]
    for product in editor.readers(x):
        weight = product.inputs[1].recipe if product.op == "matmul" and product.inputs[0] == x else None
        if weight is None or len(weight.shape) != 2 or weight.shape[1] % 4 or "float" not in weight.dtype:
            continue
        end, bias = product, None
        addition = editor.only_reader(product.output, "add")
        shifted = editor.with_weight(addition) if addition else None
        if addition and shifted and shifted[1].shape[-1:] == (shifted[1].size,) == weight.shape[1:]:
            end, bias = addition, recipes.reshape(shifted[1], [-1])
        if _has_epilogue(editor, end.output):
            continue
        if math.prod((weight.shape[0], groups[-1].width + weight.shape[1], 4)) > DEFAULT.binding_bytes:
            groups.append(_Group())
        groups[-1].starts[end] = groups[-1].width
        groups[-1].weights.append(weight)
        groups[-1].biases.append(bias)
    return {end: group for group in groups if len(group.starts) > 1 for end in group.starts}


def _has_epilogue(editor: Editor, y: Tensor) -> bool:
    """Whether arithmetic follows that the product could do as it stores, and that merging would leave a dispatch."""
    reader = editor.only_reader(y)
    if reader is None or (reader.op == "multiply" and editor.with_scalar(reader.output, "multiply")):
        return False
    return reader.op in ("add", "subtract", "multiply", "divide", "relu", "gelu", "sigmoid", "tanh")
