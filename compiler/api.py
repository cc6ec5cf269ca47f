"""`compile_model`: the chain `import build export-params` as one call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from webgpu_compile.runtime.errors import InputError

from .files import StrPath
from .options import Encoding, ImportOptions, Precision, Quantization
from .stages.build import BuildOptions, build
from .stages.compile_function import Model
from .stages.export_params import DEFAULT_SHARD_MB, export_params
from .stages.import_repository import import_any
from .stages.workspace import Workspace


def compile_model(
    model: Model,
    output: StrPath = "dist",
    *,
    variant: str | None = None,
    function: str = "main",
    add: bool = False,
    dims: Mapping[str, int | tuple[int, int]] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    consts: Mapping[str, ArrayLike] | None = None,
    keep_outputs: Sequence[str] = (),
    params: StrPath | None = None,
    precision: Precision = "f32",
    quantize: Quantization | None = None,
    compute: Precision | None = None,
    keep_f32: Sequence[str] = (),
    state: bool = False,
    sample: str | None = None,
    float64_as_float32: bool = False,
    dump_ir: StrPath | None = None,
    derived_weights: bool = True,
    gpu_classes: Sequence[str] = (),
    encoding: Encoding = "raw",
    shard_mb: int = DEFAULT_SHARD_MB,
    work_dir: StrPath | None = None,
    db: StrPath = "tuning.jsonl",
    target: StrPath = "default",
) -> Path:
    """Compile a file, a repository, an `onnx.ModelProto`, a Relax `IRModule` or an `ExportedProgram` of PyTorch.

    The keywords mirror the command line's flags, and a repeated flag is a plural. Returns the folder `output`.
    """
    _check_choice("precision", precision, get_args(Precision))
    _check_choice("quantize", quantize, (*get_args(Quantization), None))
    _check_choice("compute", compute, (*get_args(Precision), None))
    _check_choice("encoding", encoding, get_args(Encoding))
    if _size("shard_mb", shard_mb) < 1:
        raise InputError("a shard holds at least 1 MiB", where="shard_mb")
    options = ImportOptions(
        dims={name: _size_or_range(name, size) for name, size in (dims or {}).items()},
        shapes={name: tuple(_size(name, size) for size in shape) for name, shape in (shapes or {}).items()},
        consts={name: np.asarray(value) for name, value in (consts or {}).items()},
        keep_outputs=_names(keep_outputs),
        params=Path(params) if params else None,
        precision=precision,
        quantize=quantize,
        compute=compute,
        keep_f32=_names(keep_f32),
        state=state,
        sample=sample,
        float64_as_float32=float64_as_float32,
        dump_ir=Path(dump_ir) if dump_ir else None,
    )
    workspace = Workspace.at(output, work_dir, db, target)
    with workspace.locked():
        import_any(workspace, model, options, variant=variant, function=function, add=add)
        build(workspace, BuildOptions(derived_weights, _names(gpu_classes)))
        export_params(workspace, encoding=encoding, shard_mb=shard_mb)
    return workspace.output


def _names(given: Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _check_choice(keyword: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise InputError(f"{value!r} is not one of {', '.join(map(repr, choices))}", where=keyword)


def _size(name: str, size: object) -> int:
    if not isinstance(size, int | np.integer) or size < 0:
        raise InputError(f"{size!r} is not a size", where=repr(name), remedy="give a whole number from 0 up")
    return int(size)


def _size_or_range(name: str, size: int | tuple[int, int]) -> int | tuple[int, int]:
    if not isinstance(size, tuple | list):
        return _size(name, size)
    if len(size) != 2 or _size(name, size[0]) > _size(name, size[1]):
        raise InputError(f"{size!r} is not a range", where=repr(name), remedy="give (lowest, highest)")
    return int(size[0]), int(size[1])
