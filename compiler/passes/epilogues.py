"""Which elementwise tasks after an operator run in its store hook."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass, field

from ..ir.graph import Map, Operator
from ..ir.indexing import axes_over, coordinates
from ..ir.rewrite import has_reduction
from .tasks import Index, Task, index_of, loads_in

MOST_OPERANDS = 6  # with the output and the status word, WebGPU's 8 bindings
_MOST_TASKS = 64


@dataclass
class Epilogue:
    """An operator and the tasks that follow it. Only the last one's result is needed elsewhere."""

    anchor: Task
    tasks: list[Task] = field(default_factory=list)
    # For each tensor in it, the index that the thread at the operator's own coordinates computes.
    indices: dict[str, Index] = field(default_factory=dict)

    @property
    def last(self) -> Task:
        return self.tasks[-1] if self.tasks else self.anchor


def find_epilogues(tasks: list[Task], exported: Set[str]) -> list[Epilogue]:
    readers: dict[str, list[int]] = defaultdict(list)
    for position, task in enumerate(tasks):
        for name in task.inputs:
            readers[name].append(position)
    claimed: set[Task] = set()
    found = []
    for task in tasks:
        if isinstance(task.stage, Operator):
            found.append(_grow(task, tasks, readers, exported, claimed))
            claimed.update(found[-1].tasks)
    return found


def _grow(
    anchor: Task, tasks: list[Task], readers: dict[str, list[int]], exported: Set[str], claimed: Set[Task]
) -> Epilogue:
    assert isinstance(anchor.stage, Operator)
    if len(anchor.outputs) > 1 or not anchor.stage.fuses_epilogue:
        return Epilogue(anchor)
    newest = anchor.outputs[0]
    indices = {newest.name: coordinates(axes_over(newest.shape))}
    shapes = {newest.name: newest.shape}
    operands = set(anchor.inputs)
    members: list[Task] = []
    closed = 0  # how many members make a group with one result
    waiting = sorted(readers[newest.name])
    while waiting and newest.name not in exported and len(members) < _MOST_TASKS:
        position = heapq.heappop(waiting)
        while waiting and waiting[0] == position:
            heapq.heappop(waiting)
        task = tasks[position]
        index = None if task in claimed else _index_in_step(task, indices, shapes)
        operands.update(name for name in task.inputs if name not in indices)
        if index is None or len(operands) > MOST_OPERANDS:
            break
        members.append(task)
        newest = task.outputs[0]
        indices[newest.name], shapes[newest.name] = index, newest.shape
        if not waiting:
            closed = len(members)
        for reader in readers[newest.name]:
            heapq.heappush(waiting, reader)
    kept = [anchor, *members[:closed]]
    return Epilogue(anchor, kept[1:], {task.outputs[0].name: indices[task.outputs[0].name] for task in kept})


def _index_in_step(task: Task, indices: dict[str, Index], shapes: dict[str, Index]) -> Index | None:
    """The one element of `task` that follows from one element of each tensor in `indices`, if there is just one."""
    if not isinstance(task.stage, Map) or has_reduction(task.stage.element.body):
        return None
    found = {indices[name] for name in task.inputs if name in indices}
    if len(found) > 1:
        return None
    index = found.pop()
    if task.forward is not None:
        return task.forward(index)
    element = task.stage.element
    shapes_match = all(shapes[name] == element.shape for name in task.inputs if name in indices)
    own = coordinates(element.axes)
    in_place = all(index_of(load) == own for load in loads_in(element.body) if load.name in indices)
    return index if shapes_match and in_place else None
