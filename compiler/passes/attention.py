"""Attention, in the forms that exporters spell it out: matmul, scales and masks, softmax, matmul."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from ..ir import expr
from ..ir.expr import Term
from ..ir.graph import Node, Tensor
from ..ir.indexing import broadcast_index, reshape_index
from ..ir.kinds import MASKED
from ..ir.program import Shape
from .editing import Editor, scalar
from .tasks import Index

DEEPEST_HEAD = 512


@dataclass
class _Scores:
    """`scale * (q @ k) + bias`, where `bias` takes an index into the scores."""

    product: Node
    scale: float = 1.0
    bias: Callable[[Index], Term] | None = None
    masks: bool = False  # some of the bias replaces scores
    operands: list[Tensor] = field(default_factory=list)


def recognize_attention(editor: Editor, node: Node) -> Tensor | None:
    if node.op != "matmul" or "float" not in node.output.dtype:
        return None
    weights, v = node.inputs
    found = _softmax_behind(editor, weights)
    scores = _parse_scores(editor, found[0].inputs[0]) if found else None
    if found is None or scores is None or len(v.shape) < 2:
        return None
    q, transposed_k = scores.product.inputs
    shape, leading = weights.shape, weights.shape[:-2]
    depths = (q.shape[-1], v.shape[-1])
    if node.output.shape[:-2] != leading or not all(isinstance(d, int) and 0 < d <= DEEPEST_HEAD for d in depths):
        return None
    batch, heads = (
        (expr.product(leading[:1]), expr.product(leading[1:])) if len(leading) > 1 else (1, expr.product(leading))
    )
    product_leading = scores.product.output.shape[:-2]

    def as_heads(x: Tensor, among: Shape, *, transposed: bool = False) -> Tensor:
        rows, columns = x.shape[-2:][:: -1 if transposed else 1]

        def element(b: Term, head: Term, *rest: Term) -> Term:
            outer = broadcast_index(reshape_index((b, head), (batch, heads), among), x.shape[:-2])
            return x.at(*outer, *rest[:: -1 if transposed else 1])

        return editor.compute("map", [x], Tensor("", (batch, heads, rows, columns), x.dtype), element)

    operands = [
        as_heads(q, product_leading),
        as_heads(transposed_k, product_leading, transposed=True),
        as_heads(v, leading),
    ]
    if (bias := scores.bias) is not None:
        like = Tensor("", (batch, heads, *shape[-2:]), "float32")
        scored = found[0].output.shape
        operands.append(
            editor.compute("map", scores.operands, like, lambda *i: bias(reshape_index(i, like.shape, scored)))
        )
    out_shape = (batch, heads, shape[-2], v.shape[-1])
    return editor.add(
        "attention", operands, out_shape, scale=scores.scale, zero_masked_rows=found[1], masks=scores.masks
    )


def _keeps_matrices(node: Node) -> bool:
    """Whether the node only regroups the leading axes or changes the float type."""
    if len(node.inputs) != 1:
        return False
    x = node.inputs[0]
    is_view = node.op == "reshape" or (node.op == "astype" and "float" in x.dtype)
    return is_view and len(x.shape) >= 2 and x.shape[-2:] == node.output.shape[-2:]


def _softmax_behind(editor: Editor, weights: Tensor) -> tuple[Node, bool] | None:
    """The softmax that makes `weights` and nothing else, and whether its NaNs are replaced by zeros."""
    while (node := editor.private_producer(weights)) and _keeps_matrices(node):
        weights = node.inputs[0]
    zeroed = False
    if node is not None and node.op == "where" and scalar(node.inputs[1]) == 0:
        test, weights = editor.private_producer(node.inputs[0], "isnan"), node.inputs[2]
        zeroed = test is not None and test.inputs == (weights,) and len(editor.readers(weights)) == 2
        zeroed &= weights.shape == node.output.shape
        node = editor.producer(weights) if zeroed else None
    is_softmax = node is not None and node.op == "softmax" and node.attrs["axis"] == len(weights.shape) - 1 > 0
    return (node, zeroed) if node is not None and is_softmax else None


def _parse_scores(editor: Editor, tensor: Tensor, depth: int = 12) -> _Scores | None:
    node = editor.private_producer(tensor) if depth else None
    if node is None:
        return None
    if node.op == "matmul":
        return _Scores(node) if all(len(each.shape) >= 2 for each in node.inputs) else None
    for position, x in enumerate(node.inputs):
        if x.shape != tensor.shape and not (position == 0 and _keeps_matrices(node)):
            continue
        if (scores := _parse_scores(editor, x, depth - 1)) and _absorb(scores, node, position):
            return scores
    return None


def _absorb(scores: _Scores, node: Node, position: int) -> bool:
    """Take in a node whose input at `position` is the scores so far, if it is a scale, a bias or a mask."""
    before, shape = scores.bias, node.output.shape
    others = [each for at, each in enumerate(node.inputs) if at != position]
    number = scalar(others[-1]) if others else None

    def earlier(index: Index) -> Term:
        return before(index) if before else expr.const(0, "float32")

    def read(x: Tensor, index: Index) -> Term:
        return x.at(*broadcast_index(index, x.shape))

    if _keeps_matrices(node):
        if before:
            scores.bias = lambda index: earlier(reshape_index(index, shape, node.inputs[0].shape))
    elif number is not None and 1e-6 < number < 1e6 and (node.op == "multiply" or (node.op, position) == ("divide", 0)):
        factor = number if node.op == "multiply" else 1 / number
        scores.scale *= factor
        if before:
            scores.bias = lambda index: expr.apply("mul", earlier(index), factor)
    elif node.op == "add":
        if number != 0:
            scores.operands += others
            scores.bias = lambda index: earlier(index) + read(others[0], index)
    elif node.op == "where" and position > 0 and number is not None and number < MASKED:
        scores.operands.append(others[0])
        scores.masks = True
        order = 1 if position == 1 else -1
        scores.bias = lambda index: expr.select(read(others[0], index), *(earlier(index), number)[::order])
    else:
        return False
    return True
