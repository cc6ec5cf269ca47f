"""From a model to a graph: walk it until its dimensions settle, then give its nodes their meaning through Relax."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx

from webgpu_compile.runtime.errors import ModelError

from ..ir.evaluate import evaluate
from ..ir.graph import Graph
from ..ir.program import Input, Output
from ..options import ImportOptions
from ..sources.onnx_edit import subgraphs
from ..sources.skeleton import OpenedModel, Sources, reader, store_array
from .branches import follow
from .builder import Builder
from .relax.reader import give_stages
from .schemas import numpy_type
from .signature import Declared, apply_options, bind_input, check_names, check_type, constant_for
from .typical import typical_sizes
from .value import Choice, Value
from .walk import Walk
from .wide.tensors import to_buffer

_WALKS = 6  # each starts from what the last learned; whatever is still unlearned is checked at run time

Convert = Callable[[Builder, dict[str, Value]], dict[str, Any]]  # the inputs by name -> the outputs by name


def import_onnx(model: OpenedModel, options: ImportOptions, spill: Path) -> tuple[Graph, Sources]:
    if options.params is not None:
        raise ModelError("it gives a Relax module its weights, but an ONNX model has its own", where="--params")
    graph = model.skeleton.graph
    weights = {each.name for each in graph.initializer} | {each.values.name for each in graph.sparse_initializer}
    inputs = [_declared(each) for each in graph.input if each.name not in weights or each.name in options.consts]
    made = [name for node in graph.node for name in node.output if name]
    known = dict.fromkeys(
        [*(each.name for each in graph.output), *(each.name for each in inputs), *made, *sorted(weights, key=str)]
    )
    check_names(options.keep_outputs, [name for name in known if isinstance(name, str)], "--keep-output", "value")
    names = list(dict.fromkeys(options.keep_outputs or [each.name for each in graph.output]))
    if not names:
        raise ModelError("the model has no outputs", remedy="name one with import --keep-output")

    def convert(g: Builder, values: dict[str, Value]) -> dict[str, Any]:
        return dict(zip(names, Walk(g, model).main(values, names), strict=True))

    return build_graph(inputs, convert, model.sources, options, spill, _count_operators(model.skeleton))


def _count_operators(model: onnx.ModelProto) -> Counter[str]:
    pending = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    counts: Counter[str] = Counter()
    while pending:
        node = pending.pop()
        counts[node.op_type] += 1
        pending += (inner for graph in subgraphs(node) for inner in graph.node)
    return counts


def _has_attention(counts: Counter[str]) -> bool:
    is_spelled_out = counts["Softmax"] > 0 and counts["MatMul"] + counts["Einsum"] >= 2
    return is_spelled_out or any("Attention" in str(op) for op in counts)


def _declared(info: onnx.ValueInfoProto) -> Declared:
    where = f"input {info.name!r}"
    if not info.type.HasField("tensor_type") or not isinstance(info.name, str):
        raise ModelError("it is not a tensor; only tensors can be inputs", where=where)
    tensor = info.type.tensor_type
    try:
        dtype = numpy_type(tensor.elem_type)
    except ModelError as error:
        raise ModelError(error.cause, where=where) from None
    sizes = tuple(each.dim_value if each.HasField("dim_value") else str(each.dim_param) for each in tensor.shape.dim)
    return Declared(info.name, dtype, sizes if tensor.HasField("shape") else None)


def build_graph(
    declared: Sequence[Declared],
    convert: Convert,
    sources: Sources,
    options: ImportOptions,
    spill: Path,
    operators: Counter[str] | None = None,
) -> tuple[Graph, Sources]:
    declared, dimensions = apply_options(declared, options)
    # A Relax module means what it says by a name, as a model with attention is taken to.
    dimensions.has_attention = operators is None or _has_attention(operators)
    dimensions.has_convolution = operators is not None and operators["Conv"] > 0
    constants = {}
    for each in declared:
        if each.name in options.consts:
            constants[each.name], stored = store_array(constant_for(each, options.consts[each.name]), spill)
            sources = sources | stored
    wide: set[str] = set()
    for _ in range(_WALKS):
        dimensions.refresh_facts()
        g = Builder(dimensions, reader(sources))
        g.keeps_state = options.state
        g.float64_as_float32 = options.float64_as_float32
        learned = dimensions.learned
        bound = {
            each.name: bind_input(g, each, is_wide=each.name in wide) for each in declared if each.name not in constants
        }
        values = {name: each.value for name, each in bound.items()}
        results = convert(g, values | {name: g.constant(recipe) for name, recipe in constants.items()})
        # What the host program reads has its full width there, and what indexes a tensor fits a word.
        wider = {name for name in g.wide_inputs - wide - g.index_limits.keys() if not bound[name].symbols}
        if dimensions.learned == learned and not wider and not g.allowed_for_too_much():
            break
        wide |= wider
    outputs = tuple(_output(g, name, value, is_sampled=name == options.sample) for name, value in results.items())
    g.scope.close_region()
    typical = typical_sizes(g, list(values.values()))
    limits = {name: evaluate(limit, typical, default=1) for name, limit in g.index_limits.items()}
    inputs = tuple(
        Input(
            name,
            value.dtype,
            value.shape,
            value.name,
            tuple(bound[name].symbols),
            limits.get(name),
            g.likely_values.get(name),
        )
        if (pairs := bound[name].pairs) is None
        else Input(name, value.dtype, value.shape, pairs.name, is_wide=True)
        for name, value in values.items()
    )
    if g.seed is not None:
        name = next(name for n in itertools.count() if (name := "seed" + "_" * n) not in values)
        inputs += (Input(name, g.seed.dtype, (), g.seed.name, is_seed=True),)
    graph = Graph(inputs, outputs, tuple(g.scope.items), typical, g.weights, padded_caches=tuple(g.padded_caches))
    graph.weight_operands, graph.likely_sizes = g.weight_operands, g.likely_sizes
    relax_text = give_stages(g, graph.regions())
    if options.dump_ir:
        options.dump("relax", relax_text())
    return graph, sources


def _output(g: Builder, name: str, value: Any, *, is_sampled: bool) -> Output:
    g.place = f"output {name!r}"
    options = _options(value)
    if not all(isinstance(each, Value) for each in options) or not isinstance(name, str):
        g.refuse("it is not a tensor; only tensors can be outputs", "leave it out with import --keep-output")
    dtype, most = options[0].dtype, max(each.rank for each in options)
    check_type(g, dtype)
    if any(each.dtype != dtype for each in options):
        g.refuse("its type depends on a branch")
    is_large = any(each.halves is not None and each.halves.is_large for each in options)
    is_wide = (is_large or (dtype == "float64" and not g.float64_as_float32)) and not is_sampled
    if not isinstance(value, Choice):
        return Output(name, dtype, value.shape, g.tensor(to_buffer(g, value) if is_wide else value).name, is_wide)

    def flat(option: Value) -> list[Value]:
        words = to_buffer(g, option) if is_wide else option
        words = g.relax("reshape", [words], [words.size], words.dtype)  # never folded, so that all options merge
        return [words, g.host_array([option.rank, *option.shape, *[1] * (most - option.rank)])]

    words, sizes = follow(g, value, flat)
    rank, *shape = g.host_values(sizes)
    return Output(name, dtype, tuple(shape), g.tensor(words).name, is_wide, rank)


def _options(value: Any) -> list[Any]:
    return [*_options(value.then), *_options(value.otherwise)] if isinstance(value, Choice) else [value]
