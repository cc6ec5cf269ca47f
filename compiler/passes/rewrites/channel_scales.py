"""BatchNorm after a convolution, folded into its weights."""

from __future__ import annotations

from ...ir import recipes
from ...ir.graph import Node, Tensor
from ...ir.indexing import broadcast_index
from ...ir.recipes import Recipe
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
    return folded if bias is None else add_weight(editor, folded, recipes.apply("multiply", bias, scale))


def _per_channel(filters: Recipe) -> tuple[int, ...]:
    return (1, filters.shape[0]) + (1,) * (len(filters.shape) - 2)


def add_weight(editor: Editor, x: Tensor, recipe: Recipe) -> Tensor:
    bias = editor.weight(recipe)
    return editor.compute("add", [x, bias], x, lambda *i: x.at(*i) + bias.at(*broadcast_index(i, bias.shape)))
