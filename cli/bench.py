"""The `bench` command."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .browser import BROWSERS, browser_flag_option, browser_options, open_browser
from .loading import announce
from .options import at_option, device_option, function_option, input_option

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table

    from webgpu_compile.compiler.tools.bench.measure import Bench, Contest, Measurement, Split
    from webgpu_compile.compiler.tools.bench.profile import KernelTime

    from .browser import BrowserOptions
    from .session import Session

EXAMPLES = """\b
Examples:
  webgpu-compile bench --at sequence_length=128
  webgpu-compile bench --device chromium --against onnxruntime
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
@click.option("--against", type=click.Choice(["onnxruntime"]), help="Also time it on WebGPU.")
@click.option(
    "--onnxruntime-web", "web_peer", type=click.Path(exists=True, file_okay=False, path_type=Path), metavar="FOLDER",
    help="Where npm installed it, for --against in a browser.  [default: the current folder]",
)  # fmt: skip
@click.option("--reference", metavar="MODEL", help="The ONNX file for --against.  [default: the imported one]")
@click.option("--profile", is_flag=True, help="Time each kernel, and write a trace that Perfetto opens.")
@click.option(
    "--trace", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE",
    help="Where --profile writes it.  [default: trace.json in the work folder]",
)  # fmt: skip
@browser_flag_option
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
    web_peer: Path | None,
    reference: str | None,
    profile: bool,
    trace: Path | None,
    browser: BrowserOptions,
) -> None:
    """Time the bundle, from host arrays to host arrays."""
    from dataclasses import asdict

    from webgpu_compile.compiler.stages.build import read_current_bundle
    from webgpu_compile.compiler.tools.bench import measure
    from webgpu_compile.compiler.tools.bench.profile import write_trace

    from .display import summary
    from .inputs import gather_inputs, run_on

    if (reference and not against) or (trace and not profile):
        raise click.UsageError("--reference needs --against, and --trace needs --profile.")
    if web_peer and not (against and device in BROWSERS):
        raise click.UsageError("--onnxruntime-web needs --against, and a browser as the --device.")
    workspace = session.workspace
    description = read_current_bundle(workspace)
    signature = description.function(function)
    inputs = gather_inputs(workspace.output, signature, input_files, at)

    fields: dict[str, object] = {"function": signature.name}
    shown: list[RenderableType] = []
    with _open_bench(device, browser, (web_peer or Path()) if against else None) as bench:
        announce(bench.adapter)
        inputs, ours = run_on(
            lambda given: bench.measure(workspace.output, signature, given, seconds, profile),
            signature,
            inputs,
            made_up=not input_files,
        )
        fields |= {"adapter": bench.adapter.name, "software": bench.adapter.is_software}
        fields |= asdict(ours.timing) | {"first_result_ms": ours.first_result_ms, "memory": ours.memory}
        if profile:
            kernels, dispatches = measure.profile(bench, workspace, description, signature, inputs, seconds)
            trace = trace or workspace.work / "trace.json"
            write_trace(trace, description, dispatches)
            fields |= {"kernels": kernels, "trace": trace}
            shown += [_kernel_table(kernels), summary("profile", f"open {trace} at https://ui.perfetto.dev")]
            if split := bench.split(seconds):
                fields["split"] = split
                shown.append(_split_table(split))
        contest = measure.contest(bench, workspace, signature, inputs, ours, seconds, reference) if against else None
        where = " on a software adapter" * bench.adapter.is_software

    shown.append(_timing_table(ours, contest))
    if contest:
        peer = {"median_ms": contest.peer.best.median_ms, **asdict(contest.peer), "difference": contest.difference}
        fields |= {"onnxruntime": peer, "speedup": contest.speedup}
        verdict = f"{contest.speedup:.2f} times the speed of onnxruntime {contest.peer.version}{where}"
        shown.append(summary("bench", verdict))
    session.report(fields, *shown)


@contextmanager
def _open_bench(device: str | None, browser: BrowserOptions, web_peer: Path | None) -> Iterator[Bench]:
    if device in BROWSERS:
        from webgpu_compile.compiler.tools.bench.page import PageBench, WebPeer

        peer = WebPeer.find(web_peer) if web_peer else None
        with open_browser(device, browser) as page:
            yield PageBench(page, peer)
    else:
        from webgpu_compile.compiler.tools.bench.local import LocalBench

        with closing(LocalBench(device)) as bench:
            yield bench


def _split_table(split: Split) -> Table:
    from .display import table, text

    parts = (split.upload_ms, split.encoding_ms, split.gpu_ms, split.waiting_ms, split.read_back_ms)
    columns = [">upload ms", ">encoding ms", ">GPU ms", ">waiting ms", ">read back ms"]
    result = table("", columns, [[f"{ms:,.3f}" for ms in parts]])
    result.caption = text(
        f"a bare round trip: {split.round_trip_ms:,.2f} ms, or {split.unhurried_round_trip_ms:,.2f} left to the browser"
    )
    return result


def _timing_table(ours: Measurement, contest: Contest | None) -> Table:
    from .display import table

    timings = [("webgpu-compile", ours.timing, f"{ours.first_result_ms:,.0f}")]
    if contest:
        timings.append(("onnxruntime", contest.peer.plain, f"{contest.peer.first_result_ms:,.0f}"))
    if contest and contest.peer.captured:
        timings.append(("onnxruntime, graph capture", contest.peer.captured, ""))
    if contest and contest.peer.hurried:
        timings.append(("onnxruntime, if it waited as we do", contest.peer.hurried, ""))
    rows = [
        (
            name,
            f"{each.median_ms:,.3f}",
            f"{each.p10_ms:,.3f} to {each.p90_ms:,.3f}",
            each.runs,
            "" if each.cpu_ms is None else f"{each.cpu_ms:,.2f}",
            first,
        )
        for name, each, first in timings
    ]
    result = table("", ["runtime", ">median ms", ">10% to 90%", ">runs", ">CPU ms", ">first result ms"], rows)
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
