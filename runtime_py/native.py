"""The per-run calls into wgpu-native, made through wgpu-py's cffi layer.

Its Python wrappers cost several times what the calls do, and wait for a mapping through a second thread. This module
alone uses its private names, which is why the wgpu version is pinned.
"""

import re
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import wgpu
from wgpu.backends.wgpu_native import _api, _ffi

from .errors import DeviceError, OutOfMemoryError

ffi: Any = _ffi.ffi
lib: Any = _ffi.lib
_errors: Any = _api.error_handler

Handle: TypeAlias = Any
# A pipeline, a bind group, the count and array of its dynamic offsets, and the grid.
Dispatch: TypeAlias = tuple[Handle, Handle, int, Handle, int, int, int]
# The source and its offset, the target and its offset, and the size. With no source, the target is cleared.
Copy: TypeAlias = tuple[wgpu.GPUBuffer | None, int, wgpu.GPUBuffer, int, int]
# A list is one compute pass.
Work: TypeAlias = list[Dispatch] | Copy

# On an H100, a blocking wait returned 0.2 to 0.3 ms later than polling did, so short waits poll.
_SPIN_SECONDS = 0.02


def speed_up_type_parsing() -> None:
    """Let cffi parse each C type's name beside only the declarations that it mentions.

    Left alone, it declares all of wgpu's 400 typedefs again for each of the 40 types that a first run uses, which
    takes 0.7 s: several times as long as the rest of loading a small model.
    """
    whole = ffi._parser

    def parse_type(text: str) -> object:
        parser = type(whole)()
        names = [f"{kind} {word}" for word in re.findall(r"\w+", text) for kind in ("typedef", "struct", "enum")]
        parser._declarations = {name: whole._declarations[name] for name in names if name in whole._declarations}
        parser._int_constants = whole._int_constants
        return parser.parse_type(text)

    whole.parse_type = parse_type


def handle(resource: object) -> Handle:
    return resource._internal  # type: ignore[attr-defined]


def dispatch(
    pipeline: wgpu.GPUComputePipeline, group: wgpu.GPUBindGroup, uniform_offset: int | None, grid: Sequence[int]
) -> Dispatch:
    """The caller keeps `pipeline` and `group` alive for as long as it uses the result."""
    x, y, z = grid
    if uniform_offset is None:
        return handle(pipeline), handle(group), 0, ffi.NULL, x, y, z
    return handle(pipeline), handle(group), 1, ffi.new("uint32_t[]", [uniform_offset]), x, y, z


def failure(message: str, is_out_of_memory: bool = False) -> DeviceError:
    detail = " ".join(message.split())
    if is_out_of_memory or "memory" in detail.lower():
        return OutOfMemoryError(f"the GPU ran out of memory: {detail}", remedy="use smaller inputs, or free GPU memory")
    return DeviceError(
        f"the GPU reported an error: {detail}", remedy="build the bundle again; if that does not help, report it"
    )


class _Checked:
    """Raises what wgpu reports during a block. An invalid command buffer would abort the process if submitted."""

    def __enter__(self) -> None:
        _errors.capture("webgpu-compile")

    def __exit__(self, *exception: object) -> None:
        if error := _errors.release("webgpu-compile"):
            raise failure(error[1])


_checked = _Checked()


class Queue:
    """Encodes, submits and reads back on one device, for one thread at a time."""

    def __init__(self, device: wgpu.GPUDevice, *, spin: bool) -> None:
        self._device = handle(device)
        self._queue = handle(device.queue)
        self._spin_seconds = _SPIN_SECONDS if spin else 0.0
        self._mapped: list[int] = []
        self._interruptions: list[BaseException] = []
        mapped, interruptions = self._mapped, self._interruptions
        self._callback = ffi.callback(
            "void(WGPUMapAsyncStatus, WGPUStringView, void *, void *)",
            lambda status, *_: mapped.append(status),
            onerror=lambda _type, error, _traceback: interruptions.append(error),  # Ctrl-C can land in the callback
        )
        self._callback_info = ffi.new(
            "WGPUBufferMapCallbackInfo *", {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": self._callback}
        )

    @property
    def nanoseconds_per_tick(self) -> float:
        return float(lib.wgpuQueueGetTimestampPeriod(self._queue))

    def write(self, buffer: wgpu.GPUBuffer, offset: int, data: bytes | memoryview | np.ndarray) -> None:
        source = ffi.from_buffer(data)
        with _checked:
            lib.wgpuQueueWriteBuffer(self._queue, handle(buffer), offset, source, len(source))

    def encode(self, work: Sequence[Work], timestamps: wgpu.GPUQuerySet | None = None) -> Handle:
        """A command buffer for one `submit`. Pass `i` writes the `timestamps` `2 * i` and `2 * i + 1`."""
        with _checked:
            encoder = ffi.gc(lib.wgpuDeviceCreateCommandEncoder(self._device, ffi.NULL), lib.wgpuCommandEncoderRelease)
            passes = 0
            for item in work:
                if isinstance(item, list):
                    _encode_pass(encoder, item, timestamps, passes)
                    passes += 1
                    continue
                source, source_offset, target, target_offset, size = item
                if source is None:
                    lib.wgpuCommandEncoderClearBuffer(encoder, handle(target), target_offset, size)
                else:
                    lib.wgpuCommandEncoderCopyBufferToBuffer(
                        encoder, handle(source), source_offset, handle(target), target_offset, size
                    )
            return ffi.gc(lib.wgpuCommandEncoderFinish(encoder, ffi.NULL), lib.wgpuCommandBufferRelease)

    def submit(self, command_buffers: Sequence[Handle]) -> None:
        with _checked:
            lib.wgpuQueueSubmit(self._queue, len(command_buffers), command_buffers or ffi.NULL)

    def wait(self) -> None:
        """Return once everything submitted has run."""
        poll, device, null = lib.wgpuDevicePoll, self._device, ffi.NULL
        deadline = time.perf_counter() + self._spin_seconds
        # It returns a one-byte bool that the header declares as a word, so the upper bits are garbage.
        while not poll(device, time.perf_counter() >= deadline, null) & 1:
            pass

    def read(
        self,
        pages: Sequence[tuple[wgpu.GPUBuffer, int]],
        consume: Callable[[list[memoryview]], None],
        meanwhile: Callable[[], None] | None = None,
    ) -> None:
        """Map the first bytes of each buffer and lend them to `consume`. `meanwhile` runs while the GPU works."""
        self._mapped.clear()
        requested = []
        try:
            with _checked:
                for page, size in pages:
                    requested.append(handle(page))
                    lib.wgpuBufferMapAsync(handle(page), lib.WGPUMapMode_Read, 0, size, self._callback_info[0])
            if meanwhile:
                meanwhile()
            self.wait()
            while len(self._mapped) < len(pages) and not self._interruptions:  # the queue can empty before it maps
                self.wait()
            if self._interruptions:
                raise self._interruptions.pop()
            if self._mapped != [lib.WGPUMapAsyncStatus_Success] * len(pages):
                raise DeviceError("the GPU's results could not be read: the device was lost", remedy="run it again")
            pointers = [(lib.wgpuBufferGetConstMappedRange(handle(page), 0, size), size) for page, size in pages]
            consume([memoryview(ffi.buffer(pointer, size)) for pointer, size in pointers])
        finally:
            _errors.capture("unmap")  # after a failure, some of them are not mapped
            for page in requested:
                lib.wgpuBufferUnmap(page)
            _errors.release("unmap")


def _encode_pass(encoder: Handle, dispatches: list[Dispatch], timestamps: wgpu.GPUQuerySet | None, index: int) -> None:
    descriptor = ffi.NULL
    if timestamps is not None:
        writes = ffi.new("WGPUPassTimestampWrites *", [ffi.NULL, handle(timestamps), 2 * index, 2 * index + 1])
        descriptor = ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes})
    compute = lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor)
    set_pipeline = lib.wgpuComputePassEncoderSetPipeline
    set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
    dispatch_workgroups = lib.wgpuComputePassEncoderDispatchWorkgroups
    current = None
    try:
        for pipeline, group, offset_count, offsets, x, y, z in dispatches:
            if pipeline is not current:
                set_pipeline(compute, pipeline)
                current = pipeline
            set_bind_group(compute, 0, group, offset_count, offsets)
            dispatch_workgroups(compute, x, y, z)
    finally:
        lib.wgpuComputePassEncoderEnd(compute)
        lib.wgpuComputePassEncoderRelease(compute)
