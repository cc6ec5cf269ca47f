"""Runs one kernel's plan on its own."""

import functools
import struct
from collections.abc import Mapping

import numpy as np

from webgpu_compile.compiler.devices.local.trials import LocalTrials
from webgpu_compile.compiler.devices.trial_device import Job, Pass, TrialDevice
from webgpu_compile.compiler.ir.recipes import Array
from webgpu_compile.compiler.kernels.family import STATUS, Plan
from webgpu_compile.compiler.tuning.plans import POISON, bind_plan


def run_plan(
    plan: Plan, arrays: Mapping[str, Array], sizes: Mapping[str, float] | None = None, device: TrialDevice | None = None
) -> dict[str, Array]:
    """Run `plan` with `arrays` as the first content of the kernel's buffers, its outputs included.

    Returns those that it may write, in their shapes and types, and STATUS: 0, or 1 plus the number of a fault.
    """
    bound = bind_plan(plan, sizes or {})
    arrays = {**arrays, STATUS: np.zeros(1, np.uint32)}
    content = {name: array.tobytes() for name, array in arrays.items()}
    content |= {name: struct.pack("<I", POISON) * words for name, words in bound.temporaries.items()}
    writable = {binding.buffer for each in plan.dispatches for binding in each.bindings if binding.writable}
    read = tuple(name for name in arrays if name in writable or name == STATUS)
    job = Job(create={**content, **bound.uniforms}, passes=(Pass(bound.setup + bound.calls),), read=read)
    data = (device or _default_device()).execute(job).data
    return {
        name: np.frombuffer(data[name], arrays[name].dtype, arrays[name].size).reshape(arrays[name].shape)
        for name in read
    }


@functools.cache
def _default_device() -> TrialDevice:
    return LocalTrials()
