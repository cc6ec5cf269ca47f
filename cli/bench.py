"""The `bench` command."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .browser import browser_options
from .loading import BROWSERS, announce, open_device
from .options import at_option, device_option, function_option, input_option

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table

    from webgpu_compile.compiler.bench.measure import Contest, Measurement
    from webgpu_compile.compiler.bench.profile import KernelTime

    from .browser import BrowserOptions
    from .session import Session

EXAMPLES = """\b
Examples:
  webgpu-compile bench --at sequence_length=128
  webgpu-compile bench --against onnxruntime
  webgpu-compile bench --profile --trace trace.json
"""
SHOWN_KERNELS = 25


@click.command("bench", epilog=EXAMPLES)
@function_option
@input_option
@at_option
@device_option
@click.option(
    "--time", "seconds", type=click.FloatRange(0, 3600), default=2, metavar="SECONDS", show_default=True,
    help="How long to time each runtime, in 3 runs or more.",
)  # fmt: skip
@click.option("--against", type=click.Choice(["onnxruntime"]), help="Also time its WebGPU provider.")
@click.option("--reference", metavar="MODEL", help="The ONNX file for --against.  [default: the imported one]")
@click.option("--profile", is_flag=True, help="Time each kernel, and write a trace that Perfetto opens.")
@click.option(
    "--trace", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE",
    help="Where --profile writes it.  [default: trace.json in the work folder]",
)  # fmt: skip
@browser_options
@click.pass_obj
def command(
    session: Session,
    function: str | None,
    input_files: tuple[str, ...],
    at: dict[str, int],
    device: str | None,
    seconds: float,
    against: str | None,
    reference: str | None,
    profile: bool,
    trace: Path | None,
    browser: BrowserOptions,
) -> None:
    """Time the bundle, from host arrays to host arrays."""
    from dataclasses import asdict

    from webgpu_compile.compiler.bench import measure
    from webgpu_compile.compiler.bench.profile import write_trace
    from webgpu_compile.compiler.stages import read_current_bundle

    from .display import summary
    from .inputs import gather_inputs, run_on

    if (reference and not against) or (trace and not profile):
        raise click.UsageError("--reference needs --against, and --trace needs --profile.")
    if device in BROWSERS and (against or profile):
        raise click.UsageError("--against and --profile need a local adapter, not a browser.")
    workspace = session.workspace
    description = read_current_bundle(workspace)
    signature = description.function(function)
    inputs = gather_inputs(workspace.output, signature, input_files, at)

    fields: dict[str, object] = {"function": signature.name}
    shown: list[RenderableType] = []
    with open_device(device, browser) as loader:
        start = time.perf_counter()
        with loader(workspace.output) as model:
            load_ms = (time.perf_counter() - start) * 1e3
            announce(model.adapter)
            inputs, ours = run_on(
                lambda given: measure.measure(model, signature, given, load_ms, seconds),
                signature,
                inputs,
                made_up=not input_files,
            )
            fields |= {"adapter": model.adapter.name, "software": model.adapter.is_software}
            fields |= asdict(ours.timing) | {"first_result_ms": ours.first_result_ms}
            if device not in BROWSERS:
                fields["memory"] = model.memory()
            if profile:
                kernels, dispatches = measure.profile(workspace, model, signature, inputs, seconds)
                trace = trace or workspace.work / "trace.json"
                write_trace(trace, description, dispatches)
                fields |= {"kernels": kernels, "trace": trace}
                shown += [_kernel_table(kernels), summary("profile", f"open {trace} at https://ui.perfetto.dev")]

    contest = measure.contest(workspace, signature, inputs, ours, seconds, reference) if against else None
    shown.append(_timing_table(ours, contest))
    if contest:
        peer = {"median_ms": contest.peer.best.median_ms, **asdict(contest.peer), "difference": contest.difference}
        fields |= {"onnxruntime": peer, "speedup": contest.speedup}
        shown.append(summary("bench", f"{contest.speedup:.2f} times the speed of onnxruntime {contest.peer.version}"))
    session.report(fields, *shown)


def _timing_table(ours: Measurement, contest: Contest | None) -> Table:
    from .display import table

    timings = [("webgpu-compile", ours.timing, f"{ours.first_result_ms:,.0f}")]
    if contest:
        timings.append(("onnxruntime", contest.peer.plain, f"{contest.peer.first_result_ms:,.0f}"))
    if contest and contest.peer.captured:
        timings.append(("onnxruntime, graph capture", contest.peer.captured, ""))
    rows = [
        (name, f"{each.median_ms:,.3f}", f"{each.p10_ms:,.3f} to {each.p90_ms:,.3f}", each.runs, first)
        for name, each, first in timings
    ]
    result = table("", ["runtime", ">median ms", ">10% to 90%", ">runs", ">first result ms"], rows)
    if contest and not contest.peer.captured:
        from .display import text

        result.caption = text(f"no graph capture: {contest.peer.capture_refusal}")
    return result


def _kernel_table(kernels: Sequence[KernelTime]) -> Table:
    from .display import table

    def rate(value: float | None) -> str:
        return "" if value is None else f"{value:,.1f}" if value < 100 else f"{value:,.0f}"

    rows: list[Sequence[object]] = [
        (
            each.label,
            each.family + ", tuned" * each.tuned,
            ", ".join(each.sources[:2]) + ", ..." * (len(each.sources) > 2),
            each.launches,
            f"{each.ms:.3f}",
            f"{each.share:.1%}",
            rate(each.gflop_per_s),
            rate(each.gb_per_s),
        )
        for each in kernels[:SHOWN_KERNELS]
    ]
    if rest := kernels[SHOWN_KERNELS:]:
        totals = sum(each.launches for each in rest), sum(each.ms for each in rest), sum(each.share for each in rest)
        rows.append((f"{len(rest)} more", "", "", totals[0], f"{totals[1]:.3f}", f"{totals[2]:.1%}", "", ""))
    return table("", ["kernel", "family", "nodes", ">launches", ">ms", ">share", ">GFLOP/s", ">GB/s"], rows)
