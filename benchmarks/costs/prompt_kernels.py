"""Time the products and attention of a prompt in Chromium, with subgroup matrices, and try other knobs.

\b
  python -m benchmarks.costs.prompt_kernels FOLDER [MODEL...] --seconds 60

Processes write shaders side by side and take turns on the GPU. Every setting is checked as the tuner checks it, and
timed alone with a cold cache, which adds a few microseconds. All times go to FOLDER/prompt-sweep.jsonl.
"""

from __future__ import annotations

import collections
import itertools
import json
import multiprocessing
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import click

from benchmarks.costs.sweeps import BROWSER, read_rows, row_of
from benchmarks.decoder_files import ARCHITECTURES
from benchmarks.decoding_kernels import describe, gpu_turn, label, layer_tasks
from webgpu_compile.compiler.devices import open_device
from webgpu_compile.compiler.gpu_classes import DISCRETE
from webgpu_compile.compiler.kernels import registry
from webgpu_compile.compiler.kernels.registry import Candidate
from webgpu_compile.compiler.selection.tasks import Task
from webgpu_compile.compiler.tuning.stopwatch import Stopwatch
from webgpu_compile.compiler.tuning.trials import Trial, Trials

_BATCH = 6


def to_try(task: Task) -> Iterator[Candidate]:
    """Each family's favourite, and then the others: first those that differ from earlier ones in more than one knob."""
    by_family = collections.defaultdict(list)
    for each in registry.candidates(task.work):
        if each.family.name not in ("plain", "direct", "direct_f16", "quantized_matvec", "attention_by_query"):
            by_family[each.family.name].append(each)
    queues = []
    for name, found in by_family.items():
        yield found[0]
        varied, alike = found[:1], list[Candidate]()
        for each in found[1:]:
            differences = (sum(each.knobs[knob] != other.knobs[knob] for knob in each.knobs) for other in varied)
            (varied if min(differences) > 1 else alike).append(each)
        rest = varied[1:] + alike
        if name == "quantized_paired":  # which gets two turns
            queues += [rest[::2], rest[1::2]]
        elif "matrices" in name or name == "attention_in_teams":
            queues.append(rest)
    yield from filter(None, itertools.chain(*itertools.zip_longest(*queues)))


def worker(folder: Path, name: str, rows: int, past: int, deadline: float) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that its browser is closed
    found = layer_tasks(folder / f"{name}-{rows}", name, DISCRETE, rows, {past: ("matmul", "attention")})
    tasks = {label(task): task for task in found if task.work.shape("out")[1] == rows}
    queues = {task: to_try(task) for task in tasks.values()}
    with open_device("chromium", BROWSER) as browser, browser.trials({}) as device:
        trials, ahead = Trials(device, Stopwatch(device)), list[Trial]()
        for task in itertools.cycle(queues):
            offered = (each for each in queues[task] if device.adapter.features.issuperset(each.features))
            # One task's shaders are compiled while the last one's are timed.
            batch, ahead = ahead, [trials.prepare(task, each) for each in itertools.islice(offered, _BATCH)]
            with gpu_turn(folder), (folder / "prompt-sweep.jsonl").open("a") as file:
                for trial in itertools.takewhile(lambda _: time.time() < deadline, batch):
                    names = {
                        "task": f"{rows} x {label(trial.task)}",
                        "model": name,
                        "setting": describe(trial.candidate),
                    }
                    print(json.dumps(row_of(trials, trial) | names), file=file, flush=True)
            if time.time() > deadline:
                return


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("models", nargs=-1, type=click.Choice(list(ARCHITECTURES)))
@click.option("--rows", multiple=True, default=(128, 512), help="Tokens at a time. The longest follow twice as many.")
@click.option("--seconds", default=60.0)
def main(folder: Path, models: tuple[str, ...], rows: tuple[int, ...], seconds: float) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "prompt-sweep.jsonl").write_text("")
    context = multiprocessing.get_context("spawn")
    deadline = time.time() + seconds
    workers = [
        context.Process(target=worker, args=(folder, name, count, 2 * count * (count == max(rows)), deadline))
        for name in models or ("smollm2-135m", "llama-3.2-1b")
        for count in rows
    ]
    for each in workers:
        each.start()
    for each in workers:
        each.join(max(deadline + 1 - time.time(), 0))
        each.terminate()
    times = collections.defaultdict(list)
    for row in read_rows(folder / "prompt-sweep.jsonl"):
        if row["status"] == "screened":
            times[row["model"], row["task"], row["family"]].append(row)
        else:
            print(f"{row['task']}, {row['setting']} {row['status']}: {row['detail'][:200]}")
    for (_, task, _), own in sorted(times.items()):
        first, best = own[0], min(own, key=lambda row: row["microseconds"])
        rate = best["operations"] / best["microseconds"] / 1e6
        print(
            f"{task:32}{first['microseconds']:7.1f} us {first['setting']:34} | best of {len(own):2}"
            f"{best['microseconds']:7.1f} us {rate:4.0f} TFLOP/s {best['setting']}"
        )


if __name__ == "__main__":
    main()
