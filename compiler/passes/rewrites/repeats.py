"""Exporters repeat work, such as the activation of a time embedding in every block. It is done once."""

from __future__ import annotations

from collections.abc import Sequence, Set

from ...ir.graph import Node, Tensor
from ..compilation import Compilation
from .editing import only_map, with_inputs

# Operators that their inputs, attributes and output type define in full.
_SELF_CONTAINED = frozenset({
    "reshape", "permute_dims", "broadcast_to", "astype", "add", "subtract", "multiply", "divide", "sigmoid", "tanh",
    "relu", "sin", "cos", "where", "equal", "logical_not", "matmul",
})  # fmt: skip


def share_repeated_nodes(compilation: Compilation) -> None:
    exported = compilation.exported()
    for region in compilation.graph.regions():
        region.nodes = _without_repeats(region.nodes, exported)


def _without_repeats(nodes: Sequence[Node], exported: Set[str]) -> list[Node]:
    first: dict[object, Node] = {}
    same: dict[str, Tensor] = {}
    kept = []
    for original in nodes:
        node = with_inputs(original, same)
        if node.op in _SELF_CONTAINED and node.output.name not in exported:
            operands: object = tuple(each.recipe or each.name for each in node.inputs)
            if not node.inputs:  # its operand was a host array, which is written out in its computation
                operands = computation.element if (computation := only_map(node)) else node
            key = (node.op, operands, tuple(node.attrs.items()), node.output.shape, node.output.dtype)
            if first.setdefault(key, node) is not node:
                same[node.output.name] = first[key].output
                if node.op == "matmul":  # `run --check` must know every reader of a weight that may be rounded
                    first[key].sources = tuple(dict.fromkeys(first[key].sources + node.sources))
                continue
        kept.append(node)
    return kept
