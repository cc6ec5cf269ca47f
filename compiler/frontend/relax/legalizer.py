"""The meaning of a Relax operator: TVM legalises the call to TIR, which is read once for all calls that are alike."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from tvm import relax, tirx

from ...ir import expr
from ...ir.expr import Expr, Term
from ...ir.graph import Map, Tensor
from ...ir.indexing import Lambda
from ...ir.program import Attribute
from ...ir.rewrite import rewrite
from .tir_statements import read_function

_NARROW_INTEGERS = {"int4": "int8", "uint4": "uint8", "int2": "int8", "uint2": "uint8"}


def legalize(op: str, attrs: Mapping[str, Attribute], tensors: Sequence[Tensor]) -> list[Map]:
    return instantiate(_template(op, *placeholders(tensors), **attrs), tensors)


def placeholders(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The operands of a template, named by position."""
    return [Tensor(str(position), each.shape, each.dtype) for position, each in enumerate(tensors)]


def instantiate(template: Sequence[Map], tensors: Sequence[Tensor]) -> list[Map]:
    """A template's maps on the tensors of one call."""
    named = {str(position): tensor for position, tensor in enumerate(tensors)}
    for inner in (each.output for each in template):
        named.setdefault(inner.name, Tensor(f"{tensors[-1].name}_{inner.name}", inner.shape, inner.dtype))

    def rename(node: Expr) -> Term:
        return expr.load(named[node.name].name, node.dtype, node.args) if node.op == "load" else node

    def renamed(element: Lambda) -> Lambda:
        return Lambda(element.axes, rewrite(element.body, rule=rename, touches=lambda node: bool(node.loads)))

    return [Map(named[each.output.name], renamed(each.element)) for each in template]


@functools.lru_cache(maxsize=4096)
def _template(op: str, *tensors: Tensor, **attrs: Any) -> list[Map]:
    """TVM sees an opaque variable for each size, so it has nothing to prove, and floats as the GPU has them."""
    *inputs, output = tensors
    sizes = dict.fromkeys(size for each in tensors for size in each.shape if isinstance(size, Expr))
    variables = {size: tirx.Var(f"n{number}", "int64") for number, size in enumerate(sizes)}

    def type_of(tensor: Tensor) -> relax.TensorType:
        shape = [variables[size] if isinstance(size, Expr) else size for size in tensor.shape]
        dtype = "float32" if "float" in tensor.dtype else _NARROW_INTEGERS.get(tensor.dtype, tensor.dtype)
        return relax.TensorType(shape, dtype)

    operands = [relax.Var(f"x{each.name}", type_of(each)) for each in inputs]
    match op:
        case "broadcast_to":
            call = relax.op.broadcast_to(*operands, type_of(output).shape)
        case "concat":
            call = relax.op.concat(operands, attrs["axis"])
        case "sum" | "prod" | "mean" | "max" | "min":
            call = getattr(relax.op, op)(*operands, list(attrs["axes"]), attrs["keepdims"])
        case _:
            call = getattr(relax.op, op)(*operands, **attrs)
    builder = relax.BlockBuilder()
    legalized = call.op.get_attr("FLegalize")(builder, builder.normalize(call))
    given: dict[Any, Any] = dict(zip([*operands, *variables.values()], [*inputs, *variables], strict=True))
    return read_function(builder.get()[legalized.args[0]], [given[each] for each in legalized.args[1].fields], [output])
