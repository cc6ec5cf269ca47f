"""Graphs and programs as text, for `--dump-ir` and for tests."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..ir.graph import Graph, Region, Tensor
from ..ir.program import Branch, Kernel, Launch, Loop, Program


def graph_text(graph: Graph) -> str:
    def lines(item: Any) -> Iterator[str]:
        for node in item.nodes if isinstance(item, Region) else ():
            arguments = [each.name for each in node.inputs] + [f"{key}={value}" for key, value in node.attrs.items()]
            yield f"{', '.join(map(_tensor, node.outputs))} = {node.op}({', '.join(arguments)})"
        if not isinstance(item, Region):
            yield str(item)

    return "\n".join(_tree(graph.body, lines)) + "\n"


def program_text(program: Program) -> str:
    def lines(step: Any) -> Iterator[str]:
        if isinstance(step, Launch):
            buffers = ", ".join(f"{name}={buffer}" for name, buffer in step.buffers.items())
            yield f"kernel {step.kernel} ({program.kernels[step.kernel].kind}): {buffers}"
        else:
            yield str(step)

    text = [line for name, f in program.functions.items() for line in (f"function {name}", *_tree(f.steps, lines, 1))]
    text += [line for number, kernel in enumerate(program.kernels) for line in _kernel(number, kernel)]
    return "\n".join(text) + "\n"


def _tensor(tensor: Tensor) -> str:
    return f"{tensor.name}: {tensor.dtype}{list(tensor.shape)}"


def _kernel(number: int, kernel: Kernel) -> Iterator[str]:
    yield f"\nkernel {number}: {kernel.kind} {kernel.attrs or ''}"
    for name, read in kernel.reads.items():
        yield f"  {name}({', '.join(f'{axis} < {axis.extent}' for axis in read.axes)}) = {read.body}"
    for write in kernel.writes.values():
        axes = ", ".join(f"{axis} < {axis.extent}" for axis in write.axes)
        yield f"  for {axes}: {write.buffer}[{write.offset}] = {write.value}"


def _tree(items: Sequence[Any], lines: Callable[[Any], Iterator[str]], depth: int = 0) -> Iterator[str]:
    indent = "  " * depth
    for item in items:
        if isinstance(item, Branch):
            yield f"{indent}if {item.condition}:"
            yield from _tree(item.then, lines, depth + 1)
            yield f"{indent}else:"
            yield from _tree(item.otherwise, lines, depth + 1)
        elif isinstance(item, Loop):
            yield f"{indent}while {item.condition}:"
            yield from _tree(item.body, lines, depth + 1)
        else:
            yield from (indent + line for line in lines(item))
