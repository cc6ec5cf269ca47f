"""What the sweeps in Chromium share: the browser's flags, and a row of results for each trial."""

import dataclasses
import json

from benchmarks.cases import MATRICES_FLAG
from webgpu_compile.compiler.devices.browser.options import BrowserOptions
from webgpu_compile.compiler.gpu_classes import NVIDIA_UNIT
from webgpu_compile.compiler.kernels.matmul.product import problem_of
from webgpu_compile.compiler.kernels.matrices.product import problem_on

BROWSER = BrowserOptions(flags=(MATRICES_FLAG,))


def row_of(trials, trial):
    task, family, knobs = trial.task, trial.candidate.family, trial.candidate.knobs
    estimate = family.cost(task.work, knobs)
    problem = None
    if task.work.kernel.kind != "attention":
        problem = problem_on(task.work, NVIDIA_UNIT) if family.name == "matrices" else problem_of(task.work)
    result = trials.screen(trial, estimate)
    trials.discard(trial)
    return {
        "task": task.label, "launches": task.launches, "operations": task.operations,
        "problem": problem,
        "family": family.name, "knobs": knobs, "estimate": estimate, **dataclasses.asdict(result),
    }  # fmt: skip


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
