"""The peer: ONNX Runtime's WebGPU provider, timed with and without graph capture, from host arrays to host arrays."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from webgpu_compile.runtime.errors import DeviceError, Error

from ..timing import Arrays, PeerTiming, agrees_with_plain_run, time_runs

PROVIDER = "WebGpuExecutionProvider"
FATAL_ONLY = 4  # its errors reach us as exceptions


def time_peer(model: Path, inputs: Arrays, output_names: list[str], seconds: float) -> tuple[PeerTiming, Arrays]:
    """The peer's timings, and its outputs."""
    webgpu_device()  # loading the provider is no part of the first result, as our imports are none of ours
    start = time.perf_counter()
    session = open_session(model, capture=False)
    step = functools.partial(session.run, output_names, inputs)
    try:
        outputs = dict(zip(output_names, step(), strict=True))
    except Exception as error:  # onnxruntime's errors share no base class
        raise Error(f"onnxruntime cannot run this model on WebGPU: {_first_line(error)}") from error
    first_result_ms = (time.perf_counter() - start) * 1e3
    plain = time_runs(step, seconds)
    del session, step

    try:
        captured, refusal = time_runs(captured_step(model, inputs, outputs), seconds), ""
    except Exception as error:
        captured, refusal = None, _first_line(error)
    return PeerTiming(ort.__version__, first_result_ms, plain, captured, refusal), outputs


@functools.cache
def _register_provider() -> None:
    try:
        import onnxruntime_ep_webgpu
    except ImportError as error:
        raise Error(
            "onnxruntime's WebGPU provider is not installed", remedy="pip install onnxruntime-ep-webgpu"
        ) from error
    ort.set_default_logger_severity(FATAL_ONLY)
    ort.register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())


def webgpu_device() -> Any:
    _register_provider()
    for device in ort.get_ep_devices():
        if device.ep_name == PROVIDER:
            return device
    raise _no_adapter("it lists no WebGPU device")


def open_session(model: Path, capture: bool) -> Any:
    """A session on WebGPU. Left alone, onnxruntime would move to the CPU without a word."""
    options = ort.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    options.add_provider_for_devices([webgpu_device()], {"enableGraphCapture": str(int(capture))})
    try:
        session = ort.InferenceSession(model, options, enable_fallback=0)
    except Exception as error:
        raise _no_adapter(_first_line(error)) from error
    if PROVIDER not in session.get_providers():
        raise _no_adapter("it fell back to the CPU")
    return session


def captured_step(model: Path, inputs: Arrays, expected: Arrays) -> Callable[[], Arrays]:
    """Each call replays the graph on what the arrays of `inputs` then hold, and overwrites the last call's outputs."""
    session = open_session(model, capture=True)
    memory = webgpu_device().memory_info(ort.OrtDeviceMemoryType.DEFAULT)

    def on_device(array: NDArray[Any]) -> Any:
        return ort.OrtValue.ortvalue_from_shape_and_type(list(array.shape), array.dtype, memory_info=memory)

    outputs = {name: np.empty_like(array) for name, array in expected.items()}
    host_inputs = [ort.OrtValue.ortvalue_from_numpy(array) for array in inputs.values()]
    host_outputs = [ort.OrtValue.ortvalue_from_numpy(array) for array in outputs.values()]
    device_inputs = [on_device(array) for array in inputs.values()]
    device_outputs = [on_device(array) for array in outputs.values()]
    binding = session.io_binding()
    for name, value in zip(inputs, device_inputs, strict=True):
        binding.bind_ortvalue_input(name, value)
    for name, value in zip(outputs, device_outputs, strict=True):
        binding.bind_ortvalue_output(name, value)

    def step() -> Arrays:
        ort.copy_tensors(host_inputs, device_inputs)
        session.run_with_iobinding(binding)
        ort.copy_tensors(device_outputs, host_outputs)
        return outputs

    for _ in range(3):  # the first runs record; the later ones replay
        step()
    if not agrees_with_plain_run(outputs, expected):
        raise Error("its replayed graph gives other outputs")
    return step


def _no_adapter(reason: str) -> DeviceError:
    return DeviceError(
        f"onnxruntime could not put this model on WebGPU: {reason}",
        remedy="leave out --against, or use a machine whose GPU it accepts; a time on the CPU is no comparison",
    )


def _first_line(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
