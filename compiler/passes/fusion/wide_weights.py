"""A matrix too large for one kernel to bind, even in pieces, is shared among several by its columns."""

from __future__ import annotations

from ...ir import expr, recipes
from ...ir.expr import Expr, Term
from ...ir.graph import Node, Tensor
from ..rewrites.editing import Editor, only_map
from ..statements import loads_in, replace_loads
from .assembly import MOST_PIECES, bindings_needed

_PIECES_A_PART = 3  # leaves bindings for an epilogue
_MOST_PARTS = 6


def split_wide_weight(editor: Editor, node: Node) -> Tensor | None:
    operands = {"matmul": node.inputs[1:], "take": node.inputs}.get(node.op, ())
    weight = max(operands, key=lambda each: each.recipe.size if each.recipe else 0, default=None)
    if weight is None or (recipe := weight.recipe) is None or len(recipe.shape) != 2:
        return None
    count = min(-(-bindings_needed(recipe, editor.target) // _PIECES_A_PART), _MOST_PARTS)
    if bindings_needed(recipe, editor.target) <= MOST_PIECES or not (
        node.op == "matmul" or _keeps_columns(node, weight)
    ):
        return None
    step = -(-recipe.shape[1] // (4 * count)) * 4
    starts = range(0, recipe.shape[1], step)
    parts = [_part(editor, node, weight, editor.weight(recipes.take_slice(recipe, 1, at, at + step))) for at in starts]

    def joined(*index: Term) -> Term:
        value: Term = parts[-1].at(*index[:-1], index[-1] - starts[-1])
        for start, part in list(zip(starts, parts, strict=True))[-2::-1]:
            value = expr.select(index[-1] < start + step, part.at(*index[:-1], index[-1] - start), value)
        return value

    return editor.compute("concat", parts, node.output, joined, axis=len(node.output.shape) - 1)


def _keeps_columns(node: Node, weight: Tensor) -> bool:
    computation = only_map(node)
    if computation is None or computation.element.shape[-1:] != weight.shape[1:]:
        return False
    loads = [load for load in loads_in(computation.element.body) if computation.element.axes[-1] in load.axes]
    return len(loads) == 1 and loads[0].name == weight.name and loads[0].args[1] is computation.element.axes[-1]


def _part(editor: Editor, node: Node, weight: Tensor, columns: Tensor) -> Tensor:
    shape = (*node.output.shape[:-1], columns.shape[1])
    if node.op == "matmul":
        return editor.add("matmul", [node.inputs[0], columns], shape)
    computation = only_map(node)
    assert computation is not None

    def load(old: Expr) -> Term:
        return columns.at(*old.args) if old.name == weight.name else old

    like = Tensor("", shape, node.output.dtype)
    inputs = [columns if each is weight else each for each in node.inputs]
    return editor.compute("take", inputs, like, lambda *i: replace_loads(computation.element(*i), load))
