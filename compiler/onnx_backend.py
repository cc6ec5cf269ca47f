"""ONNX's backend interface on the real pipeline: `prepare(model).run([arrays])` compiles a bundle and runs it."""

from __future__ import annotations

import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from webgpu_compile.runtime import Model, load
from webgpu_compile.runtime.adapters import choose_adapter
from webgpu_compile.runtime.errors import InputError

from .api import compile_model
from .gpu_classes import class_of

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

# Operands, by their names in ONNX's schemas, that decide a rank or a layout and so must be known to the compiler.
_FIXED_OPERANDS = frozenset({"axes", "axis", "block_shape"})
_FIXED_OPERATORS = frozenset({"MelWeightMatrix"})
_DEVICES = ("CPU", "WEBGPU")  # ONNX's test runner calls the default device CPU


def _operands_to_fix(model: onnx.ModelProto) -> set[str]:
    opset = max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0)
    return {
        name
        for node in model.graph.node
        if not node.domain and onnx.defs.has(node.op_type, opset)
        for name, formal in zip(node.input, onnx.defs.get_schema(node.op_type, opset).inputs, strict=False)
        if formal.name in _FIXED_OPERANDS or node.op_type in _FIXED_OPERATORS
    }


class PreparedModel(BackendRep):
    """A model that takes such an operand as an input is compiled when it is run, and again when that input changes."""

    def __init__(self, model: onnx.ModelProto, keywords: Mapping[str, Any]) -> None:
        self._model, self._keywords = model, dict(keywords)
        self._constants = dict(self._keywords.pop("consts", None) or {})
        weights = {tensor.name for tensor in model.graph.initializer} | self._constants.keys()
        self._inputs = [value.name for value in model.graph.input if value.name not in weights]
        self._fixed = sorted(_operands_to_fix(model).intersection(self._inputs))
        self._loaded: tuple[list[Any], Model] | None = None
        self._resources = ExitStack()
        weakref.finalize(self, self._resources.close)
        if not self._fixed:
            self._load({})

    def _load(self, constants: Mapping[str, NDArray[Any]]) -> Model:
        key = [(array.dtype, array.shape, array.tobytes()) for array in constants.values()]
        if self._loaded is None or self._loaded[0] != key:
            self.close()
            folder = Path(self._resources.enter_context(tempfile.TemporaryDirectory()))
            loaded = load(self._compile(folder, constants))
            self._resources.callback(loaded.close)
            self._loaded = key, loaded
        return self._loaded[1]

    def _compile(self, folder: Path, constants: Mapping[str, NDArray[Any]]) -> Path:
        local = class_of(choose_adapter(None).key).name
        keywords = {"db": folder / "tuning.jsonl", "gpu_classes": local, **self._keywords}
        return compile_model(self._model, folder / "dist", consts={**self._constants, **constants}, **keywords)

    def run(
        self, inputs: Sequence[ArrayLike] | Mapping[str, ArrayLike] | NDArray[Any], seed: int | None = None, **_: Any
    ) -> tuple[Any, ...]:
        """The outputs, by position or by name, for inputs in the model's order or by name."""
        if not isinstance(inputs, Mapping):
            arrays = [inputs] if isinstance(inputs, np.ndarray) else inputs
            if len(arrays) != len(self._inputs):
                raise InputError(f"the model takes {len(self._inputs)} inputs, but is given {len(arrays)}")
            inputs = dict(zip(self._inputs, arrays, strict=True))
        if missing := [name for name in self._fixed if name not in inputs]:
            raise InputError("it is missing", where=f"input {missing[0]!r}")
        loaded = self._load({name: np.asarray(inputs[name]) for name in self._fixed})
        given = {name: np.asarray(array) for name, array in inputs.items() if name not in self._fixed}
        results = loaded.run(given, seed=seed)
        names = [value.name for value in self._model.graph.output]
        outputs: tuple[Any, ...] = namedtupledict("Outputs", names)(*(results[name] for name in names))
        return outputs

    def close(self) -> None:
        """Free the GPU's buffers and the compiled files now, rather than with this object."""
        self._loaded = None
        self._resources.close()


class WebGpuBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.upper() in _DEVICES

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **keywords: Any) -> PreparedModel:
        """Compile `model` for the local WebGPU adapter. The keywords are those of `compile_model`."""
        if not cls.supports_device(device):
            raise InputError(f"{device!r} is not one of {', '.join(_DEVICES)}", where="device")
        return PreparedModel(model, keywords)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **keywords: Any
    ) -> tuple[Any, ...]:
        """Run one node on arrays for the inputs that it names, in `opset_version` or else the newest."""
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opsets = {node.domain: 1, "": keywords.pop("opset_version", onnx.defs.onnx_opset_version())}
        model = helper.make_model(
            helper.make_graph([node], "node", declared, results),
            opset_imports=[helper.make_opsetid(*each) for each in opsets.items()],
        )
        return cls.prepare(model, device, **keywords).run(arrays)


is_compatible = WebGpuBackend.is_compatible
prepare = WebGpuBackend.prepare
run_model = WebGpuBackend.run_model
run_node = WebGpuBackend.run_node
supports_device = WebGpuBackend.supports_device
