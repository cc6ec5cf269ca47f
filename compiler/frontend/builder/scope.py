"""The main graph, a branch or a loop's body, while it is being emitted."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field

from ...ir.expr import Expr, Term
from ...ir.graph import Item, Node, Region, Tensor
from ...ir.recipes import Array
from .value import Value

MAX_NESTING = 32  # of subgraphs and functions


@dataclass
class Scope:
    """What a scope has required, placed or named holds inside it, and not outside."""

    items: list[Item] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)  # the open region, which follows the items
    required: ChainMap[Term, None] = field(default_factory=ChainMap)
    on_gpu: ChainMap[str, Tensor] = field(default_factory=ChainMap)  # host arrays that have been written there
    on_host: ChainMap[str, Array | None] = field(default_factory=ChainMap)  # tensors' elements, where the host has them
    halves: ChainMap[str, tuple[Value, Value]] = field(default_factory=ChainMap)  # those emitted on demand
    named: ChainMap[Expr, Expr] = field(default_factory=ChainMap)  # long expressions -> their symbols
    possible: ChainMap[Term, bool] = field(default_factory=ChainMap)  # see `Builder.is_possible`
    turns: tuple[Term, ...] = ()  # of the loops around it, outermost first

    def child(self) -> Scope:
        return Scope(
            required=self.required.new_child(),
            on_gpu=self.on_gpu.new_child(),
            on_host=self.on_host.new_child(),
            halves=self.halves.new_child(),
            named=self.named.new_child(),
            possible=self.possible.new_child(),
            turns=self.turns,
        )

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes back all that is emitted from now on."""
        items, nodes, turns = len(self.items), list(self.nodes), self.turns
        tables = [table for table in vars(self).values() if isinstance(table, ChainMap)]
        saved = [dict(table.maps[0]) for table in tables]

        def restore() -> None:
            del self.items[items:]
            self.nodes, self.turns = nodes, turns
            for table, own in zip(tables, saved, strict=True):
                table.maps[0].clear()
                table.maps[0].update(own)

        return restore

    def close_region(self) -> None:
        if self.nodes:
            self.items.append(Region(self.nodes))
            self.nodes = []
