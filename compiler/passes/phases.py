"""A phase of the pipeline, and what each leaves as text, for `--dump-ir`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..ir.graph import Map, Node, Region, Tensor
from ..ir.indexing import Lambda
from ..ir.program import Branch, Kernel, Launch, Loop
from .compilation import Compilation
from .statements import Statement


@dataclass(frozen=True)
class Phase:
    name: str
    text: Callable[[Compilation], Iterable[str]]
    passes: Sequence[Callable[[Compilation], None]]

    def run(self, compilation: Compilation) -> None:
        for run_pass in self.passes:
            run_pass(compilation)
        if compilation.options.dump_ir:
            compilation.options.dump(self.name, "\n".join(self.text(compilation)) + "\n")


def graph_text(compilation: Compilation) -> Iterator[str]:
    return _tree(compilation.graph.body, Region, lambda region: map(_node, region.nodes))


def statements_text(compilation: Compilation) -> Iterator[str]:
    return _tree(compilation.graph.body, Region, lambda region: map(_statement, compilation.statements[region]))


def program_text(compilation: Compilation) -> Iterator[str]:
    kernels = compilation.program.kernels

    def launch(step: Launch) -> list[str]:
        buffers = ", ".join(f"{name}={buffer}" for name, buffer in step.buffers.items())
        return [f"kernel {step.kernel} ({kernels[step.kernel].kind}): {buffers}"]

    yield from _tree(compilation.program.functions[compilation.name].steps, Launch, launch)
    for number, kernel in enumerate(kernels):
        yield from _kernel(number, kernel)


def _node(node: Node) -> str:
    arguments = [each.name for each in node.inputs] + [f"{key}={value}" for key, value in node.attrs.items()]
    return f"{_tensors(node.outputs)} = {node.op}({', '.join(arguments)})"


def _statement(statement: Statement) -> str:
    kind = "map" if isinstance(statement.computation, Map) else statement.computation.kind
    reads = "; ".join(name + _function(read) for name, read in statement.reads.items())
    return f"{_tensors(statement.outputs)} = {kind} {reads}"


def _tensors(tensors: Iterable[Tensor]) -> str:
    return ", ".join(f"{tensor.name}: {tensor.dtype}{list(tensor.shape)}" for tensor in tensors)


def _function(function: Lambda) -> str:
    return f"({', '.join(f'{axis} < {axis.extent}' for axis in function.axes)}) = {function.body}"


def _kernel(number: int, kernel: Kernel) -> Iterator[str]:
    yield f"\nkernel {number}: {kernel.kind} {kernel.attrs or ''}"
    yield from (f"  {name}{_function(read)}" for name, read in kernel.reads.items())
    for write in kernel.writes.values():
        yield f"  {write.buffer}[{write.offset}]{_function(Lambda(write.axes, write.value))}"


def _tree(items: Sequence[Any], leaf: type, lines: Callable[[Any], Iterable[str]]) -> Iterator[str]:
    for item in items:
        if isinstance(item, Branch):
            blocks = {f"if {item.condition}:": item.then, "else:": item.otherwise}
        elif isinstance(item, Loop):
            blocks = {f"while {item.condition}:": item.body}
        else:
            yield from lines(item) if isinstance(item, leaf) else [str(item)]
            continue
        for heading, body in blocks.items():
            yield from (heading, *(f"  {line}" for line in _tree(body, leaf, lines)))
