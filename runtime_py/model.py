"""`load`, and the model that it returns."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from . import tensors
from .adapters import Adapter, choose_adapter
from .bundle import LARGEST_BUFFER_BYTES, REBUILD, Description, Function, read_description
from .commands import CommandList, Opcode, split_commands
from .device import Device, Pipeline, open_device
from .errors import DeviceError, Error, InputError, listed, suggest
from .executor import Executor, Run
from .files import read_checked
from .host import HostProgram, pack_integers
from .profiling import DispatchTime
from .tensors import GpuTensor
from .weights import read_manifest, upload_weights, warn_of_stand_ins

Inputs = Mapping[str, ArrayLike | GpuTensor]

_CACHED_STARTS = 64


def load(
    folder: str | os.PathLike[str], *, device: int | str | None = None, functions: Iterable[str] | None = None
) -> Model:
    """Load the bundle in `folder` onto a GPU.

    `device` is an adapter's number or a part of its name. Only the weights of `functions` (by default, all) are loaded
    now; any other function is loaded when it first runs.
    """
    model = Model(Path(folder), None if device is None else str(device))
    try:
        for name in (
            [function.name for function in model.description.functions] if functions is None else _names(functions)
        ):
            model.load_function(name)
    except BaseException:
        model.close()
        raise
    return model


class Model:
    """A loaded bundle. Calls from several threads take turns."""

    def __init__(self, folder: Path, device: str | None = None) -> None:
        self.description = read_description(folder)
        self._folder = folder.absolute()
        self._manifest = read_manifest(folder, self.description)
        warn_of_stand_ins(folder, self._manifest)
        self._device = _open_device_for(self.description, device)
        self._host = HostProgram(folder, self.description, self._device.has_trait)
        self._executor = Executor(self._device, self.description, self._host)
        self._state_lengths: dict[int, tuple[int, ...]] = {}  # for each loaded function
        self._whole_runs: dict[tuple[int, bytes], CommandList] = {}
        self._last_arguments: dict[int, bytes] = {}
        self._closed = False

    @property
    def adapter(self) -> Adapter:
        return self._device.adapter

    @property
    def has_stand_in_weights(self) -> bool:
        return self._manifest.metadata.stand_in

    @overload
    def run(
        self,
        inputs: Inputs,
        *,
        function: str | None = None,
        outputs: Iterable[str] | None = None,
        seed: int | None = None,
        keep_on_gpu: Literal[False] = False,
    ) -> dict[str, np.ndarray]: ...

    @overload
    def run(
        self,
        inputs: Inputs,
        *,
        function: str | None = None,
        outputs: Iterable[str] | None = None,
        seed: int | None = None,
        keep_on_gpu: bool | Iterable[str],
    ) -> dict[str, Any]: ...

    def run(
        self,
        inputs: Inputs,
        *,
        function: str | None = None,
        outputs: Iterable[str] | None = None,
        seed: int | None = None,
        keep_on_gpu: bool | Iterable[str] = False,
    ) -> dict[str, Any]:
        """Run a function, and return its `outputs` (by default, all) by name.

        They are numpy arrays, except that `keep_on_gpu` makes all of them, or those that it names, `GpuTensor`s.
        `seed` makes the draws of random operators and of the sampler repeatable. Without it, each run draws afresh.
        """
        index = self.description.function_index(function)
        signature = self.description.functions[index]
        wanted = tuple(range(len(signature.outputs))) if outputs is None else _output_indices(signature, outputs)
        if not keep_on_gpu:
            run = Run(signature, to_host=wanted)
        else:
            kept = wanted if keep_on_gpu is True else _output_indices(signature, keep_on_gpu)
            run = Run(signature, to_host=tuple(i for i in wanted if i not in kept), to_keep=kept)
            wanted += tuple(i for i in kept if i not in wanted)
        self._run(index, inputs, run, seed)
        return {signature.outputs[i].name: run.outputs[i] for i in wanted}

    def profile(self, inputs: Inputs, *, function: str | None = None) -> list[DispatchTime]:
        """Run a function, and return the GPU's timestamps of each dispatch."""
        if "timestamp-query" not in self._device.features:
            cause = "it has no timestamp queries, so it cannot profile"
            raise DeviceError(cause, where=f"adapter {self.adapter}", remedy="choose another with --device")
        index = self.description.function_index(function)
        times: list[DispatchTime] = []
        self._run(index, inputs, Run(self.description.functions[index], profile=times))
        return times

    def memory(self) -> dict[str, int]:
        """The bytes of GPU memory that each kind of buffer holds now."""
        totals = {"weight": 0, "derived": 0, "activation": 0, "state": 0}
        with self._device.lock:
            for index, buffer in self._executor.resources.buffers.items():
                totals[self.description.buffers[index].kind] += buffer.size
        return totals

    def reset(self, function: str | None = None) -> None:
        """Empty the caches that stay on the GPU between runs: those of `function`, or all. They keep their memory."""
        indices = (
            range(len(self.description.functions)) if function is None else [self.description.function_index(function)]
        )
        with self._device.lock:
            for index in self._state_lengths.keys() & indices:
                self._state_lengths[index] = (0,) * len(self._state_lengths[index])

    def load_function(self, function: str) -> None:
        """Put a function's weights on the GPU and compile its shaders, unless that is done."""
        with self._device.lock:
            self._load(self.description.function_index(function))

    def release_function(self, function: str) -> None:
        """Free the function's state, and the weights that no other loaded function uses."""
        with self._device.lock:
            self._release(self.description.function_index(function))

    def close(self) -> None:
        """Free everything on the GPU but the outputs that were kept there."""
        with self._device.lock:
            self._closed = True
            self._state_lengths.clear()
            self._executor.close()
            self._device.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self, index: int, inputs: Inputs, run: Run, seed: int | None = None) -> None:
        signature = run.function
        inputs = with_seed(signature, inputs, seed)
        _check_input_names(signature, inputs)
        with self._device.lock:
            run.inputs = [tensors.accept(inputs[item.name], item, self._device) for item in signature.inputs]
            self._load(index)
            arguments = _arguments(signature, run.inputs) + pack_integers(self._state_lengths[index])
            if signature.states:
                earlier, self._last_arguments[index] = self._last_arguments.get(index, arguments), arguments
                run.guess_next = lambda: self._next_step(index, earlier, arguments)
            last = self._executor.execute(self._first_list(index, arguments), run)
            self._state_lengths[index] = last.state_lengths

    def _first_list(self, index: int, arguments: bytes) -> CommandList:
        commands = self._whole_runs.get((index, arguments))
        if commands is None:
            commands = self._host.start(index, arguments)
            if commands.is_last:  # otherwise `resume` needs the host program to have really started
                if len(self._whole_runs) == _CACHED_STARTS:
                    del self._whole_runs[next(iter(self._whole_runs))]
                self._whole_runs[index, arguments] = commands
        return commands

    def _next_step(self, index: int, earlier: bytes, latest: bytes) -> CommandList | None:
        """In decoding, sizes change by the same amount at each step, so two steps foretell the third."""
        arguments = 2 * np.frombuffer(latest, "<i8") - np.frombuffer(earlier, "<i8")
        try:
            commands = self._first_list(index, arguments.tobytes())
        except InputError:
            return None
        return commands if commands.is_last else None

    def _load(self, index: int) -> None:
        if index in self._state_lengths:
            return
        if self._closed:
            raise Error("the model was closed", remedy="load it again")
        function = self.description.functions[index]
        resources = self._executor.resources
        commands = self._host.prepare(index)
        shaders = {operands[0] for opcode, operands in split_commands(commands.commands) if opcode == Opcode.COMPILE}
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            pipelines = {shader: pool.submit(self._compile, shader) for shader in shaders - resources.pipelines.keys()}
            buffers = {i: self.description.buffers[i] for i in function.buffers if i not in resources.buffers}
            targets = {
                item.name: resources.create(i, item.size) for i, item in buffers.items() if item.kind == "weight"
            }
            upload_weights(self._folder, self._manifest, self._device, targets)
            self._executor.warm_up()
            resources.pipelines.update({shader: future.result() for shader, future in pipelines.items()})
            self._executor.execute(commands, Run(function))
        except BaseException:
            self._release(index)  # or a half-filled weight would pass for a loaded one
            raise
        finally:
            pool.shutdown(cancel_futures=True)
        self._state_lengths[index] = (0,) * len(function.states)

    def _release(self, index: int) -> None:
        self._state_lengths.pop(index, None)
        functions = self.description.functions
        if self._state_lengths:
            in_use = {buffer for other in self._state_lengths for buffer in functions[other].buffers}
            unused = set(functions[index].buffers) - in_use
        else:
            unused = set(range(len(self.description.buffers)))
        self._device.finish()  # a write that is still staged must not outlive its buffer
        self._executor.resources.release(unused)

    def _compile(self, index: int) -> Pipeline:
        if index >= len(self.description.shaders):
            raise self._host.damaged(f"there is no shader {index}")
        shader = self.description.shaders[index]
        code = read_checked(self._folder, shader.path, shader.sha256, REBUILD).decode(errors="replace")
        try:
            return self._device.pipeline(code, shader.bindings)
        except DeviceError as error:
            raise DeviceError(error.cause, where=shader.path, remedy=error.remedy) from error


def _open_device_for(description: Description, name: str | None) -> Device:
    adapter = choose_adapter(name)
    limits = dict(description.limits)
    if description.unbounded:
        for limit in ("maxBufferSize", "maxStorageBufferBindingSize"):
            limits[limit] = max(limits.get(limit, 0), min(adapter.limits[limit], LARGEST_BUFFER_BYTES))
    optional = {trait.removeprefix("feature:") for trait in description.traits} | {"timestamp-query"}
    return open_device(adapter, limits, {*description.features, *(optional & adapter.features)})


def _arguments(function: Function, inputs: Sequence[np.ndarray | GpuTensor]) -> bytes:
    parts = []
    for signature, value in zip(function.inputs, inputs, strict=True):
        parts.append(pack_integers(value.shape))
        if signature.values and isinstance(value, np.ndarray):
            parts.append(tensors.host_values(value, signature))
    return b"".join(parts)


def with_seed(function: Function, inputs: Mapping[str, Any], seed: int | None) -> Mapping[str, Any]:
    """`inputs`, and the seed if the function takes one that they lack: `seed`, or else a fresh one."""
    if seed is not None and not (isinstance(seed, int | np.integer) and 0 <= seed < 2**32):
        raise InputError(f"{seed!r} is not a whole number from 0 to {2**32 - 1}", where="seed")
    for item in function.inputs:
        if item.is_seed and isinstance(inputs, Mapping):
            if item.name not in inputs:
                return {**inputs, item.name: np.array(secrets.randbits(32) if seed is None else seed, np.uint32)}
            if seed is not None:
                raise InputError("it is given twice", where="seed", remedy="give it as an input or as an option")
    return inputs


def _check_input_names(function: Function, inputs: Inputs) -> None:
    names = [item.name for item in function.inputs]
    if not isinstance(inputs, Mapping):
        raise InputError("the inputs are not a dictionary", remedy=f"give an array for each of: {listed(names)}")
    for name in inputs:
        if name in function.states:
            cause = "it is a cache that stays on the GPU between runs"
            raise InputError(cause, where=f"input {name!r}", remedy="leave it out; reset() empties it")
        if name not in names:
            raise _unknown("input", name, names)
    if len(inputs) < len(names):
        missing = [name for name in names if name not in inputs]
        cause = (
            f"the input {missing[0]!r} is missing" if len(missing) == 1 else f"the inputs {listed(missing)} are missing"
        )
        raise InputError(cause, remedy=f"give an array for each of: {listed(names)}")


def _output_indices(function: Function, wanted: Iterable[str]) -> tuple[int, ...]:
    names = [output.name for output in function.outputs]
    wanted = _names(wanted)
    for name in wanted:
        if name not in names:
            raise _unknown("output", name, names)
    return tuple(names.index(name) for name in wanted)


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _unknown(kind: str, name: str, names: list[str]) -> InputError:
    return InputError(f"the model has no {kind} {name!r}", remedy=suggest(kind, name, names))
