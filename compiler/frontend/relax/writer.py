"""A region of nodes as a Relax function.

TVM sees one opaque size variable for each distinct dimension, so it has nothing to prove, and float32 for every float
type, as the GPU does. What Relax has no right operator for is an opaque call, whose meaning stays with its node.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, tirx

from webgpu_compile.runtime.errors import ModelError

from ...ir.expr import Expr
from ...ir.graph import Node, Tensor
from ...ir.program import Shape

_NARROW_INTEGERS = {"int4": "int8", "uint4": "uint8", "int2": "int8", "uint2": "uint8"}


@dataclass(frozen=True)
class WrittenRegion:
    function: relax.Function
    calls: dict[Node, relax.Call]


class Writer:
    def __init__(self, keywords: Mapping[Node, dict[str, Any]]) -> None:
        self.keywords = keywords  # of the nodes that are Relax operators
        self.sizes: dict[Expr, tirx.Var] = {}
        self.builder = relax.BlockBuilder()

    def write(self, nodes: Sequence[Node]) -> WrittenRegion:
        made = {tensor.name: tensor for node in nodes for tensor in node.outputs}
        read = {tensor.name: tensor for node in nodes for tensor in node.inputs}
        variables = {name: relax.Var(name, self._type(tensor)) for name, tensor in read.items() if name not in made}
        dynamic = dict.fromkeys(size for each in made.values() for size in each.shape if isinstance(size, Expr))
        sizes = [relax.Var("sizes", relax.ShapeType(self._shape(tuple(dynamic))))] if dynamic else []
        parameters = [*variables.values(), *sizes]
        bindings: list[relax.Binding] = []

        def bind(name: str, value: Any, shaped: relax.TensorType | None = None) -> relax.Var:
            kind = relax.DataflowVar if name in read or shaped is None else relax.Var
            if shaped is None or tvm_ffi.structural_equal(value.ty, shaped):
                bindings.append(relax.VarBinding(kind(name, value.ty), value))
            else:
                bindings.append(relax.MatchCast(kind(name, shaped), bind(name, value), shaped))
            return bindings[-1].var

        calls = {}
        for node in nodes:
            call = calls[node] = self._typed_call(node, [variables[each.name] for each in node.inputs])
            whole = bind(node.output.name, call) if len(node.outputs) > 1 else None
            for position, tensor in enumerate(node.outputs):
                value = call if whole is None else self.builder.normalize(whole[position])
                variables[tensor.name] = bind(tensor.name, value, self._type(tensor))
        results = relax.Tuple([variables[name] for name in made if name not in read])
        body = relax.SeqExpr([relax.DataflowBlock(bindings)], results)
        return WrittenRegion(relax.Function(parameters, body, results.ty), calls)

    def _typed_call(self, node: Node, operands: list[relax.Var]) -> relax.Call:
        try:
            return self.builder.normalize(self._call(node, operands))
        except (TypeError, ValueError, tvm.error.InternalError) as error:
            types = ", ".join(tensor.dtype for tensor in node.inputs)
            raise ModelError(f"{node.op} is not defined for operands of type {types}", where=node.sources[0]) from error

    def _call(self, node: Node, operands: list[relax.Var]) -> relax.Call:
        attrs: dict[str, Any] = node.attrs
        if node.op == "conv" and all(isinstance(pad, int) for pad in attrs["pads"]):
            convolve = getattr(relax.op.nn, f"conv{len(attrs['strides'])}d")
            return convolve(*operands, attrs["strides"], attrs["pads"], attrs["dilations"], attrs["groups"])
        if node not in self.keywords:
            types = [self._type(tensor) for tensor in node.outputs]
            name = f"webgpu_compile.{node.op}"
            return relax.op.call_dps_packed(name, relax.Tuple(operands), types if len(types) > 1 else types[0])
        operator = getattr(relax.op, node.op, None) or getattr(relax.op.nn, node.op)
        if node.op in ("reshape", "broadcast_to"):
            return operator(*operands, relax.ShapeExpr(self._shape(node.output.shape)))
        return operator(*([operands] if node.op == "concat" else operands), **self.keywords[node])

    def _type(self, tensor: Tensor) -> relax.TensorType:
        dtype = "float32" if "float" in tensor.dtype else _NARROW_INTEGERS.get(tensor.dtype, tensor.dtype)
        return relax.TensorType(self._shape(tensor.shape), dtype)

    def _shape(self, shape: Shape) -> list[Any]:
        for size in shape:
            if isinstance(size, Expr) and size not in self.sizes:
                name = re.sub(r"\W", "_", size.name, flags=re.ASCII) if size.op == "symbol" else "size"
                self.sizes[size] = tirx.Var(f"{name}_{len(self.sizes)}", "int64")
        return [self.sizes[size] if isinstance(size, Expr) else tirx.IntImm("int64", size) for size in shape]
