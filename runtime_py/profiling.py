"""Times each dispatch with timestamp queries."""

from typing import NamedTuple

import numpy as np

from . import native
from .device import QUERY, Device
from .recording import Recording

_DISPATCHES_A_QUERY_SET = 2048  # WebGPU allows 4,096 queries


class DispatchTime(NamedTuple):
    launch: int  # an index in model.json's `launches`
    shader: int
    grid: tuple[int, ...]
    start_ns: float
    end_ns: float


def submit_timed(device: Device, recording: Recording) -> list[DispatchTime]:
    """Run the recording with each dispatch in a pass of its own, since only passes have timestamps."""
    ticks: list[int] = []
    for submission in recording.submissions:
        work: list[native.Work] = []
        for item in submission:
            work += [[dispatch] for dispatch in item] if isinstance(item, list) else [item]
        for start in range(0, len(work), _DISPATCHES_A_QUERY_SET):
            ticks += _run_batch(device, work[start : start + _DISPATCHES_A_QUERY_SET])
    period = device.queue.nanoseconds_per_tick
    return [
        DispatchTime(operands[1], operands[0], operands[2:5], start * period, end * period)
        for operands, start, end in zip(recording.dispatches, ticks[::2], ticks[1::2], strict=True)
    ]


def _run_batch(device: Device, work: list[native.Work]) -> list[int]:
    count = 2 * sum(isinstance(item, list) for item in work)
    if count == 0:
        device.run(work)
        return []
    queries = device.wgpu.create_query_set(type="timestamp", count=count)
    resolved = device.buffer(8 * count, QUERY)
    device.queue.submit([device.queue.encode(work, queries)])
    device.queue.wait()  # lavapipe resolves queries without waiting for them
    encoder = device.wgpu.create_command_encoder()
    encoder.resolve_query_set(queries, 0, count, resolved, 0)
    device.wgpu.queue.submit([encoder.finish()])
    return [int(tick) for tick in np.frombuffer(device.read(resolved, 8 * count), "<u8")]
