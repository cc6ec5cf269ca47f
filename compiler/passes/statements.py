"""Statements: a region after lowering, as maps and operators that fusion can join."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..ir import expr
from ..ir.expr import Expr, Operand, Term
from ..ir.graph import Computation, Map, Node, Operator, Tensor, word_type
from ..ir.indexing import Lambda, reshape_index
from ..ir.program import Attribute
from ..ir.rewrite import nodes, rewrite

Index: TypeAlias = tuple[Term, ...]


@dataclass(eq=False)
class Statement:
    computation: Computation
    node: Node
    # Only a view, which moves every element of its input exactly once, has this: from the input's index to its own.
    forward: Callable[[Index], Index] | None = None

    @property
    def reads(self) -> dict[str, Lambda]:
        return {"": self.computation.element} if isinstance(self.computation, Map) else self.computation.reads

    @property
    def outputs(self) -> list[Tensor]:
        return (
            [self.computation.output] if isinstance(self.computation, Map) else list(self.computation.outputs.values())
        )

    @functools.cached_property
    def inputs(self) -> list[str]:
        return sorted(frozenset().union(*(read.loads for read in self.reads.values())))


def loads_in(term: Term) -> list[Expr]:
    return [node for node in nodes(term) if node.op == "load"]


def replace_loads(term: Term, value: Callable[[Expr], Term]) -> Term:
    return rewrite(term, rule=lambda node: value(node) if node.op == "load" else node, touches=lambda n: bool(n.loads))


def index_of(load: Expr) -> Index:
    return tuple(map(expr.plain, load.args))


class Statements:
    """Collects what one node is lowered to."""

    def __init__(self, node: Node, numbers: Iterator[int]) -> None:
        self.statements: list[Statement] = []
        self._node = node
        self._numbers = numbers

    def tensor(self, shape: Sequence[Term], dtype: str = "float32") -> Tensor:
        return Tensor(f"<{next(self._numbers)}>", tuple(shape), dtype)

    def add(self, computation: Computation, forward: Callable[[Index], Index] | None = None) -> None:
        self.statements.append(Statement(computation, self._node, forward))

    def map(self, output: Tensor, element: Callable[..., Operand]) -> Tensor:
        typed = Lambda.over(output.shape, lambda *index: expr.cast(element(*index), word_type(output.dtype)))
        self.add(Map(output, typed))
        return output

    def operator(
        self, kind: str, reads: dict[str, Lambda], shape: Sequence[Term], attrs: dict[str, Attribute], **more: Any
    ) -> Tensor:
        output = self.tensor(shape, more.pop("dtype", "float32"))
        self.add(Operator(kind, reads, {"out": output}, attrs, **more))
        return output

    def reshape(self, x: Tensor, output: Tensor) -> Tensor:
        element = Lambda.over(output.shape, lambda *index: x.at(*reshape_index(index, output.shape, x.shape)))
        self.add(Map(output, element), lambda index: reshape_index(index, x.shape, output.shape))
        return output

    def permute(self, x: Tensor, axes: Sequence[int], output: Tensor) -> Tensor:
        back = [list(axes).index(axis) for axis in range(len(axes))]
        element = Lambda.over(output.shape, lambda *index: x.at(*(index[axis] for axis in back)))
        self.add(Map(output, element), lambda index: tuple(index[axis] for axis in axes))
        return output
