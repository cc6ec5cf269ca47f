"""Which elementwise statements after an operator run in its store hook."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass, field

from ...ir.graph import Map, Operator
from ...ir.indexing import axes_over, coordinates
from ...ir.rewrite import has_reduction
from ..statements import Index, Statement, index_of, loads_in

_MOST_STATEMENTS = 64


@dataclass
class Epilogue:
    """An operator and the statements that follow it. Only the last one's result is needed elsewhere."""

    anchor: Statement
    statements: list[Statement] = field(default_factory=list)
    # For each tensor in it, the index that the thread at the operator's own coordinates computes.
    indices: dict[str, Index] = field(default_factory=dict)

    @property
    def last(self) -> Statement:
        return self.statements[-1] if self.statements else self.anchor


def find_epilogues(statements: list[Statement], exported: Set[str], bindings: int) -> list[Epilogue]:
    readers: dict[str, list[int]] = defaultdict(list)
    for position, statement in enumerate(statements):
        for name in statement.inputs:
            readers[name].append(position)
    unclaimed = dict(enumerate(statements))
    most_operands = bindings - 2  # beside the output and the status word
    operators = [statement for statement in statements if isinstance(statement.computation, Operator)]
    return [_grow(anchor, unclaimed, readers, exported, most_operands) for anchor in operators]


def _grow(
    anchor: Statement, unclaimed: dict[int, Statement], readers: dict[str, list[int]], exported: Set[str], most: int
) -> Epilogue:
    """Takes its statements out of `unclaimed`. With them, the kernel has at most `most` operands."""
    assert isinstance(anchor.computation, Operator)
    if len(anchor.outputs) > 1 or not anchor.computation.fuses_epilogue:
        return Epilogue(anchor)
    newest = anchor.outputs[0]
    indices = {newest.name: coordinates(axes_over(newest.shape))}
    shapes = {newest.name: newest.shape}
    operands = set(anchor.inputs)
    members: list[int] = []
    closed = 0  # how many members make a group with one result
    waiting = sorted(readers[newest.name])
    while waiting and newest.name not in exported and len(members) < _MOST_STATEMENTS:
        position = heapq.heappop(waiting)
        while waiting and waiting[0] == position:
            heapq.heappop(waiting)
        if (statement := unclaimed.get(position)) is None:
            break
        index = _index_in_step(statement, indices, shapes)
        operands.update(name for name in statement.inputs if name not in indices)
        if index is None or len(operands) > most:
            break
        members.append(position)
        newest = statement.outputs[0]
        indices[newest.name], shapes[newest.name] = index, newest.shape
        if not waiting:
            closed = len(members)
        for reader in readers[newest.name]:
            heapq.heappush(waiting, reader)
    kept = [anchor, *map(unclaimed.pop, members[:closed])]
    return Epilogue(anchor, kept[1:], {each.outputs[0].name: indices[each.outputs[0].name] for each in kept})


def _index_in_step(statement: Statement, indices: dict[str, Index], shapes: dict[str, Index]) -> Index | None:
    """Its one element that follows from one element of each tensor in `indices`, if there is just one."""
    if not isinstance(statement.computation, Map) or has_reduction(statement.computation.element.body):
        return None
    found = {indices[name] for name in statement.inputs if name in indices}
    if len(found) > 1:
        return None
    index = found.pop()
    if statement.forward is not None:
        return statement.forward(index)
    element = statement.computation.element
    shapes_match = all(shapes[name] == element.shape for name in statement.inputs if name in indices)
    own = coordinates(element.axes)
    in_place = all(index_of(load) == own for load in loads_in(element.body) if load.name in indices)
    return index if shapes_match and in_place else None
