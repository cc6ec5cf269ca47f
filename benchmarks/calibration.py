"""Time each case in a browser untuned, calibrated, tuned there, and in onnxruntime-web.

\b
  python benchmarks/calibration.py FOLDER CASE... --device chromium --modest

Cases, FOLDER and `--only` are as in suite.py, so measuring needs neither TVM nor the models' files. The contenders
take turns in one tab for several rounds. Each time is the least of the rounds' medians, and the spread is how many
times larger the greatest was. `--tune-seconds 0` takes FOLDER/tuning.jsonl as it is.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np

if not __package__:  # run as a file, which puts only its own folder on the path
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks import steps
from benchmarks.cases import Case
from benchmarks.suite import Run, find_case, import_case, run_parameters
from webgpu_compile.compiler.devices.browser.model import PageClock, pack_inputs
from webgpu_compile.compiler.devices.browser.options import BrowserOptions
from webgpu_compile.compiler.devices.browser.session import open_session
from webgpu_compile.runtime.browsers import BROWSERS
from webgpu_compile.runtime.bundle import read_description

OURS = ("untuned", "calibrated", "tuned")


def time_ours(
    case: Case,
    folder: Path,
    place: tuple[str, BrowserOptions],
    least_cosine: float | None,
    modest: bool,
    calibrate_seconds: float,
    seconds: float,
    rounds: int,
) -> steps.Figures:
    untuned, tuned = (case.workspace(folder, tuned=each).output for each in (False, True))
    (function,) = read_description(untuned).functions
    inputs = pack_inputs(function, dict(np.load(untuned.parent / "inputs.npz")))
    figures: steps.Figures = {name: {"rounds": []} for name in OURS}
    with open_session(*place) as session:
        clock = PageClock(session)
        for name in OURS:
            bundle, anonymous = (tuned, False) if name == "tuned" else (untuned, modest)
            request = {"folder": session.serve_bundle(bundle), "name": function.name, "inputs": inputs}
            clock.call("startOurs", **request, profiled=False, anonymous=anonymous)
            if name == "calibrated":
                figures["calibration"] = clock.call("calibrate", seconds=calibrate_seconds)
            clock.call("setAside", name=name)
        for name in OURS * rounds:
            clock.call("takeUp", name=name)
            figures[name]["rounds"].append(dataclasses.asdict(clock.time(seconds)))
            figures[name] |= steps.check(case, folder, clock.outputs(), least_cosine)
    return figures | {"fault": next(filter(None, (figures[name]["fault"] for name in OURS)), None)}


def table(results: dict[str, steps.Figures], key: str) -> str:
    """`key` is a field of `Timing`."""
    lines = [f"| {key} | untuned | calibrated | tuned | peer | calibrated / tuned | spread |", "|---|" + "---:|" * 6]
    for case, found in results.items():
        if "calibration" not in found.get("ours", {}):
            continue
        rounds = [[each[key] for each in found["ours"][name]["rounds"] if each[key]] for name in OURS]
        if all(rounds):
            untuned, calibrated, tuned = map(min, rounds)
            peer, spread = found.get("peer", {}).get(key), max(max(each) / min(each) for each in rounds)
            cells = [untuned, calibrated, tuned, peer, calibrated / tuned, spread]
            lines.append(f"| {case} | " + " | ".join(f"{each:.3g}" if each else "" for each in cells) + " |")
    return "\n".join(lines) + "\n"


@click.command(help=__doc__)
@run_parameters
@click.argument("names", nargs=-1, required=True, metavar="CASE...")
@click.option("--only", type=click.Choice(["import", "measure"]), help="Take one of the two phases.")
@click.option("--device", type=click.Choice(BROWSERS), default="chromium", show_default=True)
@click.option("--modest", is_flag=True, help="Hide the adapter's vendor from the untuned and the calibrated bundle.")
@click.option("--calibrate-seconds", default=5.0, show_default=True)
@click.option("--tune-seconds", default=30.0, show_default=True, help="For each case.")
@click.option("--seconds", default=0.3, show_default=True, help="How long to time each contender in a round.")
@click.option("--rounds", default=3, show_default=True)
def main(
    folder: Path,
    names: Sequence[str],
    only: str | None,
    device: str,
    flags: tuple[str, ...],
    web_peer: Path,
    modest: bool,
    calibrate_seconds: float,
    tune_seconds: float,
    seconds: float,
    rounds: int,
    peer: bool,
    timeout: int,
) -> None:
    cases = [find_case(name) for name in names]
    for case in cases if only != "measure" else ():
        import_case(case, folder)
    if only == "import":
        return
    place = device, BrowserOptions(flags=flags, web_peer=web_peer if peer else None)
    run = Run(folder, place, timeout)
    for case in cases:
        run.step(case, "prepare", steps.prepare)
        if "failure" in (prepared := run.results[case.name]["prepare"]):
            continue
        if tune_seconds:
            run.step(case, "tune", steps.tune, place, tune_seconds)
        run.step(case, "build", steps.build_tuned)
        run.step(case, "ours", time_ours, place, prepared["least_cosine"], modest, calibrate_seconds, seconds, rounds)
        click.echo(f"{case.name}: {run.results[case.name]['ours'].get('calibration')}", err=True)
        if peer and case.times_peer:
            run.step(case, "peer", steps.time_onnxruntime, place, prepared["least_cosine"], seconds)
    for key in ("median_ms", "cpu_ms"):
        click.echo(table(run.results, key))
    if any(each.get("failure") or each.get("fault") for found in run.results.values() for each in found.values()):
        sys.exit(1)


if __name__ == "__main__":
    main()
