"""The stages that write the bundle. Each is skipped if its inputs and the files that it wrote are unchanged."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from webgpu_compile.runtime.bundle import DESCRIPTION_FILE, Description, read_description
from webgpu_compile.runtime.errors import BundleError

from .fingerprints import FileState, compiler_digest, digest, file_digest, file_state
from .imported import current_functions, function_keys, load_program, load_sources, program_digest, read_function
from .workspace import Workspace, read_record, write_record

__all__ = ["build", "export_params", "exported_weights", "load_program", "read_current_bundle"]

Encoding = Literal["raw", "f32-to-bf16"]
FileStates = dict[str, FileState]
DEFAULT_SHARD_MB = 16  # Cloudflare Pages takes files of up to 25 MiB, and jsDelivr 20 MB

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Built:
    key: str
    program_digest: str
    database_digest: str
    description_digest: str
    files: FileStates
    kernels: int
    tuned: int
    shaders: int
    derived_weights: bool


@dataclass(frozen=True)
class Exported:
    key: str = ""
    files: FileStates | None = None
    encoding: Encoding = "raw"
    stand_ins: bool = False
    tensors: int = 0
    shards: int = 0
    bytes: int = 0


def build(workspace: Workspace, *, derived_weights: bool = True) -> tuple[Built, bool]:
    """Write the host program, the shaders and the runtime. Also returns whether they were up to date."""
    program, database = program_digest(current_functions(workspace)), _database_digest(workspace)
    target = replace(workspace.target, derived_weights=derived_weights)
    key = digest(compiler_digest(), program, database, repr((target.limits, derived_weights)))
    record = workspace.work / "build.json"
    built = read_record(record, Built)
    skipped = built is not None and built.key == key and _are_unchanged(workspace.output, built.files)
    if built is None or not skipped:
        from .host.build import build_bundle
        from .params.sizes import weights_digest
        from .tuning.selection import select_variants

        whole = load_program(workspace)
        variants = select_variants(whole, target, workspace.database)
        weights = weights_digest(whole.parameters)
        description = build_bundle(whole, variants, workspace.output, target=target, weights_digest=weights)
        tuned = sum(any(variant.tuned for variant in kernel.variants) for kernel in description.kernels)
        files = _states(workspace.output, description.paths)
        kernels, shaders = len(description.kernels), len(description.shaders)
        written = file_digest(workspace.output / DESCRIPTION_FILE)
        built = Built(key, program, database, written, files, kernels, tuned, shaders, derived_weights)
        write_record(record, built)
    read = [path for path in (workspace.database, *workspace.target_files) if path.is_file()]
    workspace.touch("build", [*read, *(workspace.output / name for name in built.files)])
    return built, skipped


def export_params(
    workspace: Workspace,
    *,
    encoding: Encoding = "raw",
    shard_mb: int = DEFAULT_SHARD_MB,
    stand_ins: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> tuple[Exported, bool]:
    """Write the weight manifests and the shards. Also returns whether they were up to date."""
    key = digest(compiler_digest(), program_digest(current_functions(workspace)), repr((encoding, shard_mb, stand_ins)))
    exported = exported_weights(workspace)
    skipped = exported.key == key and _are_unchanged(workspace.output, exported.files or {})
    if not skipped:
        from .params import export

        report = export.export_params(
            load_program(workspace).parameters,
            load_sources(workspace),
            workspace.output,
            encoding=encoding,
            shard_mb=shard_mb,
            stand_ins=stand_ins,
            progress=progress,
        )
        shards = [f"params_shard_{index}.bin" for index in range(report.shards)]
        files = _states(workspace.output, ["ndarray-cache.json", "tensor-cache.json", *shards])
        exported = Exported(key, files, encoding, stand_ins, report.tensors, report.shards, report.bytes)
        write_record(workspace.work / "export-params.json", exported)
    # Stand-ins must not pass for the real weights that a Makefile asks for.
    workspace.touch("export-params", [workspace.output / name for name in exported.files or {}], always=stand_ins)
    return exported, skipped


def allows_derived_weights(workspace: Workspace) -> bool:
    """As the bundle was last built."""
    built = read_record(workspace.work / "build.json", Built)
    return built is None or built.derived_weights


def exported_weights(workspace: Workspace) -> Exported:
    """How the weights were last exported, or the defaults."""
    return read_record(workspace.work / "export-params.json", Exported) or Exported()


def read_current_bundle(workspace: Workspace) -> Description:
    """Refuse a bundle that is older than the program beside it. One with no work folder is taken as it is."""
    keys = function_keys(workspace)
    if not keys:
        return read_description(workspace.output)
    functions = {name: function for name in sorted(keys) if (function := read_function(workspace, keys[name]))}
    built = read_record(workspace.work / "build.json", Built)
    if built is None or built.program_digest != program_digest(functions):
        cause = "the model that was last imported has not been built"
        raise BundleError(cause, where=str(workspace.output), remedy="run `build export-params` first")
    description = read_description(workspace.output)
    if file_digest(workspace.output / DESCRIPTION_FILE) != built.description_digest:
        cause = f"this is not the bundle that was last built from {workspace.work}"
        raise BundleError(cause, where=str(workspace.output), remedy="run `build export-params` again")
    for file in (file for function in functions.values() for file in function.watched):
        if changed := file.changed_copy(workspace.work):
            cause = "this file has changed since the bundle was built from it"
            raise BundleError(cause, where=str(changed), remedy="run `import`, `build` and `export-params` again")
    if workspace.database.exists() and built.database_digest != _database_digest(workspace):
        log.warning("the bundle was not built with %s as it is now; run `build` to use it", workspace.database)
    return description


def _database_digest(workspace: Workspace) -> str:
    return file_digest(workspace.database) if workspace.database.is_file() else ""


def _states(folder: Path, names: Iterable[str]) -> FileStates:
    return {name: file_state(folder / name) for name in names if (folder / name).is_file()}


def _are_unchanged(folder: Path, files: FileStates) -> bool:
    return _states(folder, files) == files
