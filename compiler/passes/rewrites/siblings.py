"""Projections of one tensor, such as Q, K and V, become one wide product that fills the GPU."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from ...ir import expr, recipes
from ...ir.expr import Expr, Term
from ...ir.graph import Node, Tensor
from ...ir.indexing import Lambda
from ...ir.recipes import Recipe
from ..statements import loads_in, replace_loads
from .channel_scales import add_weight
from .editing import Editor, only_map

_WIDTH = expr.symbol("<width>")
_ARITHMETIC = ("add", "subtract", "multiply", "divide", "relu", "gelu", "sigmoid", "tanh")


@dataclass
class _Projection:
    end: Node  # the product, or the addition of its bias
    parts: list[Recipe]  # the weight, or what it is dequantised from; all have a last axis of `width`
    bias: Recipe | None
    sources: tuple[str, ...]  # of the product

    @property
    def width(self) -> int:
        return self.parts[0].shape[-1]


@dataclass
class _Group:
    formula: Lambda | None  # dequantises parts named by their positions; None for a plain weight
    members: list[_Projection] = field(default_factory=list)
    merged: Tensor | None = None


def merge_sibling_matmuls(editor: Editor, node: Node) -> Tensor | None:
    products = [editor.producer(x, "matmul") for x in node.inputs] if node.op == "add" else [node]
    for x in (each.inputs[0] for each in products if each is not None and each.op == "matmul"):
        if x.name not in editor.notes:
            editor.notes[x.name] = _groups(editor, x)
        if node in editor.notes[x.name]:
            return _slice_of_merged(editor, x, node, *editor.notes[x.name][node])
    return None


def _slice_of_merged(editor: Editor, x: Tensor, node: Node, group: _Group, start: int) -> Tensor:
    wide = group.merged = group.merged or _merge(editor, x, group)
    return editor.compute("strided_slice", [wide], node.output, lambda *i: wide.at(*i[:-1], i[-1] + start))


def _merge(editor: Editor, x: Tensor, group: _Group) -> Tensor:
    columns = zip(*(member.parts for member in group.members), strict=True)
    parts = [editor.weight(recipes.concat(column, -1)) for column in columns]
    weight, width = parts[0], parts[0].shape[-1]
    if (formula := group.formula) is not None:

        def element(k: Term, n: Term) -> Term:
            return replace_loads(formula(k, n), lambda load: parts[int(load.name)].at(*load.args))

        weight = editor.compute("dequantize", parts, Tensor("", (x.shape[-1], width), x.dtype), element)
    sources = tuple(source for member in group.members for source in member.sources)
    merged = editor.add("matmul", [x, weight], (*x.shape[:-1], width), sources)
    if not any(member.bias for member in group.members):
        return merged
    zero = recipes.constant(0, x.dtype)
    biases = [member.bias or recipes.broadcast(zero, [member.width]) for member in group.members]
    return add_weight(editor, merged, recipes.concat(biases, 0))


def _groups(editor: Editor, x: Tensor) -> dict[Node, tuple[_Group, int]]:
    """For the end of each projection of `x` that has siblings: its group, and its first column there."""
    groups: dict[object, list[_Group]] = defaultdict(list)
    placed = {}
    for product in editor.readers(x):
        found = _columns(editor, product.inputs[1]) if product.op == "matmul" and product.inputs[0] == x else None
        if found is None or (member := _projection(editor, product, found[1])) is None:
            continue
        alike = groups[found[0], tuple((part.shape[:-1], part.dtype) for part in member.parts)]
        start = sum(each.width for each in alike[-1].members) if alike else 0
        column_bytes = 4 * member.parts[0].size // member.width
        if not alike or column_bytes * (start + member.width) > editor.target.binding_bytes:
            alike.append(_Group(found[0]))
            start = 0
        alike[-1].members.append(member)
        placed[member.end] = alike[-1], start
    return {end: place for end, place in placed.items() if len(place[0].members) > 1}


def _columns(editor: Editor, weight: Tensor) -> tuple[Lambda | None, list[Recipe]] | None:
    """A matrix as a formula over parts, if each of its columns comes from that column of the parts alone."""
    if len(weight.shape) != 2 or "float" not in weight.dtype or weight.shape[1] == 0 or weight.shape[1] % 4 != 0:
        return None
    if weight.recipe is not None:
        return None, [weight.recipe]
    node = editor.producer(weight, "dequantize")
    if node is None or (computation := only_map(node)) is None:
        return None
    loads = loads_in(computation.element.body)
    names = list(dict.fromkeys(load.name for load in loads))
    known = {each.name: each.recipe for each in node.inputs}
    parts = [recipe for name in names if (recipe := known[name]) and recipe.shape[-1:] == weight.shape[1:]]
    if not parts or len(parts) < len(names) or any(load.args[-1] is not computation.element.axes[1] for load in loads):
        return None

    def by_position(load: Expr) -> Term:
        return expr.load(str(names.index(load.name)), load.dtype, load.args)

    return Lambda.over(
        (weight.shape[0], _WIDTH), lambda k, n: replace_loads(computation.element(k, n), by_position)
    ), parts


def _projection(editor: Editor, product: Node, parts: list[Recipe]) -> _Projection | None:
    """None where arithmetic follows that the product could do as it stores, and that merging would leave a dispatch."""
    member = _Projection(product, parts, None, product.sources)
    addition = editor.only_reader(product.output, "add")
    shifted = editor.with_weight(addition) if addition else None
    if addition and shifted and shifted[1].shape[-1:] == (shifted[1].size,) == (member.width,):
        member = _Projection(addition, parts, recipes.reshape(shifted[1], [-1]), product.sources)
    following = [each for each in editor.readers(member.end.output) if not editor.with_scalar(each.output, "multiply")]
    return None if following and all(each.op in _ARITHMETIC for each in following) else member
