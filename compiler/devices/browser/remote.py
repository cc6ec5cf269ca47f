"""A bundle in the browser, with the members of the Python runtime's `Model`. `pages/models.js` is the other end."""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Generator, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from webgpu_compile.runtime.bundle import Function, read_description
from webgpu_compile.runtime.errors import DeviceError, InputError, suggest
from webgpu_compile.runtime.generation_settings import Drawn, Mask, mask_words
from webgpu_compile.runtime.tensors import GpuTensor
from webgpu_compile.runtime.weights import read_manifest, warn_of_stand_ins

from .model import budget_text, pack_inputs, unpack_tensors
from .options import BrowserOptions
from .session import BrowserSession, open_session
from .wire import camel_case


def load_in_browser(
    folder: Path, name: str, options: Mapping[str, Any], functions: Iterable[str] | None, memory_budget: float | None
) -> BrowserModel:
    """For the runtime's `load`: a model that has a tab to itself, until it is closed."""
    known = [field.name for field in dataclasses.fields(BrowserOptions) if field.name not in ("web_peer", "lifetime")]
    for key in options.keys() - known:
        raise InputError(f"there is no option {key!r}", where="browser", remedy=suggest("option", key, known))
    paths = {key: Path(options[key]) for key in ("tls_cert", "tls_key") if options.get(key)}
    read_manifest(folder, read_description(folder))  # refused before anyone waits for a browser
    with contextlib.ExitStack() as stack:
        session = stack.enter_context(open_session(name, BrowserOptions(**{**options, **paths})))
        model = BrowserModel(session, folder, memory_budget, functions)
        model.end_session = weakref.finalize(model, stack.pop_all().close)
    return model


class BrowserTensor:
    """An output that stayed on the browser's GPU, and is a valid input there."""

    def __init__(self, session: BrowserSession, number: int, shape: Iterable[int], dtype: str) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self._session, self._number = session, number
        # The garbage collector may run in any thread, so the page hears of it with the next run.
        self._drop = weakref.finalize(self, session.dropped_tensors.append, number)

    def read(self) -> NDArray[Any]:
        return unpack_tensors(self._session.call("read", kept=self._kept()))[""]

    def dispose(self) -> None:
        if self._drop.detach():
            self._session.notify("drop", numbers=[self._number])

    def _kept(self) -> int:
        if not self._drop.alive:
            raise InputError("it was disposed", where="a tensor on the GPU", remedy="keep it until its last use")
        return self._number


class BrowserModel:
    def __init__(
        self,
        session: BrowserSession,
        folder: Path,
        memory_budget: float | None = None,
        functions: Iterable[str] | None = None,
    ) -> None:
        self.description = read_description(folder)
        self.adapter = session.adapter
        manifest = read_manifest(folder, self.description)
        warn_of_stand_ins(folder, manifest)
        self.has_stand_in_weights = manifest.metadata.stand_in
        self.end_session: Any = None
        self._session = session
        self._name = session.serve_bundle(folder.absolute())
        self._closed = False
        some = {} if functions is None else {"functions": _names(functions)}
        session.call("load", model=self._name, budget=budget_text(memory_budget), **some)

    @property
    def memory_plan(self) -> str:
        return str(self._call("memoryPlan"))

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        function: str | None = None,
        outputs: Iterable[str] | None = None,
        seed: int | None = None,
        keep_on_gpu: bool | Iterable[str] = False,
    ) -> dict[str, Any]:
        signature = self.description.function(function)
        if not isinstance(inputs, Mapping):
            raise InputError("the inputs are not a dictionary", remedy="give an array under each input's name")
        keep = keep_on_gpu if isinstance(keep_on_gpu, bool) else _names(keep_on_gpu)
        options: dict[str, object] = {"function": signature.name, "keepOnGpu": keep}
        if outputs is not None:
            options["outputs"] = _names([*_names(outputs), *(keep if isinstance(keep, list) else ())])
        if seed is not None:
            options["seed"] = _plain(seed)
        packed = self._packed(signature, inputs)
        return {each["name"]: self._output(each) for each in self._call("run", inputs=packed, options=options)}

    def generate_in_page(
        self,
        decoder: Function,
        ids: object,
        inputs: Mapping[str, Any] | None,
        options: Mapping[str, Any],
        mask: Mask | None,
    ) -> Generator[Any]:
        """For the runtime's `generate`, which has checked the call. The page runs the loop, and asks for masks."""
        given = {camel_case(name): _plain(value) for name, value in options.items() if value is not None}
        given["function"] = decoder.name
        packed = self._packed(decoder, inputs or {})
        stream, words = self._call("generate", ids=ids, inputs=packed, options=given, hasMask=bool(mask)), None
        try:
            while not (step := self._call("nextToken", stream=stream, words=words)).get("done"):
                if mask and "answer" in step:
                    words = mask_words(decoder, mask(step["answer"], step["row"])).tolist()
                else:
                    words = None
                    yield _drawn(step["value"])
        finally:
            self._session.notify("endStream", stream=stream)

    def memory(self) -> dict[str, int]:
        return dict(self._call("memory"))

    def reset(self, function: str | None = None) -> None:
        self._call("reset", **({} if function is None else {"name": function}))

    def load_function(self, function: str | Iterable[str]) -> None:
        self._call("loadFunction", names=_names(function))

    def release_function(self, function: str) -> None:
        self._call("releaseFunction", name=function)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._session.notify("dispose", model=self._name)
        if self.end_session:
            self.end_session()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, failure: BaseException | None, _traceback: object) -> None:
        if self.end_session:
            self._session.finish(failure)
        self.close()

    def _call(self, method: str, **arguments: object) -> Any:
        if self._closed:
            raise DeviceError("the model was closed", remedy="load it again")
        return self._session.call(method, model=self._name, **arguments)

    def _packed(self, signature: Function, inputs: Mapping[str, Any]) -> list[dict[str, object]]:
        there = {
            name: value._kept()
            for name, value in inputs.items()
            if isinstance(value, BrowserTensor) and value._session is self._session
        }
        here = {
            name: value.read() if isinstance(value, BrowserTensor | GpuTensor) else value
            for name, value in inputs.items()
            if name not in there
        }
        dropped = self._session.dropped_tensors
        if dropped:
            self._session.notify("drop", numbers=[dropped.pop() for _ in range(len(dropped))])
        return pack_inputs(signature, here) + [{"name": name, "kept": number} for name, number in there.items()]

    def _output(self, tensor: Mapping[str, Any]) -> Any:
        if "kept" in tensor:
            return BrowserTensor(self._session, tensor["kept"], tensor["shape"], tensor["dtype"])
        return unpack_tensors([tensor])[tensor["name"]]


def _drawn(value: Any) -> Any:
    """What the page has yielded, as Python's `generate` yields it."""
    if isinstance(value, list):
        return list(map(_drawn, value))
    return Drawn(value["token"], value["logProbability"]) if isinstance(value, dict) else value


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _plain(value: Any) -> Any:
    """As JSON can carry it. That has no infinity, but a number that float32 rounds to one."""
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | np.ndarray):
        return list(map(_plain, value))
    if (array := np.asarray(value)).dtype.kind != "f":
        return array.tolist()
    if np.isnan(array).any():
        raise InputError("an option is NaN")
    return array.astype("float64").clip(-1e39, 1e39).tolist()
