"""The order of the passes."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from ..ir.evaluate import evaluate
from ..ir.expr import Term
from ..ir.graph import Graph, Item, Region
from ..ir.program import Allocate, Branch, Copy, Function, Input, Loop, Program, ReadBack, Step
from ..kernels.family import UNKNOWN_SIZE
from ..options import ImportOptions
from .assembly import Assembler, word_storage
from .attention import recognize_attention
from .channel_scales import fold_channel_scales
from .compress_weights import compress_weights
from .editing import Editor, Rule, drop_dead_nodes
from .fusion import Fuser, Scope
from .layout import multiplied_matrices
from .lowering import lower_node
from .patterns import recognize_gelu, recognize_group_norm, recognize_norm
from .reductions import share_reductions
from .repeats import share_repeated_nodes
from .sampling import sample_tokens
from .siblings import merge_sibling_matmuls
from .state import Append, keep_caches_as_state
from .tasks import TaskList
from .text import graph_text, program_text
from .wide_weights import split_wide_weight

RULES: list[Rule] = [
    recognize_norm,
    recognize_group_norm,
    recognize_gelu,
    recognize_attention,
    fold_channel_scales,
    merge_sibling_matmuls,  # after attention, which would not see through the slices
]


def lower(graph: Graph, name: str, options: ImportOptions) -> Program:
    """A program of the one function `name`."""
    numbers = itertools.count()
    declared = graph.inputs
    appends = keep_caches_as_state(graph) if options.state else {}
    if options.sample:
        sample_tokens(graph, options.sample, numbers)
    exported = _prune(graph, appends)
    for region in graph.regions():
        region.nodes = share_repeated_nodes(region.nodes, exported)
        for rule in RULES:
            region.nodes = Editor(region.nodes, exported, numbers).apply(rule)
    compress_weights(graph, options)
    for region in graph.regions():  # after compression, which may make that needless
        region.nodes = Editor(region.nodes, exported, numbers).apply(split_wide_weight)
    if options.dump_ir:
        options.dump("simplified", graph_text(graph))
    program = _fuse(graph, name, appends, numbers, tuple(each for each in declared if each not in graph.inputs))
    if options.dump_ir:
        options.dump("program", program_text(program))
    return program


def _prune(graph: Graph, appends: Iterable[str]) -> set[str]:
    """Drop the nodes that nothing needs, and return the tensors that are named outside their own region."""
    exported = {output.buffer for output in graph.outputs} | set(appends)
    exported |= {item.source for item in graph.items() if isinstance(item, Copy)}
    exported |= {item.buffer for item in graph.items() if isinstance(item, ReadBack)}
    needed = set(exported)
    for region in reversed(graph.regions()):
        region.nodes = drop_dead_nodes(region.nodes, needed)
        own = {output.name for node in region.nodes for output in node.outputs}
        exported |= {each.name for node in region.nodes for each in node.inputs if each.name not in own}
    return exported


def _fuse(
    graph: Graph, name: str, appends: dict[str, Append], numbers: Iterator[int], caches: tuple[Input, ...]
) -> Program:
    exported = _prune(graph, appends)
    assembler = Assembler()
    nodes = [node for region in graph.regions() for node in region.nodes]
    known = [*graph.weights.values(), *(each for node in nodes for each in node.inputs)]
    assembler.weights = {each.name: each.recipe for each in known if each.recipe is not None}
    assembler.multiplied = multiplied_matrices(nodes)
    mutable = {item.buffer for item in graph.items() if isinstance(item, Allocate)}
    scope = Scope(assembler, _sizer(graph), exported, mutable, appends)

    def buffer(tensor: str) -> str:
        recipe = assembler.weights.get(tensor)
        return assembler.parameter(recipe, word_storage(recipe.dtype)) if recipe else scope.aliases.get(tensor, tensor)

    def steps(items: Sequence[Item]) -> Iterator[Step]:
        for item in items:
            match item:
                case Region():
                    yield from _fuse_region(item, scope, numbers)
                case Branch():
                    yield Branch(item.condition, tuple(steps(item.then)), tuple(steps(item.otherwise)))
                case Loop():
                    yield Loop(item.condition, tuple(steps(item.body)))
                case Copy():
                    yield dataclasses.replace(item, source=buffer(item.source))
                case ReadBack():
                    yield dataclasses.replace(item, buffer=buffer(item.buffer))
                case _:
                    yield item

    body = tuple(steps(graph.body))
    outputs = tuple(dataclasses.replace(output, buffer=buffer(output.buffer)) for output in graph.outputs)
    function = Function(
        graph.inputs, outputs, body, graph.typical, graph.states, caches, tuple(graph.roundings), graph.likely_sizes
    )
    return Program({name: function}, tuple(assembler.kernels), assembler.parameters)


def _sizer(graph: Graph) -> Callable[[Term], int]:
    # At least 2, so that a dynamic axis is never taken for one that is not there.
    sizes = {name: max(size, 2) for name, size in graph.typical.items()}
    return functools.cache(lambda term: evaluate(term, sizes, UNKNOWN_SIZE))


def _fuse_region(region: Region, scope: Scope, numbers: Iterator[int]) -> list[Step]:
    lowered, shared = TaskList(numbers), TaskList(numbers)
    for node in region.nodes:
        lower_node(lowered, node)
    for task in lowered.tasks:
        share_reductions(shared, task, scope.size)
    needed = set(scope.exported)
    tasks = []
    for task in reversed(shared.tasks):
        if any(output.name in needed for output in task.outputs):
            tasks.append(task)
            needed.update(task.inputs)
    tensors = {each.name: each for node in region.nodes for each in node.inputs}
    tensors |= {output.name: output for task in tasks for output in task.outputs}
    return Fuser(scope, tensors).fuse(tasks[::-1])
