"""The model that a bundle came from, and what onnxruntime computes for it on the CPU."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from webgpu_compile.runtime.bundle import read_description
from webgpu_compile.runtime.errors import BundleError, ModelError
from webgpu_compile.runtime.weights import read_manifest

from ..hub import locate_model
from ..imported import SKELETON, current_functions, find_function, load_sources, read_file
from ..ir.recipes import Array
from ..onnx_edit import with_outputs
from ..params.sources import open_model, rebuild_model
from ..workspace import SCRATCH, StrPath, Workspace
from .exact_products import with_exact_products

_NAME_IT = "name the ONNX file with --reference"


@dataclass(frozen=True)
class Reference:
    """A whole model in a temporary folder, where variants of it can lie beside its weights."""

    path: Path
    model: onnx.ModelProto  # without its external data

    def values(self) -> set[str]:
        graph = self.model.graph
        names = {name for node in graph.node for name in node.output}
        return names | {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}

    def cut(self, outputs: Sequence[str]) -> Path:
        return self._save(with_outputs(self.model, outputs))

    def _save(self, variant: onnx.ModelProto) -> Path:
        path = self.path.with_name("cut.onnx")
        path.write_bytes(variant.SerializeToString())
        return path

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> dict[str, Array]:
        """Any values of the main graph. Those that are not tensors are left out."""
        if missing := [name for name in outputs if name not in self.values()]:
            raise ModelError(f"the reference model computes no {missing[0]!r}", remedy="name the bundle's own model")
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # the nodes as written
        options.log_severity_level = 4
        feed = self.feed(inputs)
        try:
            path = self._save(with_exact_products(with_outputs(self.model, outputs)))
            session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
            values = session.run(list(outputs), feed)
        except Exception as error:  # its errors share no base class
            raise ModelError(f"onnxruntime cannot run the reference: {str(error).strip()}") from error
        return {name: value for name, value in zip(outputs, values, strict=True) if isinstance(value, np.ndarray)}

    def feed(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """`inputs` in the model's types. An input that the bundle lacks is a cache on the GPU, which starts empty."""
        weights = {tensor.name for tensor in self.model.graph.initializer}
        declared = {
            v.name: v.type.tensor_type for v in self.model.graph.input if v.name in inputs or v.name not in weights
        }
        sizes = {
            dim.dim_param: size
            for name in declared.keys() & inputs.keys()
            for dim, size in zip(declared[name].shape.dim, inputs[name].shape, strict=False)
            if dim.dim_param
        }
        feed = {}
        for name, tensor in declared.items():
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            shape = [dim.dim_value or sizes.get(dim.dim_param, 0) for dim in tensor.shape.dim]
            feed[name] = np.asarray(inputs[name], dtype) if name in inputs else np.zeros(shape, dtype)
        return feed


def has_imported_model(workspace: Workspace, function: str) -> bool:
    imported = find_function(workspace, function)
    return imported is not None and SKELETON in imported.files


@contextmanager
def open_reference(workspace: Workspace, function: str, model: StrPath | None = None) -> Iterator[Reference]:
    """`model`, or else the function's own as it was imported. Its weights are stand-ins if the bundle's are."""
    scratch = None
    if os.access(workspace.work, os.W_OK):  # the system's temporary folder may be too small for the weights
        scratch = workspace.work / SCRATCH
        scratch.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        if model is not None:
            opened = open_model(locate_model(model), folder / "spill")
            skeleton, sources = opened.skeleton, opened.sources
        elif has_imported_model(workspace, function):
            imported = current_functions(workspace)[function]
            skeleton = onnx.ModelProto.FromString(read_file(workspace, imported, SKELETON))
            sources = load_sources(workspace)
        else:
            raise BundleError(f"it holds no ONNX model for {function!r}", where=str(workspace.work), remedy=_NAME_IT)
        manifest = read_manifest(workspace.output, read_description(workspace.output))
        path = rebuild_model(skeleton, sources, folder, stand_ins=manifest.metadata.stand_in)
        yield Reference(path, onnx.load(path, load_external_data=False))
