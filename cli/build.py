"""The `build` command."""

import click

from webgpu_compile.compiler.gpu_classes import CLASSES
from webgpu_compile.compiler.tools.wording import count

from .display import summary
from .session import Session

EXAMPLES = """\b
Examples:
  webgpu-compile import model.onnx build export-params
  webgpu-compile --target desktop --db h100.jsonl build
"""


@click.command("build", epilog=EXAMPLES)
@click.option(
    "--derived-weights/--no-derived-weights", default=True,
    help="Let 3x3 convolutions keep transformed weights on the GPU, where a load's memory budget has room.",
)  # fmt: skip
@click.option(
    "--gpu-class", "gpu_classes", multiple=True, type=click.Choice([each.name for each in CLASSES]),
    help="Write kernels only for this class of GPU; may be repeated. Other GPUs then run these.",
)  # fmt: skip
@click.pass_obj
def command(session: Session, derived_weights: bool, gpu_classes: tuple[str, ...]) -> None:
    """Write model.wasm, model.json, shaders/ and runtime/, with the database's kernels where it has any."""
    from webgpu_compile.compiler.stages.build import BuildOptions, build

    workspace = session.workspace
    with session.progress("Building"):
        built, skipped = build(workspace, BuildOptions(derived_weights, gpu_classes))
    state = "is up to date" if skipped else f"has {count(built.shaders, 'shader')}, of which a GPU fetches only its own"
    session.report(
        {"skipped": skipped, "kernels": built.kernels, "tuned": built.tuned, "shaders": built.shaders},
        summary("build", f"{workspace.output} {state}; {built.tuned} of {count(built.kernels, 'kernel')} tuned"),
        summary=True,
    )
