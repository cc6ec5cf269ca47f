"""`import --state`: key-value caches stay on the GPU, and each run only writes what it adds."""

from __future__ import annotations

from webgpu_compile.runtime.errors import ModelError

from ...ir import expr
from ...ir.expr import Expr, Term
from ...ir.graph import PROMPT_LENGTH, Graph, Node, Region
from ...ir.program import Fault, Input, Require, State
from ...ir.rewrite import symbols
from ..compilation import Append, Compilation


def keep_caches_as_state(compilation: Compilation) -> None:
    """Take out each input that is only extended and returned, and that output."""
    if not compilation.options.state:
        return
    graph = compilation.graph
    joins = _cache_joins(graph)
    if not joins:
        raise ModelError(
            "no input is a cache: one that is only joined with new values by a Concat, whose result is an output",
            where="--state",
            remedy="export the model with past and present key-value tensors, outside any If, or leave out --state",
        )
    for each in graph.inputs:
        if each.buffer in graph.padded_caches and each not in joins:
            cause = "it cannot stay on the GPU, since another node reads it or its present is not an output"
            raise ModelError(cause, where=f"cache '{each.name}'", remedy="leave out --state")
    compilation.caches = tuple(joins)
    graph.inputs = tuple(each for each in graph.inputs if each not in joins)
    returned = {node.output.name for node in joins.values()}
    graph.outputs = tuple(each for each in graph.outputs if each.buffer not in returned)
    given = {size for each in graph.inputs for size in each.shape}
    states: dict[Expr, State] = {}
    checks = []
    for cache, node in joins.items():
        axis = _axis(node)
        start = cache.shape[axis]
        is_free = isinstance(start, Expr) and start.op == "symbol" and start not in given
        length = expr.wrap(start) if is_free else expr.symbol(f"{cache.name}:length")
        if not is_free:
            checks.append(
                _unchanged(cache, expr.eq(length, start), "holds {} positions, but the inputs imply {}", length, start)
            )
        graph.states += (State(cache.name, cache.buffer, length, node.output.shape[axis]),)
        compilation.appends[node.output.name] = Append(cache.buffer, axis, start)
        for size in symbols(*cache.shape[:axis], *cache.shape[axis + 1 :]):
            if size not in given:
                raise ModelError(
                    f"no other input tells its size {size.name}",
                    where=f"cache '{cache.name}'",
                    remedy=f"fix it: --dim {size.name}=N",
                )
            if size not in states:  # remembered like a length, since the layout depends on it
                before = expr.symbol(f"{size.name}:cached")
                states[size] = State(before.name, cache.buffer, before, size)
                same = expr.eq(length, 0) | expr.eq(before, size)
                checks.append(_unchanged(cache, same, "was filled for a size of {}, not {}", before, size))
    graph.states += tuple(states.values())
    if graph.padded_caches:
        graph.states += (_prompt_length(graph),)
    graph.body = (*checks, *graph.body)


def _prompt_length(graph: Graph) -> State:
    cache = next(each for each in graph.states if each.buffer in graph.padded_caches)
    length = expr.select(expr.eq(cache.length, 0), cache.next_length, PROMPT_LENGTH)
    return State(PROMPT_LENGTH.name, cache.buffer, PROMPT_LENGTH, length)


def _unchanged(cache: Input, condition: Term, cause: str, *values: Term) -> Require:
    return Require(condition, Fault(f"cache '{cache.name}'", f"it {cause}", "reset the model first"), values)


def _axis(concat: Node) -> int:
    axis = concat.attrs["axis"]
    assert isinstance(axis, int)
    return axis


def _cache_joins(graph: Graph) -> dict[Input, Node]:
    """Only at the top level, where each runs exactly once."""
    readers: dict[str, list[Node]] = {each.buffer: [] for each in graph.inputs}
    for node in (node for region in graph.regions() for node in region.nodes):
        for each in node.inputs:
            readers.get(each.name, []).append(node)
    top_level = {node for item in graph.body if isinstance(item, Region) for node in item.nodes}
    returned = {each.buffer for each in graph.outputs}
    # Host steps take a tensor row-major from its own buffer, which an appended one lacks.
    named = {getattr(item, field, None) for item in graph.items() for field in ("source", "buffer")}
    joins = {}
    for cache in graph.inputs:
        if len(readers[cache.buffer]) != 1 or cache.buffer in returned or cache.buffer in named:
            continue
        (node,) = readers[cache.buffer]
        if node not in top_level or node.op != "concat" or node.output.name in named:
            continue
        grows = isinstance(cache.shape[_axis(node)], Expr)
        if grows and node.inputs[0].name == cache.buffer and node.output.name in returned:
            joins[cache] = node
    return joins
