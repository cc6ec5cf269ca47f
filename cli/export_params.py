"""The `export-params` command."""

from typing import get_args

import click

from webgpu_compile.compiler.options import Encoding
from webgpu_compile.compiler.stages.export_params import DEFAULT_SHARD_MB, export_params
from webgpu_compile.compiler.tools.wording import byte_size, count

from .display import summary
from .options import stand_in_option
from .session import Session

EXAMPLES = """\b
Examples:
  webgpu-compile import model.onnx build export-params
  webgpu-compile export-params --encoding f32-to-bf16 --shard-mb 8
"""


@click.command("export-params", epilog=EXAMPLES)
@click.option("--encoding", type=click.Choice(get_args(Encoding)), default="raw", help="raw is lossless.")
@click.option(
    "--shard-mb", type=click.IntRange(1, 1024), default=DEFAULT_SHARD_MB, metavar="N", help="The largest shard, in MiB."
)
@stand_in_option
@click.pass_obj
def command(session: Session, encoding: Encoding, shard_mb: int, stand_ins: bool) -> None:
    """Write the weights: ndarray-cache.json, tensor-cache.json and their shards."""
    with session.progress("Exporting weights") as advance:
        exported, skipped = export_params(
            session.workspace, encoding=encoding, shard_mb=shard_mb, stand_ins=stand_ins, progress=advance
        )
    tensors = count(exported.tensors, "stand-in tensor" if stand_ins else "tensor")
    content = f"{tensors}, {byte_size(exported.bytes)} in {count(exported.shards, 'shard')}"
    fields = ("tensors", "shards", "bytes", "encoding", "stand_ins")
    session.report(
        {"skipped": skipped, **{name: getattr(exported, name) for name in fields}},
        summary("export-params", f"up to date: {content}" if skipped else content),
        summary=True,
    )
