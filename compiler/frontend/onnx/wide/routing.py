"""Which nodes are computed in two words. Converters compute in one, which is enough for ids and indices.

float64 always takes two, or is refused. A 64-bit integer starts to have halves where it is multiplied, shifted up or
meets a constant beyond 32 bits, and they are computed only if something brings it down again, as a remainder does.
An input that looks like a key or a timestamp has them too, and so may an output. Wherever else an integer does not fit
its word, the run is an error.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ....sources.onnx.nodes import domain_of
from ...builder import Builder
from ...builder.branches import follow
from ...builder.host import TooWideError
from ...builder.value import CONSTANT_ELEMENTS, Choice, Halves, Value, fits
from ...builder.wide.tensors import REMEDY, halves_of
from . import operators

_INTEGERS = ("int64", "uint64")
# They compute nothing with the elements. A float64 that loses its halves in one is refused where those are needed.
_PASSING = ("Constant", "Identity", "If", "Loop", "Optional", "Scan", "Sequence", "Shape", "Size")
_DRAWING = ("Bernoulli", "Dropout", "Multinomial", "Random")
_EXACT_ON_WEIGHTS = (
    "Cast",
    "CastLike",
    "Concat",
    "ConstantOfShape",
    "Flatten",
    "Reshape",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
)
_CUTTING = ("Div", "Mod", "BitwiseAnd")
_ORDERING = ("Arg", "Cast", "Clip", "Equal", "Greater", "Less", "Max", "Min", "ReduceMax", "ReduceMin", "Relu", "Sign")
_LARGE_FACTOR = 2**16  # masks and strides stay below it; hashes do not
_MOST_PENDING = 32  # nodes in a chain of halves that wait to be needed, which keeps the recursion shallow


@dataclass(frozen=True)
class Conversion:
    """One node, and its converter."""

    g: Builder
    node: onnx.NodeProto
    inputs: Sequence[Any]
    attributes: Mapping[str, Any]
    converter: Callable[..., Any]

    def results(self) -> Any:
        """The node's values, or NotImplemented as its converter says."""
        self._note_wide_inputs()
        try:
            results = self._in_words(self.g, *self.inputs, **self.attributes)
        except TooWideError:
            if (exact := self._in_halves()) is NotImplemented:
                raise
            return [_marked(each, is_large=True) for each in exact]
        if results is NotImplemented or self._only_passes:
            return results
        if isinstance(results[0], Choice):  # in each option's own branch, the node gives a plain tensor
            is_wide = any(isinstance(each, Value) and each.halves for each in self.inputs)
            return follow(self.g, results[0], lambda _: self.results()) if is_wide else results
        if not self.g.float64_as_float32 and any(_has_type(each, "float64") for each in (*self._data, *results)):
            return self._doubles(results)
        return self._integers(results)

    @property
    def _only_passes(self) -> bool:
        op = self.node.op_type
        return op.startswith(_PASSING) and op not in operators.MOVING and not self.node.domain

    @property
    def _data(self) -> Sequence[Any]:
        if self.node.op_type == "CastLike":
            return self.inputs[:1]
        return self.inputs[operators.MOVING.get(self.node.op_type, slice(None))]

    def _note_wide_inputs(self) -> None:
        """Keys that are hashed and timestamps that are subtracted may be beyond a word from the start."""
        op, data = self.node.op_type, [each for each in self._data if _has_type(each, *_INTEGERS)]
        names = [each.input_name for each in data if each.input_name]
        if not names or op not in operators.COMPUTING:
            return
        largest = max(map(_largest_constant, data))
        is_hashed = op in (*_CUTTING, "BitShift", "BitwiseXor") or (op == "Mul" and largest >= _LARGE_FACTOR)
        if is_hashed or largest >= 2**31 or (op == "Sub" and len(names) == 2):
            self.g.wide_inputs.update(names)

    def _in_words(self, g: Builder, *inputs: Any, **attributes: Any) -> Any:
        results = self.converter(g, *inputs, **attributes)
        return results if results is NotImplemented or isinstance(results, list | tuple) else (results,)

    def _in_halves(self) -> Any:
        op = "" if domain_of(self.node) else self.node.op_type
        if op in operators.MOVING:
            return operators.move(op, self._in_words, self.g, *self.inputs, **self.attributes)
        if op not in operators.COMPUTING:
            return NotImplemented
        result = operators.COMPUTING[op](self.g, *self.inputs, **self.attributes)
        return result if result is NotImplemented else [result]

    def _doubles(self, results: Sequence[Any]) -> Any:
        op = self.node.op_type
        are_constants = all(isinstance(each, Value) and each.recipe is not None for each in (*self._data, *results))
        if are_constants and op in _EXACT_ON_WEIGHTS:
            return results
        if op in ("Cast", "CastLike") and results[0].is_float and results[0].dtype != "float64":
            return results  # its words are already the nearest float32
        exact = self._folded(results) or self._in_halves()
        if exact is NotImplemented:
            self.g.refuse(f"{op} cannot be computed in float64, which WebGPU lacks", REMEDY)
        return [_marked(each, is_large=True) for each in exact]

    def _folded(self, results: Sequence[Any]) -> list[Value] | None:
        """A node on small constants, as ONNX's own evaluator computes it."""
        g, node = self.g, self.node
        given = {name: value for name, value in zip(node.input, self.inputs, strict=False) if name}
        tensors = [*given.values(), *results]
        if not all(isinstance(each, Value) and fits(each.shape, CONSTANT_ELEMENTS) for each in tensors):
            return None
        if node.domain or node.op_type.startswith(_DRAWING) or any(each.recipe is None for each in given.values()):
            return None
        from onnx.reference import ReferenceEvaluator  # slow to load, and seldom needed

        inputs, outputs = ([*map(onnx.helper.make_empty_tensor_value_info, each)] for each in (given, node.output))
        graph = onnx.helper.make_graph([node], "constant", inputs, outputs)
        with np.errstate(all="ignore"):
            feeds = {name: g.array(value) for name, value in given.items()}
            arrays: Any = ReferenceEvaluator(graph, opsets={"": g.opset}).run(None, feeds)
        return [g.constant(array, like.dtype) for array, like in zip(arrays, results, strict=False)]

    def _integers(self, results: Sequence[Any]) -> Any:
        op = self.node.op_type
        data = [each for each in self._data if _has_type(each, *_INTEGERS)]
        sources = [each.halves for each in data if each.halves]
        direction = self.attributes.get("direction")
        grows = op in ("Mul", "Pow") or direction == "LEFT"
        if not data or not (sources or grows) or not (op in operators.MOVING or op in operators.COMPUTING):
            return results
        if self.node.domain or results[0].is_known or any(_has_type(each, "float64") for each in results):
            return results
        if op in ("Pow", "ReduceL2") and not all("int" in each.dtype and op == "Pow" for each in self.inputs):
            return results
        if self.attributes.get("reduction", "none") != "none":
            return results
        largest = max(map(_largest_constant, data))
        is_large = any(each.is_large for each in sources) or largest >= (_LARGE_FACTOR if grows else 2**31)
        is_large = is_large or (grows and op != "Mul")
        if op == "Mod" and 0 < _largest_constant(self.inputs[1]) < 2**31:
            is_large = False
        depth = 1 + max((each.depth for each in sources), default=0)
        to_other_integer = "int" in results[0].dtype and results[0].dtype != data[0].dtype and op.startswith("Cast")
        if op in _CUTTING or direction == "RIGHT" or to_other_integer or depth > _MOST_PENDING:
            return self._exact_integers(results, is_large)
        if op.startswith(_ORDERING):
            return self._exact_integers(results, is_large) if is_large else results
        return [
            dataclasses.replace(each, halves=Halves(self._when_needed(each, position), is_large, depth))
            for position, each in enumerate(results)
        ]

    def _exact_integers(self, results: Sequence[Value], is_large: bool) -> list[Value]:
        """What the host could derive, at its own full width, it still can."""
        return [
            dataclasses.replace(
                _marked(exact, is_large),
                derive=own.derive,
                derived_from=own.derived_from,
                derivation_depth=own.derivation_depth,
            )
            for exact, own in zip(self._in_halves(), results, strict=True)
        ]

    def _when_needed(self, result: Value, position: int) -> Callable[[], tuple[Value, Value]]:
        return functools.partial(self._halves_now, result.name, position, self.g.place, self.g.output_names)

    def _halves_now(self, name: str, position: int, place: str, outputs: Sequence[str]) -> tuple[Value, Value]:
        g = self.g
        if name not in g.scope.halves:
            outer, (g.place, g.output_names) = (g.place, g.output_names), (place, outputs)
            try:
                g.scope.halves[name] = halves_of(g, self._in_halves()[position])
            finally:
                g.place, g.output_names = outer
        return g.scope.halves[name]


def _has_type(value: Any, *dtypes: str) -> bool:
    return isinstance(value, Value) and value.dtype in dtypes


def _largest_constant(value: Value) -> float:
    return 0 if value.constant is None else float(abs(value.constant.astype("float64")).max(initial=0))


def _marked(value: Value, is_large: bool) -> Value:
    return dataclasses.replace(value, halves=value.halves and Halves(value.halves.get, is_large))
