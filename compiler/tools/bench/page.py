"""Timing in a browser's page, clear of the connection to it. `browser/pages/bench.js` holds the clock."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from webgpu_compile.runtime.bundle import Function
from webgpu_compile.runtime.errors import DeviceError, InputError
from webgpu_compile.runtime.profiling import DispatchTime

from ...devices.browser.model import pack_inputs, pack_tensors, unpack_tensors
from ...devices.browser.session import BrowserSession
from ...ir.recipes import Array
from ...sources.skeleton import external_files
from .measure import Arrays, Measurement, Split
from .timing import MOST_RUNS, PeerTiming, Timing, agrees_with_plain_run, time_repeats

# Its replay with bound outputs fails or not by where its allocator puts a handle, so other tries leave them unbound.
_CAPTURE_TRIES = (True, False, True)
_CHANCE_FAILURES = ("unreachable", "gpuBufferMetadata")
_LIBRARY_FILES = ("ort.*.min.mjs", "ort-wasm-simd-threaded.*")


class _Package(msgspec.Struct):
    name: str
    version: str


@dataclass(frozen=True)
class WebPeer:
    """The npm package onnxruntime-web."""

    folder: Path
    version: str

    @staticmethod
    def find(given: Path) -> WebPeer:
        """`given` is the package, its `dist`, or the folder in which npm installed it."""
        name = "onnxruntime-web"
        for folder in (given / "node_modules" / name, given / name, given, given.absolute().parent):
            try:
                package = msgspec.json.decode((folder / "package.json").read_bytes(), type=_Package)
            except (OSError, msgspec.DecodeError):
                continue
            if package.name != name:
                continue
            if (folder / "dist" / "ort.jspi.min.mjs").is_file():
                return WebPeer(folder / "dist", package.version)
            cause = f"{name} {package.version} has no dist/ort.jspi.min.mjs"
            raise InputError(cause, where=str(folder), remedy=f"run `npm install {name}@latest`")
        remedy = f"run `npm install {name}` there, or name its folder with --onnxruntime-web"
        raise InputError(f"the package {name} is not here", where=str(given.absolute()), remedy=remedy)


class PageBench:
    def __init__(self, session: BrowserSession, peer: WebPeer | None = None) -> None:
        self.adapter = session.adapter
        self._session = session
        self._peer = peer

    def measure(
        self, folder: Path, function: Function, inputs: Mapping[str, Array], seconds: float, profiled: bool = False
    ) -> Measurement:
        address, packed = self._session.serve_bundle(folder), pack_inputs(function, inputs)
        first_result_ms = self._call("startOurs", folder=address, name=function.name, inputs=packed, profiled=profiled)
        return Measurement(self._time(seconds), first_result_ms, self._outputs(), self._call("memory"))

    def dispatches(self) -> list[DispatchTime]:
        found = self._call("dispatches")
        return [DispatchTime(each["launch"], each["shader"], tuple(each["grid"]), 0, each["ns"]) for each in found]

    def split(self, seconds: float) -> Split:
        return Split(**self._call("split", seconds=seconds))

    def time_peer(self, model: Path, inputs: Arrays, like: Arrays, seconds: float) -> tuple[PeerTiming, Arrays]:
        assert self._peer
        library = {path.name: path for pattern in _LIBRARY_FILES for path in self._peer.folder.glob(pattern)}
        data = {name: model.parent / name for name in external_files(model)}
        start = functools.partial(
            self._call,
            "startPeer",
            folder=self._session.serve_files({**library, **data, "model.onnx": model}),
            data=[{"path": name, "bytes": path.stat().st_size} for name, path in data.items()],
            inputs=pack_tensors(inputs),
            outputs=[{"name": name, "shape": each.shape, "dtype": each.dtype.name} for name, each in like.items()],
        )
        try:
            first_result_ms = start(capture=False, hurry=False)
        except DeviceError as error:
            raise DeviceError(f"onnxruntime-web cannot run this model on WebGPU: {error.cause}") from error
        plain, outputs = self._time(seconds), self._outputs()

        def time_again(capture: bool, hurry: bool) -> tuple[Timing | None, str]:
            for bind_outputs in _CAPTURE_TRIES:
                try:
                    start(capture=capture, bindOutputs=bind_outputs, hurry=hurry)
                    timing = self._time(seconds)
                except DeviceError as error:
                    refusal = error.cause.strip().partition("\n")[0]
                    if not any(each in refusal for each in _CHANCE_FAILURES):
                        break
                else:
                    agrees = agrees_with_plain_run(self._outputs(), outputs)
                    return (timing, "") if agrees else (None, "its replayed graph gives other outputs")
            return None, refusal

        captured, refusal = time_again(capture=True, hurry=False)
        hurried = time_again(capture=True, hurry=True)[0] if captured else None
        if not hurried or (captured and plain.median_ms < captured.median_ms):
            both = filter(None, [hurried, time_again(capture=False, hurry=True)[0]])
            hurried = min(both, key=lambda timing: timing.median_ms, default=None)
        return PeerTiming(self._peer.version, first_result_ms, plain, captured, refusal, hurried), outputs

    def _time(self, seconds: float) -> Timing:
        def repeat(seconds: float, fewest: int) -> list[float]:
            return list(self._call("repeat", seconds=seconds, fewest=fewest, most=MOST_RUNS))

        return time_repeats(repeat, seconds, self._session.cpu_seconds)

    def _outputs(self) -> Arrays:
        return unpack_tensors(self._call("outputs"))

    def _call(self, action: str, **request: object) -> Any:
        return self._session.call("bench", action=action, request=request)
