"""The `run` command."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .browser import browser_flag_option, browser_options
from .loading import announce, open_device
from .options import at_option, device_option, function_option, input_option
from .pictures import picture_options

if TYPE_CHECKING:
    from rich.table import Table

    from webgpu_compile.compiler.ir.recipes import Array
    from webgpu_compile.compiler.tools.checking.comparison import Comparison
    from webgpu_compile.compiler.tools.checking.verdict import Verdict
    from webgpu_compile.compiler.tools.tensors.pictures import PictureOptions
    from webgpu_compile.runtime.bundle import Function

    from .browser import BrowserOptions
    from .session import Session

EXAMPLES = """\b
Examples:
  webgpu-compile run --check
  webgpu-compile run --input inputs.npz --output outputs.npz
  webgpu-compile run --input x=photo.jpg --output out.png --device chromium
"""
SHOWN_VALUES = 4
TOLERANCE = click.FloatRange(min=0, max=1e30)

log = logging.getLogger(__name__)


@click.command("run", epilog=EXAMPLES)
@function_option
@input_option
@at_option
@click.option(
    "--output", type=click.Path(path_type=Path), metavar="FILE", help="Write .npz, or one output as a picture."
)
@device_option
@click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", help="Repeat the model's random draws.  [default: fresh]"
)
@click.option("--check", is_flag=True, help="Compare with onnxruntime, and name the first node that departs.")
@click.option("--reference", metavar="MODEL", help="The ONNX file to check against.  [default: the imported one]")
@click.option("--rtol", type=TOLERANCE, metavar="R", help="Allow this share of an output's largest value.")
@click.option("--atol", type=TOLERANCE, metavar="A", help="Allow this much more.")
@click.option(
    "--save-case", type=click.Path(path_type=Path), metavar="DIR", help="Write the node that departs as a model."
)
@picture_options
@browser_flag_option
@browser_options
@click.pass_obj
def command(
    session: Session,
    function: str | None,
    input_files: tuple[str, ...],
    at: dict[str, int],
    output: Path | None,
    device: str | None,
    seed: int | None,
    check: bool,
    reference: str | None,
    rtol: float | None,
    atol: float | None,
    save_case: Path | None,
    picture: PictureOptions,
    browser: BrowserOptions,
) -> None:
    """Run the bundle on the GPU."""
    from webgpu_compile.compiler.stages.build import read_current_bundle
    from webgpu_compile.compiler.tools.tensors.pictures import is_picture
    from webgpu_compile.runtime.model import with_seed

    from .inputs import gather_inputs, run_on

    if not check and any(value is not None for value in (reference, rtol, atol, save_case)):
        raise click.UsageError("--reference, --rtol, --atol and --save-case need --check.")
    if output and output.suffix.lower() != ".npz" and not is_picture(output):
        raise click.UsageError("--output takes a file that ends in .npz, .png, .jpg or .webp.")
    workspace = session.workspace
    signature = read_current_bundle(workspace).function(function)
    function, inputs = signature.name, gather_inputs(workspace.output, signature, input_files, at, picture)
    inputs = dict(with_seed(signature, inputs, seed))

    verdict = None
    with open_device(device, browser) as loader:
        with loader(workspace.output) as model:
            adapter, stand_ins = model.adapter, model.has_stand_in_weights
            announce(adapter)

            def timed(given: Mapping[str, Array]) -> tuple[dict[str, Array], float]:
                start = time.perf_counter()
                return model.run(given, function=function), (time.perf_counter() - start) * 1e3

            inputs, (outputs, elapsed_ms) = run_on(timed, signature, inputs, made_up=not input_files)
        seed = next((int(inputs[each.name]) for each in signature.inputs if each.is_seed), None)
        if seed is not None:
            log.info("the draws are those of --seed %d", seed)
        if output:
            _write(output, signature, outputs, picture)
        if check:
            from webgpu_compile.compiler.tools.checking.verdict import Check

            verdict = Check(workspace, signature, loader, reference, rtol, atol, save_case).judge(inputs, outputs)

    fields = {
        "function": function,
        "adapter": adapter.name,
        "software": adapter.is_software,
        "stand_ins": stand_ins,
        "seed": seed,
        "first_run_ms": elapsed_ms,
        "outputs": {name: {"dtype": value.dtype.name, "shape": value.shape} for name, value in outputs.items()},
    }
    if verdict is None:
        session.report(fields, _table(outputs, None), summary=output is not None)
    else:
        _report_check(session, fields, outputs, verdict)


def _write(path: Path, function: Function, outputs: Mapping[str, Array], options: PictureOptions) -> None:
    from webgpu_compile.compiler.sources.tensor_files import write_npz
    from webgpu_compile.compiler.tools.tensors.pictures import is_picture, write_picture
    from webgpu_compile.runtime.errors import InputError

    if not is_picture(path):
        write_npz(path, outputs)
    elif len(outputs) == 1:
        declared = [size if isinstance(size, int) else None for size in function.outputs[0].shape]
        write_picture(path, next(iter(outputs.values())), options, declared)
    else:
        remedy = "write an .npz file, or import with --keep-output"
        raise InputError(
            f"a picture holds one output, and the model has {len(outputs)}", where=str(path), remedy=remedy
        )


def _report_check(
    session: Session, fields: Mapping[str, object], outputs: Mapping[str, Array], verdict: Verdict
) -> None:
    from webgpu_compile.runtime.errors import Error

    from .display import summary

    departure = verdict.departure
    first = departure and {"node": departure.node.name, "op": departure.node.op_type, "value": departure.value}
    check = {
        "passed": verdict.passed,
        "tolerance": str(verdict.tolerance),
        "outputs": verdict.outputs,
        "rounding": {name: _cost(each) for name, each in verdict.rounding.items()} if verdict.rounding else None,
        "stand_ins": fields["stand_ins"],
        "departure": first,
    }
    lines = [
        summary("rounding", f"it moves {name!r} by up to {each.error:.2g}, to a mean cosine of {each.cosine:.6f}")
        for name, each in (verdict.rounding or {}).items()
        if each.cosine is not None
    ]
    drifts = {name: _drift(each) for name, each in verdict.outputs.items() if each.drift is not None}
    if verdict.passed:
        for name, drift in drifts.items():
            log.warning("on %r, %s; the bundle is within that noise, and smaller errors cannot be seen", name, drift)
        noise = " and onnxruntime's own noise" * any(each.noise_counted for each in verdict.outputs.values())
        weights = ", on stand-in weights" * bool(fields["stand_ins"])
        lines.append(summary("check", f"passed, within {verdict.tolerance}{noise}{weights}"))
    session.report({**fields, "check": check}, _table(outputs, verdict), *lines, summary=verdict.passed)
    if verdict.passed:
        return
    faulty = [(name, each) for name, each in verdict.outputs.items() if each.fault]
    name, found = min(faulty, key=lambda item: (item[1].undecided, not item[1].is_blamable))
    cause = f"it does not match onnxruntime within {verdict.tolerance}: {found.fault}"
    if found.undecided:
        cause = f"it cannot be judged by onnxruntime: {found.fault}"
    if not found.is_blamable:
        cause += f"\n  {drifts[name]}" if name in drifts else ""
        remedy = "try other inputs, or check an earlier value with import --keep-output"
    elif departure is None:
        remedy = "no node departs when compiled again; check that the bundle comes from this model and these weights"
    elif verdict.case:
        remedy = f"that node and its inputs are in {verdict.case}, for a bug report"
    else:
        remedy = "add --save-case DIR to write that node as a small model for a bug report"
    raise Error(f"{cause}\n  {departure}" if departure else cause, where=f"output {name!r}", remedy=remedy)


def _cost(found: Comparison) -> dict[str, float | None]:
    return {"error": found.error, "largest": found.largest, "cosine": found.cosine}


def _drift(found: Comparison) -> str:
    amount = "" if found.drift is None or math.isnan(found.drift) else f" by up to {found.drift:.2g}"
    return f"onnxruntime disagrees with itself{amount} after a one-ulp change of the inputs and weights"


def _table(outputs: Mapping[str, Array], verdict: Verdict | None) -> Table:
    from webgpu_compile.compiler.tools.wording import tensor_type

    from .display import table

    rows = []
    for name, value in outputs.items():
        first = [f"{each:.5g}" if isinstance(each, float) else str(each) for each in value.flat[:SHOWN_VALUES].tolist()]
        row = [name, tensor_type(value.dtype, value.shape), ", ".join(first + ["..."] * (value.size > SHOWN_VALUES))]
        if verdict:
            found = verdict.outputs[name]
            row.append(f"{found.error:.2g} of {found.largest:.3g}")
        rows.append(row)
    return table("", ["output", "type", "values", *(["largest error"] if verdict else [])], rows)
