"""How much work the GPU gets at a time, so that no watchdog resets it and a page's frames get their turn.

A slice is the work of SLICE_MS on this device. It starts from the device's class, and follows what runs show.
pacing.wat has the rules, and docs/devices.md explains them.
"""

from __future__ import annotations

from collections.abc import Mapping

from ..gpu_classes import CLASSES, DISCRETE, Gpu
from .arithmetic import constant, word

SLICE_MS = 25
SUBMISSION_OPERATIONS = 50 * 10**9  # at most, on any device
# Of a range of workgroups. Below the first, a uniform would cost a fast GPU something and gain a slow one nothing.
# The second takes under a second on the slowest GPUs of the discrete class.
LEAST_RANGE_OPERATIONS = 2 * 10**9
MOST_RANGE_OPERATIONS = 400 * 10**9
_CAUTION = 8  # a class has devices so much slower than the one that it is modelled on
_WORKGROUPS_A_PROCESSOR = 4  # a smaller range would leave the GPU idle, and be no shorter


def first_slice(gpu: Gpu) -> int:
    """The discrete class starts at full speed, since a wait costs a fast GPU more than the work between two waits."""
    operations = 2 * 1000 * SLICE_MS / gpu.working_us(1)
    return int(operations if gpu is DISCRETE else operations / _CAUTION)


def declarations(is_of_class: Mapping[Gpu, str]) -> list[str]:
    """What pacing.wat needs. The instructions say if the device is of a class; one that is of none gets the last."""
    first, workgroups = constant(first_slice(CLASSES[-1])), word(_WORKGROUPS_A_PROCESSOR * CLASSES[-1].processors)
    for gpu, holds in is_of_class.items():
        first = f"(select {constant(first_slice(gpu))} {first} {holds})"
        workgroups = f"(select {word(_WORKGROUPS_A_PROCESSOR * gpu.processors)} {workgroups} {holds})"
    operations = {
        "MOST_SUBMISSION": SUBMISSION_OPERATIONS,
        "LEAST_RANGE": LEAST_RANGE_OPERATIONS,
        "MOST_RANGE": MOST_RANGE_OPERATIONS,
        "MOST_SLICE": first_slice(DISCRETE),
    }
    return [
        *(f"(global ${name} i64 {constant(value)})" for name, value in operations.items()),
        f"(global $SLICE_MS f64 (f64.const {SLICE_MS}))",
        f"(func $first_slice (result i64) {first})",
        f"(func $least_workgroups (result i32) {workgroups})",
    ]
