"""The `tune` command."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import click

from .browser import BROWSERS, browser_flag_option, browser_options
from .loading import announce
from .options import at_option, device_option

if TYPE_CHECKING:
    from rich.console import RenderableType

    from webgpu_compile.compiler.devices.trial_device import TrialDevice
    from webgpu_compile.compiler.stages.tune import Report
    from webgpu_compile.compiler.target import Target
    from webgpu_compile.compiler.tuning.search import Progress

    from .browser import BrowserOptions
    from .session import Session

EXAMPLES = """\b
Examples:
  webgpu-compile tune --time 300 --at sequence_length=256
  webgpu-compile tune --device browser
  webgpu-compile --db part2.jsonl tune --shard 2/4
"""
SHOWN_TASKS = 20
PLAIN_PROGRESS_SECONDS = 10

log = logging.getLogger(__name__)


def _parse_shard(_context: click.Context, _parameter: click.Parameter, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter(f"{text!r} is not of the form I/N, with I from 1 to N")
    return int(match[1]), int(match[2])


@click.command("tune", epilog=EXAMPLES)
@click.option(
    "--time", "seconds", type=click.FloatRange(min=0), default=60, show_default=True, metavar="SECONDS",
    help="Start no trial after this long.",
)  # fmt: skip
@click.option("--max-trials", type=click.IntRange(min=0), metavar="N", help="Stop after so many new trials.")
@click.option(
    "--max-trials-per-task", type=click.IntRange(min=0), metavar="N",
    help="The most for one kernel, counting those in the database.",
)  # fmt: skip
@at_option
@click.option("--shard", default="1/1", callback=_parse_shard, metavar="I/N", help="Take the I-th of N shares.")
@device_option
@browser_flag_option
@browser_options
@click.pass_obj
def command(
    session: Session,
    seconds: float,
    max_trials: int | None,
    max_trials_per_task: int | None,
    at: dict[str, int],
    shard: tuple[int, int],
    device: str | None,
    browser: BrowserOptions,
) -> None:
    """Measure kernels on a GPU, and keep the results for `build`."""
    from dataclasses import asdict

    from webgpu_compile.compiler.stages.imported import load_program
    from webgpu_compile.compiler.stages.tune import tune, tuning_sizes
    from webgpu_compile.compiler.tuning.search import Budget

    workspace = session.workspace
    program, target = load_program(workspace), workspace.target
    tuning_sizes(program, at)  # refuse a wrong --at before waiting for a browser
    budget = Budget(seconds, max_trials, max_trials_per_task)
    with _open_trial_device(device, browser, target) as (gpu, show_on_page), _display(session, seconds) as show:
        announce(gpu.adapter)

        def progress(state: Progress) -> None:
            show(state)
            show_on_page(state.seconds, min(seconds, 1e9))

        report = tune(program, target, workspace.database, gpu, budget, at=at, shard=shard, progress=progress)
        fields = {"adapter": gpu.adapter.name, "software": gpu.adapter.is_software, "database": workspace.database}
    workspace.touch("tune")
    session.report({**fields, **asdict(report)}, *_closing_table(report), summary=True)


@contextmanager
def _open_trial_device(
    device: str | None, browser: BrowserOptions, target: Target
) -> Iterator[tuple[TrialDevice, Callable[[float, float], None]]]:
    if device in BROWSERS:
        from webgpu_compile.compiler.devices.browser.trials import BrowserTrialDevice

        from .browser import open_browser

        with open_browser(device, browser) as page:
            yield BrowserTrialDevice(page), page.progress
    else:
        from webgpu_compile.compiler.devices.local_trials import LocalDevice

        with closing(LocalDevice(device, target.limits)) as local:
            yield local, lambda done, total: None


@contextmanager
def _display(session: Session, seconds: float) -> Iterator[Callable[[Progress], None]]:
    """A live line on a terminal, and one now and then in a log."""
    from rich import progress as bars

    def status(state: Progress) -> str:
        return f"{state.trials:,} trials, {state.gain:.2f} times as fast so far, at {state.task}"

    if session.console.is_terminal and not session.quiet:
        columns = (
            "Tuning",
            bars.BarColumn(),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.description}", markup=False),
        )
        with bars.Progress(*columns, console=session.console, transient=True) as bar:
            task = bar.add_task("", total=seconds)
            yield lambda state: bar.update(task, completed=state.seconds, description=status(state))
        return
    last_line = 0.0

    def log_now_and_then(state: Progress) -> None:
        nonlocal last_line
        if state.seconds - last_line > PLAIN_PROGRESS_SECONDS:
            last_line = state.seconds
            log.info("tuning: %s", status(state))

    yield log_now_and_then


def _closing_table(report: Report) -> list[RenderableType]:
    from webgpu_compile.compiler.tools.wording import count

    from .display import summary, table

    if not report.tasks:
        return [summary("tune", "no kernel here has more than one candidate")]
    rows = [
        (
            gain.label,
            gain.launches,
            f"{gain.tried} of {gain.candidates}",
            "" if gain.untuned_microseconds is None else f"{gain.untuned_microseconds:,.1f}",
            f"{gain.microseconds:,.1f}",
            f"{gain.untuned_microseconds / gain.microseconds:.2f}"
            if gain.untuned_microseconds and gain.microseconds
            else "",
            gain.family,
        )
        for gain in report.gains[:SHOWN_TASKS]
    ]
    columns = ["kernel", ">launches", ">tried", ">untuned us", ">tuned us", ">gain", "family"]
    before = sum(gain.launches * (gain.untuned_microseconds or gain.microseconds) for gain in report.gains) / 1e3
    after = sum(gain.launches * gain.microseconds for gain in report.gains) / 1e3
    rejected = f" ({report.wrong} wrong, {report.failed} failed)" if report.wrong or report.failed else ""
    message = (
        f"{count(report.trials, 'new trial')}{rejected}; {len(report.gains)} of {count(report.tasks, 'kernel')} "
        f"measured, which take {after:,.3f} ms a run, down from {before:,.3f} ms"
    )
    return [*([table("", columns, rows)] if rows else []), summary("tune", message)]
