"""The `webgpu-compile` command: the options that all commands share, and the run of a chain."""

from __future__ import annotations

import atexit
import gc
from contextlib import ExitStack
from pathlib import Path

import click

from .chain import Chain

COMMANDS = {
    "import": "Read a model into the work folder.",
    "tune": "Measure kernels on a GPU and record the fastest.",
    "build": "Write the host program, the shaders and the runtime.",
    "export-params": "Write the weights.",
    "run": "Run the bundle, and check it against onnxruntime.",
    "generate": "Stream a language model's answer to a prompt.",
    "bench": "Time the bundle.",
    "inspect": "Describe an ONNX file or the bundle.",
    "serve": "Try the bundle in a local page.",
    "devices": "List the GPUs, with their limits and features.",
}
# These hold no lock: `serve` goes on while the bundle is built again, and `devices` reads neither folder.
UNLOCKED = ("serve", "devices")
STAGES = ("import", "tune", "build", "export-params")
OBJECTS_BETWEEN_COLLECTIONS = 100_000  # most of a compiler's objects last, so Python's 700 only costs time

EXAMPLES = """\b
Examples:
  webgpu-compile import model.onnx build export-params run --check
  webgpu-compile -o site/model import hf://owner/repo/model.onnx tune build export-params
  webgpu-compile inspect --model model.onnx
  webgpu-compile import --help

\b
Shell completion (also zsh_source and fish_source):
  eval "$(_WEBGPU_COMPILE_COMPLETE=bash_source webgpu-compile)"
"""
PATH = click.Path(path_type=Path, readable=False)


@click.command(
    "webgpu-compile",
    cls=Chain,
    summaries=COMMANDS,
    subcommand_metavar="COMMAND [ARGS]... [COMMAND [ARGS]...]...",
    epilog=EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
)
@click.option("-o", "output", type=PATH, default="dist", metavar="DIR", help="The bundle: the folder to deploy.")
@click.option("--work-dir", type=PATH, metavar="DIR", help="Intermediate files.  [default: -o plus .work]")
@click.option("--db", type=PATH, default="tuning.jsonl", metavar="FILE", help="The tuning database.")
@click.option(
    "--target",
    default="default",
    metavar="T",
    help="Limits for kernels: default, desktop, or a file from `devices --json`.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a command.")
@click.option("-q", "--quiet", is_flag=True, help="Print no progress or summaries.")
@click.option("-v", "--verbose", is_flag=True, help="Print details, and the traceback of an error.")
@click.version_option(package_name="webgpu-compile", prog_name="webgpu-compile")
@click.pass_context
def main(
    ctx: click.Context,
    output: Path,
    work_dir: Path | None,
    db: Path,
    target: str,
    as_json: bool,
    quiet: bool,
    verbose: bool,
) -> None:
    """Compile ONNX models to static folders that run on WebGPU. Commands chain, and run in the order given."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # or Python walks all of the libraries' objects several times as it ends
    from webgpu_compile.compiler.stages.workspace import Workspace

    from .session import Session

    session = Session(Workspace.at(output, work_dir, db, target), as_json=as_json, quiet=quiet, verbose=verbose)
    writing = any(context.info_name in STAGES for context in ctx.meta["commands"])
    # One lock spans the chain, so that `run` meets the bundle that its own `build` wrote.
    with session.logging(), ExitStack() as lock:
        locked = False
        for context in ctx.meta["commands"]:
            with session.running(context.info_name), context:
                if context.info_name in UNLOCKED:
                    lock.close()
                elif not locked:
                    lock.enter_context(session.workspace.locked(writing=writing))
                locked = context.info_name not in UNLOCKED
                context.obj = session
                context.command.invoke(context)
