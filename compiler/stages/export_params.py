"""The `export-params` stage. It is skipped if its inputs and the files that it wrote are unchanged."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..options import Encoding
from .fingerprints import FileStates, are_unchanged, compiler_digest, digest, file_states
from .imported import current_functions, load_program, load_sources, program_digest
from .workspace import Workspace, read_record, write_record

DEFAULT_SHARD_MB = 16  # Cloudflare Pages takes files of up to 25 MiB, and jsDelivr 20 MB


@dataclass(frozen=True)
class Exported:
    key: str = ""
    files: FileStates | None = None
    encoding: Encoding = "raw"
    stand_ins: bool = False
    tensors: int = 0
    shards: int = 0
    bytes: int = 0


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
    skipped = exported.key == key and are_unchanged(workspace.output, exported.files or {})
    if not skipped:
        from ..bundle import weights as export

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
        files = file_states(workspace.output, [*export.MANIFESTS, *shards])
        exported = Exported(
            key, files, encoding, stand_ins=stand_ins, tensors=report.tensors, shards=report.shards, bytes=report.bytes
        )
        write_record(workspace.work / "export-params.json", exported)
    # Stand-ins must not pass for the real weights that a Makefile asks for.
    workspace.touch("export-params", [workspace.output / name for name in exported.files or {}], always=stand_ins)
    return exported, skipped


def exported_weights(workspace: Workspace) -> Exported:
    """How the weights were last exported, or the defaults."""
    return read_record(workspace.work / "export-params.json", Exported) or Exported()
