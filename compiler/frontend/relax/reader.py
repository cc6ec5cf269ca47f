"""The meaning of Relax calls: each is legalised to TIR and read as stages, once for all calls that are alike."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import tvm
from tvm import relax

from ...ir import expr
from ...ir.expr import Expr, Term
from ...ir.graph import Map, Node, Region, Stage, Tensor
from ...ir.indexing import Lambda
from ...ir.rewrite import rewrite
from ..builder.emitter import Emitter
from .tir_statements import read_function
from .writer import Writer


def give_stages(g: Emitter, regions: Sequence[Region]) -> Callable[[], str]:
    """Write each region as Relax, and let its operators' nodes take their stages from there. Returns Relax's text."""
    writer = Writer(g.relax_calls)
    templates: dict[Any, list[Map]] = {}

    def stages(node: Node, call: relax.Call) -> list[Stage]:
        tensors = (*node.inputs, *node.outputs)
        key = (node.op, repr(g.relax_calls[node]), tuple((each.shape, each.dtype) for each in tensors))
        if key not in templates:
            templates[key] = _legalize(call, tensors, writer)
        return instantiate(g, templates[key], tensors)

    functions = {}
    for number, region in enumerate(regions):
        written = writer.write(region.nodes)
        functions[f"region{number}"] = written.function
        for node in region.nodes:
            if node in g.relax_calls:
                node.stages = functools.partial(stages, node, written.calls[node])

    def text() -> str:
        legend = "".join(f"# {variable} = {size!r:.200}\n" for size, variable in writer.sizes.items())
        return f"{legend}{tvm.IRModule(functions).script()}\n"

    return text


def placeholders(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The operands of a template, named by position."""
    return [Tensor(str(position), each.shape, each.dtype) for position, each in enumerate(tensors)]


def instantiate(g: Emitter, template: Sequence[Map], tensors: Sequence[Tensor]) -> list[Stage]:
    """A template's stages on the tensors of one call, with its scalar constants written out."""
    named = {str(position): tensor for position, tensor in enumerate(tensors)}
    for stage in template:
        inner = stage.output
        named.setdefault(inner.name, Tensor(f"{tensors[-1].name}_{inner.name}", inner.shape, inner.dtype))

    def rename(node: Expr) -> Term:
        return expr.load(named[node.name].name, node.dtype, node.args) if node.op == "load" else node

    def renamed(element: Lambda) -> Lambda:
        return g.inline(Lambda(element.axes, rewrite(element.body, rule=rename, touches=lambda node: bool(node.loads))))

    return [Map(named[stage.output.name], renamed(stage.element)) for stage in template]


def _legalize(call: relax.Call, tensors: Sequence[Tensor], writer: Writer) -> list[Map]:
    """Fresh operands stand in the call, so that `x * x` gives a template for any two."""
    numbers = itertools.count()
    parameters: list[relax.Var] = []

    def fresh(argument: Any) -> Any:
        if isinstance(argument, relax.Tuple):
            return relax.Tuple([fresh(each) for each in argument.fields])
        if isinstance(argument, relax.Var):
            parameters.append(relax.Var(f"x{next(numbers)}", argument.ty))
            return parameters[-1]
        return argument

    alone = relax.Call(call.op, [fresh(argument) for argument in call.args], call.attrs)
    builder = relax.BlockBuilder()
    legalized = call.op.get_attr("FLegalize")(builder, builder.normalize(alone))
    operands = dict(zip(parameters, named := placeholders(tensors), strict=False))
    sizes = {variable: size for size, variable in writer.sizes.items()}
    arguments = [operands[each] if each in operands else sizes[each] for each in legalized.args[1].fields]
    return read_function(builder.get()[legalized.args[0]], arguments, named[len(parameters) :])
