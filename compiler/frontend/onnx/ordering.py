"""Which of an ONNX graph's nodes are needed, and an order in which they can run."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

import onnx

from webgpu_compile.runtime.errors import ModelError

from ...sources.onnx_edit import subgraphs

_DAMAGED = "export the model again"


def describe_node(node: onnx.NodeProto) -> str:
    """A node as errors name it. One with no name goes by its first output's."""
    op = f"{node.domain}.{node.op_type}" if node.domain not in ("", "ai.onnx") else node.op_type
    return f"node {node.name or next(filter(None, node.output), '')!r} ({op})"


def needed_nodes(
    nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], given: Container[str]
) -> list[onnx.NodeProto]:
    """The nodes that `outputs` depend on: in the file's order, but each after those that it reads."""
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, position) != position:
                raise ModelError(
                    f"it makes {name!r}, as an earlier node does", where=describe_node(node), remedy=_DAMAGED
                )

    def sources(names: Iterator[str] | Sequence[str], where: str) -> list[int]:
        found = []
        for name in names:
            if name in producers:
                found.append(producers[name])
            elif name and name not in given:
                raise ModelError(f"it needs {name!r}, which nothing defines", where=where, remedy=_DAMAGED)
        return found

    reads: dict[int, list[int]] = {}
    pending = sources(outputs, "the graph's outputs")
    while pending:
        if (position := pending.pop()) not in reads:
            reads[position] = sources(names_read(nodes[position]), describe_node(nodes[position]))
            pending += reads[position]
    return [nodes[position] for position in _sorted(reads, nodes)]


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and what its subgraphs take from outside."""
    yield from node.input
    for graph in subgraphs(node):
        own = {each.name for each in graph.input} | {each.name for each in graph.initializer}
        own |= {each.values.name for each in graph.sparse_initializer}
        own |= {name for inner in graph.node for name in inner.output}
        names = [*(name for inner in graph.node for name in names_read(inner)), *(each.name for each in graph.output)]
        yield from dict.fromkeys(name for name in names if name not in own)


def _sorted(reads: dict[int, list[int]], nodes: Sequence[onnx.NodeProto]) -> list[int]:
    finished: dict[int, None] = {}
    started: set[int] = set()
    stack = [(position, False) for position in sorted(reads, reverse=True)]
    while stack:
        position, expanded = stack.pop()
        if expanded:
            finished[position] = None
        elif position not in finished:
            if position in started:
                cause = "the graph has a cycle: this node depends on its own output"
                raise ModelError(cause, where=describe_node(nodes[position]), remedy=_DAMAGED)
            started.add(position)
            stack += [(position, True), *((source, False) for source in reads[position])]
    return list(finished)
