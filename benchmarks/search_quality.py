"""Compare a minute of tuning with a search of every candidate, on a case that suite.py has imported.

\b
  python benchmarks/search_quality.py FOLDER [CASE]
"""

from __future__ import annotations

from pathlib import Path

import click
import steps
from cases import CASES
from suite import Run

from webgpu_compile.compiler.devices.browser.options import BrowserOptions


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("name", default="resnet50", metavar="[CASE]", type=click.Choice(list(CASES)))
@click.option("--tune-seconds", default=60.0, show_default=True, help="For the short search.")
@click.option("--most-seconds", default=3600.0, show_default=True, help="For the rest of the candidates.")
def main(folder: Path, name: str, tune_seconds: float, most_seconds: float) -> None:
    if (folder / "tuning.jsonl").exists():
        raise click.UsageError(f"The search must start from nothing, and {folder / 'tuning.jsonl'} exists.")
    place = None, BrowserOptions()
    case, run = CASES[name], Run(folder, place, timeout=most_seconds + 600)
    run.step(case, "prepare", steps.prepare)
    for search, seconds in (("short", tune_seconds), ("exhaustive", most_seconds)):  # the second resumes the first
        run.step(case, f"{search} tune", steps.tune, place, seconds)
        run.step(case, f"{search} build", steps.build_tuned)
        run.step(case, search, steps.time_ours, place, True, None, 1.0)
        gains, timing = run.results[name][f"{search} tune"]["gains"], run.results[name][search]
        tried, candidates = (sum(gain[key] for gain in gains) for key in ("tried", "candidates"))
        kernels_ms = sum(gain["launches"] * gain["microseconds"] for gain in gains) / 1e3
        click.echo(
            f"{search}: {tried} of {candidates} candidates; "
            f"the winners take {kernels_ms:.4f} ms, and a run {timing['median_ms']:.4f} ms"
        )


if __name__ == "__main__":
    main()
