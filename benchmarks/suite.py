"""Time the suite beside ONNX Runtime on WebGPU, and print the tables of docs/performance.md.

\b
  python benchmarks/suite.py FOLDER [CASE]... --device chromium --onnxruntime-web NPM_FOLDER
  python benchmarks/suite.py FOLDER [CASE]...

A case is a name from cases.py, or an ONNX file. Importing needs torch and TVM; measuring needs neither, nor the
models' files. So for a separate GPU host, run `--only import` here, copy FOLDER/cases there, and run `--only measure`.
"""

from __future__ import annotations

import dataclasses
import multiprocessing
import os
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import click
import msgspec

if not __package__:  # run as a file, which puts only its own folder on the path
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks import report, steps
from benchmarks.cases import CASES, FAMILIES, HALVES, MATRICES_FLAG, SUITE, Case
from webgpu_compile.cli.options import memory_budget_option
from webgpu_compile.compiler.devices.browser.options import BrowserOptions
from webgpu_compile.runtime.browsers import BROWSERS

STEP_TIMEOUT_SECONDS = 600


def import_case(case: Case, folder: Path) -> None:
    model = case.model
    if model.isidentifier():
        exporter = Path(__file__).with_name("export_models.py")
        model = str(folder / "models" / f"{model}.onnx")
        if not Path(model).exists():
            subprocess.run([sys.executable, exporter, folder / "models", case.model], check=True)
    workspace = case.workspace(folder, tuned=False)
    tool = [sys.executable, "-m", "webgpu_compile.cli", "-o", str(workspace.output), "--work-dir", str(workspace.work)]
    subprocess.run([*tool, "import", model, "--precision", case.precision, "--compute", case.precision], check=True)


class Run:
    """Runs steps, and saves each one's figures as they come. A step that fails costs only its own case."""

    def __init__(self, folder: Path, place: steps.Place, timeout: float) -> None:
        self.folder = folder
        self.results: dict[str, dict[str, Any]] = {}
        self._place = place
        self._timeout = timeout
        self._lock = threading.Lock()
        self._start = time.monotonic()
        self._processes = multiprocessing.get_context("forkserver" if os.name == "posix" else "spawn")
        self._processes.set_forkserver_preload([name for name in sys.modules if name.startswith("webgpu_compile.")])

    def step(self, case: Case, name: str, function: Callable[..., steps.Figures], *arguments: object) -> None:
        start = time.monotonic()
        receiver, sender = self._processes.Pipe(duplex=False)
        process = self._processes.Process(target=_answer, args=(sender, function, case, self.folder, *arguments))
        process.start()
        sender.close()
        try:
            figures = receiver.recv() if receiver.poll(self._timeout) else {"failure": "it timed out"}
        except EOFError:
            figures = {"failure": "its process crashed"}
        process.kill()
        process.join()
        with self._lock:
            self.results.setdefault(case.name, {})[name] = figures
            (self.folder / "results.json").write_bytes(msgspec.json.encode(self.results))
            outcome = figures.get("failure") or figures.get("fault") or figures.get("median_ms") or "done"
            now = time.monotonic()
            click.echo(f"{now - self._start:4.0f} s  {case.name} {name} ({now - start:.0f} s): {outcome}", err=True)

    def measure(
        self, cases: Sequence[Case], tune_seconds: float, seconds: float, peer: bool, memory_budget: float | None = None
    ) -> None:
        with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 2)) as pool:
            # The GPU's own clock times the trials, so they may share the processor; the runs below may not.
            preparations = [pool.submit(self.step, case, "prepare", steps.prepare) for case in reversed(cases)]
            for case in cases if tune_seconds else ():
                self.step(case, "tune", steps.tune, self._place, tune_seconds)
            for preparation in preparations:
                preparation.result()
            cases = [case for case in cases if "failure" not in self.results[case.name]["prepare"]]
            list(pool.map(lambda case: self.step(case, "build", steps.build_tuned), cases if tune_seconds else ()))
        for case in cases:
            least_cosine = self.results[case.name]["prepare"]["least_cosine"]
            self.step(case, "untuned", steps.time_ours, self._place, False, least_cosine, seconds, memory_budget)
            if self.results[case.name].get("build", {}).get("tuned"):
                self.step(case, "tuned", steps.time_ours, self._place, True, least_cosine, seconds, memory_budget)
            if case.precision == "f16" and self._place[0] == "chromium":
                flagged = "chromium", dataclasses.replace(self._place[1], flags=(*self._place[1].flags, MATRICES_FLAG))
                self.step(case, "matrices", steps.time_ours, flagged, False, least_cosine, seconds, memory_budget)
            if peer and case.times_peer:
                self.step(case, "peer", steps.time_onnxruntime, self._place, least_cosine, seconds)


def _answer(sender: Connection, function: Callable[..., steps.Figures], *arguments: object) -> None:
    # With the driver's cache on disk, a first result would profit from what earlier steps compiled.
    os.environ |= {"__GL_SHADER_DISK_CACHE": "0", "MESA_SHADER_CACHE_DISABLE": "true"}
    try:
        sender.send(function(*arguments))
    except Exception:
        sender.send({"failure": traceback.format_exc(limit=-3)})


def find_case(name: str) -> Case:
    if name.endswith(".onnx"):
        path = Path(name)
        return Case(path.parent.name if path.stem == "model" else path.stem, name)
    if name not in CASES:
        raise click.BadParameter(f"{name!r} is neither an ONNX file nor one of {', '.join(CASES)}")
    return CASES[name]


def run_parameters(command: Callable[..., None]) -> Callable[..., None]:
    """Those of any script that makes a `Run`."""
    parameters = (
        click.argument("folder", type=click.Path(file_okay=False, path_type=Path)),
        click.option("--browser-flag", "flags", multiple=True, help="One more flag for a headless browser."),
        click.option("--onnxruntime-web", "web_peer", default=".", type=Path, help="Where npm installed it."),
        click.option("--peer/--no-peer", default=True, help="Time ONNX Runtime too, after ours."),
        click.option("--timeout", default=STEP_TIMEOUT_SECONDS, show_default=True, help="Seconds for any one step."),
    )
    for parameter in reversed(parameters):
        command = parameter(command)
    return command


@click.command(help=__doc__)
@run_parameters
@click.argument("names", nargs=-1, metavar="[CASE]...")
@click.option("--only", type=click.Choice(["import", "measure", "report"]), help="Take one of the three phases.")
@click.option("--device", help="`chromium`, `firefox` or `browser`, or a local adapter.")
@click.option("--tune-seconds", default=0.0, help="Also time each case after tuning it for so long.")
@click.option("--seconds", default=0.5, show_default=True, help="How long to time each runtime on each case.")
@memory_budget_option
def main(
    folder: Path,
    names: Sequence[str],
    only: str | None,
    device: str | None,
    flags: tuple[str, ...],
    web_peer: Path,
    tune_seconds: float,
    seconds: float,
    peer: bool,
    timeout: int,
    memory_budget: float | None,
) -> None:
    cases = [find_case(name) for name in names or (SUITE + FAMILIES + HALVES if device in BROWSERS else CASES)]
    place = device, BrowserOptions(flags=flags, web_peer=web_peer if peer else None)
    if only in (None, "import"):
        for case in cases:
            import_case(case, folder)
    if only in (None, "measure"):
        Run(folder, place, timeout).measure(cases, tune_seconds, seconds, peer, memory_budget)
    if only != "import":
        results = msgspec.json.decode((folder / "results.json").read_bytes())
        click.echo(report.tables(results))
        if report.failures(results):
            sys.exit(1)


if __name__ == "__main__":
    main()
