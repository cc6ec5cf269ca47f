"""From a model to a graph: it is converted again and again, until its dimensions settle."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from webgpu_compile.runtime.errors import ModelError

from ..ir.bounds import interval
from ..ir.evaluate import evaluate
from ..ir.graph import Graph
from ..ir.program import Input, Output
from ..notices import warn_of_no_general_form
from ..options import ImportOptions
from ..sources.stored import reader, store_array
from .builder import Builder
from .builder.branches import follow
from .builder.dimensions import Dimensions
from .builder.signature import (
    BoundInput,
    SourceModel,
    apply_options,
    bind_input,
    check_type,
    constant_for,
    has_unlike_caches,
)
from .builder.typical import typical_sizes
from .builder.value import Choice, Value, options_of
from .builder.wide.tensors import to_buffer
from .builder.witness import has_witness
from .relax.legalizer import legalize

_WALKS = 6  # each starts from what the last learned; whatever is still unlearned is checked at run time


def build_graph(model: SourceModel, options: ImportOptions, spill: Path) -> Graph:
    """For speed, it may assume more of the sizes than the model promises. Then it has a general form too."""
    graph, dimensions = _settled(model, options, spill, shares_caches=True)
    if has_unlike_caches(model, graph.outputs, options):
        graph, dimensions = _settled(model, options, spill, shares_caches=False)
    if not dimensions.left_out:
        return graph
    try:
        general, proven = _settled(model, options, spill, shares_caches=options.state, usual=(graph, dimensions))
    except ModelError as error:
        warn_of_no_general_form(error.cause)
        return graph
    if not any(has_witness(proven.current(case), proven.facts) for case in dimensions.left_out):
        return graph
    # The host program takes one list of arguments for both.
    pairs = list(zip(graph.inputs, general.inputs, strict=True))
    graph.inputs = tuple(replace(ours, values=ours.values or theirs.values) for ours, theirs in pairs)
    general.inputs = tuple(replace(theirs, values=theirs.values or ours.values) for ours, theirs in pairs)
    return replace(graph, general=general)


def _settled(
    model: SourceModel,
    options: ImportOptions,
    spill: Path,
    *,
    shares_caches: bool,
    usual: tuple[Graph, Dimensions] | None = None,
) -> tuple[Graph, Dimensions]:
    """With `usual`, the general form of that graph."""
    declared, dimensions = apply_options(model, options, shares_caches=shares_caches, is_general=usual is not None)
    constants = {}
    for each in declared:
        if each.name in options.consts:
            constants[each.name], stored = store_array(constant_for(each, options.consts[each.name]), spill)
            model.sources.update(stored)
    wide = {each.name for each in usual[0].inputs if each.is_wide} if usual else set()
    for _ in range(_WALKS):
        dimensions.refresh_facts()
        g = Builder(dimensions, reader(model.sources), legalize)
        g.keeps_state = options.state
        g.float64_as_float32 = options.float64_as_float32
        learned = dimensions.learned
        bound = {
            each.name: bind_input(g, each, is_wide=each.name in wide) for each in declared if each.name not in constants
        }
        values = {name: each.value for name, each in bound.items()}
        fixed = dimensions.count_fixed
        results = model.convert(g, values | {name: g.constant(recipe) for name, recipe in constants.items()})
        # What the host program reads has its full width there, and what indexes a tensor fits a word.
        wider = {name for name in g.wide_inputs - wide - g.index_limits.keys() if not bound[name].symbols}
        if dimensions.learned == learned and not wider and not g.allowed_for_too_much():
            break
        # Further walks would only make it faster, unless they fix a size that a weight's layout may depend on.
        if usual and not (options.state or wider or dimensions.count_fixed > fixed):
            break
        wide |= wider
    outputs = tuple(_output(g, name, value, is_sampled=name == options.sample) for name, value in results.items())
    g.scope.close_region()
    typical = typical_sizes(g, list(values.values()))
    if usual:
        dimensions.borrow_bounds(usual[1])
    inputs = tuple(_input(g, name, each, typical) for name, each in bound.items())
    if g.seed is not None:
        name = next(name for n in itertools.count() if (name := "seed" + "_" * n) not in values)
        inputs += (Input(name, g.seed.dtype, (), g.seed.name, is_seed=True),)
    tables = dict(g.index_limits)
    if limits := [*g.position_limits, *model.position_limits]:
        tables[""] = min(limits)
    graph = Graph(
        inputs,
        outputs,
        body=(*g.first_checks, *g.scope.items),
        typical=typical,
        weights=g.weights,
        padded_caches=tuple(g.padded_caches),
        weight_operands=g.weight_operands,
        likely_sizes=g.likely_sizes,
        is_for_steps=model.is_for_steps,
        table_rows={name: int(rows) for name, size in tables.items() if (rows := interval(size)[1]) < math.inf},
    )
    return graph, dimensions


def _input(g: Builder, name: str, bound: BoundInput, typical: dict[str, int]) -> Input:
    plain = Input(name, bound.value.dtype, tuple(map(g.dimensions.bounded, bound.value.shape)), bound.value.name)
    if bound.pairs is not None:
        return replace(plain, buffer=bound.pairs.name, is_wide=True)
    limit = evaluate(g.index_limits[name], typical, default=1) if name in g.index_limits else None
    return replace(plain, values=tuple(bound.symbols), index_limit=limit, likely_value=g.likely_values.get(name))


def _output(g: Builder, name: str, value: Any, *, is_sampled: bool) -> Output:
    g.place = f"output {name!r}"
    options = options_of(value)
    if not all(isinstance(each, Value) for each in options) or not isinstance(name, str):
        g.refuse("it is not a tensor; only tensors can be outputs", "leave it out with import --keep-output")
    dtype, most = options[0].dtype, max(each.rank for each in options)
    check_type(g, dtype)
    if any(each.dtype != dtype for each in options):
        g.refuse("its type depends on a branch")
    is_large = any(each.halves is not None and each.halves.is_large for each in options)
    is_wide = (is_large or (dtype == "float64" and not g.float64_as_float32)) and not is_sampled
    if not isinstance(value, Choice):
        return Output(
            name, dtype, value.shape, g.tensor(to_buffer(g, value) if is_wide else value).name, is_wide=is_wide
        )

    def flat(option: Value) -> list[Value]:
        words = to_buffer(g, option) if is_wide else option
        words = g.node("reshape", [words], [words.size])  # never folded, so that all options merge
        return [words, g.host_array([option.rank, *option.shape, *[1] * (most - option.rank)])]

    words, sizes = follow(g, value, flat)
    rank, *shape = g.host_values(sizes)
    return Output(name, dtype, tuple(shape), g.tensor(words).name, is_wide=is_wide, rank=rank)
