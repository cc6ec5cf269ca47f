"""Measures the kernels of float16 models in Chromium, with subgroup matrices, and fits the matrices' estimate to that.

    python -m benchmarks.costs.half_sweep measure sweep.jsonl WORK_FOLDER... [--seconds 120]
    python -m benchmarks.costs.half_sweep fit sweep.jsonl

A product of 4096 x 4096 x 4096 is always measured, and its best TFLOP/s printed for each family. Processes write
shaders side by side and take turns on the GPU. Every setting is checked as the tuner checks it.
"""

import collections
import dataclasses
import json
import multiprocessing
import random
import time
from pathlib import Path

import click
import numpy as np

from benchmarks.costs.sweeps import BROWSER, read_rows, row_of
from tests.kernels.products import Matmul
from webgpu_compile.compiler.devices import open_device
from webgpu_compile.compiler.gpu_classes import DISCRETE, NVIDIA_UNIT
from webgpu_compile.compiler.kernels import registry
from webgpu_compile.compiler.kernels.family import Workload
from webgpu_compile.compiler.kernels.matmul.product import Problem
from webgpu_compile.compiler.kernels.matrices import cost
from webgpu_compile.compiler.kernels.matrices.blocking import Blocking
from webgpu_compile.compiler.kernels.matrices.product import problem_on
from webgpu_compile.compiler.selection.tasks import Task, find_tasks
from webgpu_compile.compiler.stages.imported import load_program
from webgpu_compile.compiler.stages.workspace import Workspace
from webgpu_compile.compiler.target import DEFAULT
from webgpu_compile.compiler.tuning.stopwatch import Stopwatch
from webgpu_compile.compiler.tuning.trials import Trials

TARGET = dataclasses.replace(DEFAULT, gpu=DISCRETE)
TASKS_A_MODEL, PROCESSES, BATCH = 9, 5, 10
SIDE = 4096
PASS_MICROSECONDS = 7.0  # what the tuner's cold pass takes beyond a dispatch's share of a whole run


def square_product():
    kernel = Matmul(1, SIDE, SIDE, SIDE, weights="float16").kernel()
    buffers = kernel.buffers | dict.fromkeys(("a", "residual", "out"), "float16")
    kernel = dataclasses.replace(kernel, buffers=buffers, half_products=True)
    return Task(Workload(kernel, TARGET), dict.fromkeys(buffers, SIDE**2 // 2))


def costliest_tasks(folder):
    program = load_program(Workspace.at(folder / "unused", folder, folder / "unused.jsonl"))
    tasks = [each for each in find_tasks(program, TARGET).values() if each.work.kernel.half_products]
    tasks.sort(key=lambda task: -task.launches * (task.operations + 1e9))
    return list({task.label: task for task in reversed(tasks[: 2 * TASKS_A_MODEL])}.values())[-TASKS_A_MODEL:]


def settings(task):
    """Each family's favourites, and then those of the matrices in turn with others of theirs."""
    by_family = collections.defaultdict(list)
    for each in registry.candidates(task.work):
        if not each.family.is_plain:
            by_family[each.family].append(each)
    for family, own in by_family.items():
        yield from own[: 3 if family.name.endswith("f16") else 1]
    chooser = random.Random(task.label)
    for family, own in by_family.items():
        if "matrices" in family.name:
            others = own[1:]
            if family.name == "matrices":
                wider = cost.shortlist(problem_on(task.work, NVIDIA_UNIT), NVIDIA_UNIT, DISCRETE, 200)
                others = [registry.Candidate(family, own[0].knobs | each._asdict()) for each in wider]
            for favourite in own[1:]:
                yield from (favourite, chooser.choice(others))


def worker(number, folders, path, deadline, turn):
    tasks = [square_product(), *(task for folder in folders for task in costliest_tasks(folder))][number::PROCESSES]
    queues = {task: list({repr(each.knobs): each for each in settings(task)}.values()) for task in tasks}
    with open_device("chromium", BROWSER) as browser, browser.trials({}) as device:
        trials = Trials(device, Stopwatch(device))
        while any(queues.values()):
            for task, queue in queues.items():
                if time.time() > deadline:
                    return
                size = 3 * BATCH if task.operations == 2 * SIDE**3 else BATCH
                offered = [each for each in queue[:size] if device.adapter.features.issuperset(each.features)]
                batch = [
                    trials.prepare(task, each)
                    for each in offered
                    if registry.refusal(task.work, each.family, each.knobs) is None
                ]
                del queue[:size]
                with turn, path.open("a") as file:
                    file.writelines(json.dumps(row_of(trials, trial)) + "\n" for trial in batch)


@click.group(help=__doc__)
def main():
    pass


@main.command()
@click.argument("path", type=Path)
@click.argument("folders", type=Path, nargs=-1)
@click.option("--seconds", default=120.0)
def measure(path, folders, seconds):
    context = multiprocessing.get_context("spawn")
    shared = folders, path, time.time() + seconds, context.Lock()
    workers = [context.Process(target=worker, args=(number, *shared)) for number in range(PROCESSES)]
    for each in workers:
        each.start()
    for each in workers:
        each.join()
    rates = collections.defaultdict(float)
    for row in read_rows(path):
        if row["status"] != "screened":
            click.echo(f"{row['task']}, {row['family']} {row['knobs']}: {row['detail'][:300]}")
        elif row["operations"] == 2 * SIDE**3:
            rates[row["family"]] = max(rates[row["family"]], row["operations"] / row["microseconds"] / 1e6)
    click.echo(", ".join(f"{family} {rate:.0f} TFLOP/s" for family, rate in rates.items()))


@main.command()
@click.argument("path", type=Path)
def fit(path):
    from benchmarks.costs.fitting import fitted_constants, regret

    found = collections.defaultdict(list)
    for row in read_rows(path):
        if row["family"] == "matrices" and row["status"] == "screened":
            found[Problem(*row["problem"])].append(
                [*(row["knobs"][k] for k in Blocking._fields), row["microseconds"] - PASS_MICROSECONDS]
            )
    measured = {
        problem: (Blocking(*np.transpose(rows)[:-1]), np.transpose(rows)[-1]) for problem, rows in found.items()
    }

    def estimate(problem, table, constants):
        return cost.microseconds(problem, table, NVIDIA_UNIT, DISCRETE, constants)

    fitted = fitted_constants(measured, estimate, cost.FITTED)
    for name, value in fitted._asdict().items():
        click.echo(f"    {name}: float = {float(f'{value:.3g}')}")
    for label, constants in (("present", cost.FITTED), ("fitted", fitted)):
        click.echo(f"{label}: first choice {regret(measured, estimate, constants, fewest=10):.3f}")


if __name__ == "__main__":
    main()
