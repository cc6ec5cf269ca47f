"""Brings ranges of GPU buffers to the host, through staging buffers of a bounded size."""

import weakref
from typing import NamedTuple

import wgpu

from . import native
from .device import STAGING, Device


class Span(NamedTuple):
    """Where a result lies among the staging pages."""

    page: int
    start: int
    end: int


class StagingPool:
    """The mappable buffers that results come back through. There are several only past `maxBufferSize`."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._pages: dict[int, wgpu.GPUBuffer] = {}
        self._all = weakref.WeakSet[wgpu.GPUBuffer]()
        self.is_roomy = True

    def page(self, number: int, size: int) -> wgpu.GPUBuffer:
        # A replaced page is not destroyed: it lives for as long as a recording still uses it.
        old = self._pages[number].size if number in self._pages else 0
        if old < size or not old:
            roomy = min(2 * old, self._device.limits["maxBufferSize"]) if self.is_roomy else 0
            self._pages[number] = self._device.buffer(max(size, roomy), STAGING)
            self._all.add(self._pages[number])
        return self._pages[number]

    def idle_bytes(self, size: int) -> int:
        """What it holds beyond the `size` bytes that a list reads."""
        serves = 0 in self._pages and self._pages[0].size >= size
        return sum(page.size for page in self._all) - (size if serves else 0)

    def clear(self) -> None:
        """No recording may outlast this."""
        while self._all:
            self._all.pop().destroy()
        self._pages.clear()


class Readback:
    """The ranges that one list reads."""

    def __init__(self, device: Device) -> None:
        self._limit = device.limits["maxBufferSize"]
        self._sizes: list[int] = []
        self._ranges: list[tuple[wgpu.GPUBuffer, int, Span]] = []

    def add(self, buffer: wgpu.GPUBuffer, offset: int, size: int) -> Span:
        sizes = self._sizes
        if not sizes or sizes[-1] + size > self._limit:
            sizes.append(0)
        span = Span(len(sizes) - 1, sizes[-1], sizes[-1] + size)
        sizes[-1] = span.end
        self._ranges.append((buffer, offset, span))
        return span

    def add_copies(self, pool: StagingPool, work: list[native.Work]) -> list[tuple[wgpu.GPUBuffer, int]]:
        """Add the copies to `work`, and return the pages that they fill, with their sizes."""
        pages = [(pool.page(number, size), size) for number, size in enumerate(self._sizes)]
        work += [(source, at, pages[to.page][0], to.start, to.end - to.start) for source, at, to in self._ranges]
        return pages
