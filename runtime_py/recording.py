"""A command list's commands, resolved against the model's GPU objects and ready to encode."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

import wgpu

from . import native
from .buffers import Resources
from .commands import Opcode, split_commands
from .device import STAGING, Device
from .tensors import word_bytes

_DISPATCH = int(Opcode.DISPATCH)


class Span(NamedTuple):
    """Where a result lies among the staging pages."""

    page: int
    start: int
    end: int


class Output(NamedTuple):
    shape: tuple[int, ...]
    buffer: int
    offset: int
    span: Span | None  # None if it is empty or stays on the GPU


class Staging:
    """The mappable buffers that results come back through. There are several only past `maxBufferSize`."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._pages: dict[int, wgpu.GPUBuffer] = {}

    def page(self, number: int, size: int) -> wgpu.GPUBuffer:
        # A replaced page is not destroyed: it lives for as long as a recording still uses it.
        if number not in self._pages or self._pages[number].size < size:
            roomy = (
                min(2 * self._pages[number].size, self._device.limits["maxBufferSize"]) if number in self._pages else 0
            )
            self._pages[number] = self._device.buffer(max(size, roomy), STAGING)
        return self._pages[number]

    def clear(self) -> None:
        self._pages.clear()


class Recording:
    """It is valid until one of the buffers or bind groups in `resources` goes away."""

    def __init__(self, commands: bytes, resources: Resources, staging: Staging, to_host: Container[int]) -> None:
        self.submissions: list[list[native.Work]] = [[]]
        self.dispatches: list[tuple[int, ...]] = []  # the operands of each, for profiles
        self.inputs: list[tuple[int, wgpu.GPUBuffer, int]] = []
        self.outputs: dict[int, Output] = {}
        self.reads: list[Span] = []
        self.checks: list[Span] = []
        self.uses = 0
        self.encoded: list[native.Handle] = []  # command buffers for its first submissions, made ahead of time
        self._resources = resources
        self._page_sizes: list[int] = []
        self._fetches: list[tuple[wgpu.GPUBuffer, int, Span]] = []

        for opcode, operands in split_commands(commands):
            if opcode == _DISPATCH:
                self._add_dispatch(operands)
            else:
                self._add_other(Opcode(opcode), operands, to_host)
        self.pages = [(staging.page(number, size), size) for number, size in enumerate(self._page_sizes)]
        for buffer, offset, span in self._fetches:
            self.submissions[-1].append((buffer, offset, self.pages[span.page][0], span.start, span.end - span.start))

    def _add_dispatch(self, operands: tuple[int, ...]) -> None:
        shader = operands[0]
        pipeline = self._resources.pipelines[shader]
        group = self._resources.bind_group(shader, operands[6:])
        uniform_offset = operands[5] if "uniform" in pipeline.bindings else None
        dispatch = native.dispatch(pipeline.wgpu, group, uniform_offset, operands[2:5])
        work = self.submissions[-1]
        if work and isinstance(work[-1], list):
            work[-1].append(dispatch)
        else:
            work.append([dispatch])
        self.dispatches.append(operands)

    def _add_other(self, opcode: Opcode, operands: tuple[int, ...], to_host: Container[int]) -> None:
        buffers = self._resources.buffers
        match opcode:
            case Opcode.COPY:
                source, source_offset, target, target_offset, size = operands
                self.submissions[-1].append((buffers[source], source_offset, buffers[target], target_offset, size))
            case Opcode.CLEAR:
                buffer, offset, size = operands
                self.submissions[-1].append((None, 0, buffers[buffer], offset, size))
            case Opcode.SUBMIT:
                self.submissions.append([])
            case Opcode.INPUT:
                index, buffer, offset = operands
                self.inputs.append((index, buffers[buffer], offset))
            case Opcode.OUTPUT:
                index, buffer, offset = operands[:3]
                size = word_bytes(operands[3:])
                span = self._fetch(buffer, offset, size) if size and index in to_host else None
                self.outputs[index] = Output(operands[3:], buffer, offset, span)
            case Opcode.READ:
                self.reads.append(self._fetch(*operands))
            case Opcode.CHECK:
                self.checks.append(self._fetch(operands[0], operands[1], 4))

    def _fetch(self, buffer: int, offset: int, size: int) -> Span:
        sizes = self._page_sizes
        if not sizes or sizes[-1] + size > self._resources.device.limits["maxBufferSize"]:
            sizes.append(0)
        span = Span(len(sizes) - 1, sizes[-1], sizes[-1] + size)
        sizes[-1] = span.end
        self._fetches.append((self._resources.buffers[buffer], offset, span))
        return span
