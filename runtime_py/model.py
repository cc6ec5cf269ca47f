"""A loaded model."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from . import tensors
from .adapters import Adapter, choose_adapter
from .buffers import TooLargeError
from .bundle import LARGEST_BUFFER_BYTES, MEMORY_PLANS, Description, Function, read_description
from .commands import CommandList
from .device import Device, open_device
from .errors import DeviceError, InputError, find
from .executor import Call, Executor
from .host import Float16OverflowError, HostProgram, pack_integers
from .loading import load_function
from .memory import Memory, Run, typical_run
from .profiling import DispatchTime
from .shaders import Shaders
from .tensors import GpuTensor
from .weights import read_manifest, warn_of_stand_ins

Inputs = Mapping[str, ArrayLike | GpuTensor]

log = logging.getLogger(__name__)


@dataclass
class State:
    """What a loaded function remembers between runs. A reset replaces it."""

    lengths: tuple[int, ...]  # of its caches
    arguments: bytes = b""  # of its last run
    lost: str = ""  # why the caches cannot be trusted
    # What `generate` knows the caches to hold while these are their lengths: rows of tokens, and how many columns.
    contents: tuple[tuple[int, ...], Sequence[list[int]], int] = ((), (), 0)
    # Takes back what `generate` ran ahead. The next use calls it, since a generator is not told of a `break`.
    rewind: Callable[[], None] | None = None


class Model:
    """A loaded bundle. Calls from several threads take turns."""

    def __init__(self, folder: Path, device: str | None = None, memory_budget: float | None = None) -> None:
        self.description = read_description(folder)
        self._memory = Memory(self.description, memory_budget)
        self._folder = folder.absolute()
        self._manifest = read_manifest(folder, self.description)
        warn_of_stand_ins(folder, self._manifest)
        self._device = _open_device_for(self.description, device)
        self._host = HostProgram(folder, self.description, self._device.has_trait)
        if self.description.unbounded:
            self._host.allow(
                min(self._device.limits[name] for name in ("maxBufferSize", "maxStorageBufferBindingSize"))
            )
        self._memory.take(self._host, self._memory.plan)
        shaders = Shaders(self._folder, self._device, self.description)
        self._executor = Executor(self._device, self.description, self._host, shaders, self._memory)
        self._loaded: dict[int, State] = {}
        self._derived: dict[int, set[int]] = {}  # of the functions that are prepared for the present traits
        self._closed = False

    @property
    def adapter(self) -> Adapter:
        return self._device.adapter

    @property
    def has_stand_in_weights(self) -> bool:
        return self._manifest.metadata.stand_in

    @property
    def memory_plan(self) -> str:
        """The one in use now: "lean", "balanced" or "hungry"."""
        return MEMORY_PLANS[self._memory.plan]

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
        kept = wanted if keep_on_gpu is True else _output_indices(signature, keep_on_gpu) if keep_on_gpu else ()
        call = Call(signature, to_host=tuple(i for i in wanted if i not in kept), to_keep=kept)
        self._run(index, inputs, call, seed)
        return {signature.outputs[i].name: call.outputs[i] for i in wanted + kept}

    def profile(self, inputs: Inputs, *, function: str | None = None) -> list[DispatchTime]:
        """Run a function, and return the GPU's timestamps of each dispatch."""
        if "timestamp-query" not in self._device.features:
            cause = "it has no timestamp queries, so it cannot profile"
            raise DeviceError(cause, where=f"adapter {self.adapter}", remedy="choose another with --device")
        index = self.description.function_index(function)
        times: list[DispatchTime] = []
        self._run(index, inputs, Call(self.description.functions[index], profile=times))
        return times

    def memory(self) -> dict[str, int]:
        """The bytes of GPU memory that each kind of buffer holds now."""
        with self._device.lock:
            return self._executor.buffers.sizes()

    def reset(self, function: str | None = None) -> None:
        """Empty the caches that stay on the GPU between runs: those of `function`, or all. They keep their memory."""
        only = None if function is None else self.description.function_index(function)
        with self._device.lock:
            for index in self._loaded:
                if only in (None, index):
                    self._loaded[index] = State((0,) * len(self.description.functions[index].states))

    def load_function(self, function: str | Iterable[str]) -> None:
        """Put the weights of one or more functions on the GPU and compile their shaders, unless that is done."""
        with self._device.lock:
            self._load([self.description.function_index(name) for name in _names(function)])

    def release_function(self, function: str) -> None:
        """Free the activations, the function's state, and the weights that no other loaded function uses."""
        with self._device.lock:
            index = self.description.function_index(function)
            self._derived.pop(index, None)
            if self._loaded.pop(index, None):
                self._sweep()

    def close(self) -> None:
        """Free everything on the GPU but the outputs that were kept there."""
        with self._device.lock:
            self._closed = True
            self._loaded.clear()
            self._derived.clear()
            self._executor.close()
            self._device.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(
        self, index: int, inputs: Inputs, call: Call, seed: int | None = None, lengths: Sequence[int] = ()
    ) -> None:
        """`generate` gives `lengths` in place of the state's."""
        signature = call.function
        inputs = tensors.complete_inputs(signature, inputs, seed)
        with self._device.lock:
            if not lengths and index in self._loaded and (rewind := self._loaded[index].rewind):
                rewind()
            call.inputs = [tensors.accept(inputs[item.name], item, self._device) for item in signature.inputs]
            if index not in self._derived:
                self._load([index], call, self._memory.plan)
            state = self._loaded[index]
            if state.lost:
                cause = f"its state was lost when a run failed: {state.lost}"
                raise DeviceError(cause, where=f"function {signature.name!r}", remedy="call reset()")
            arguments = host_arguments(signature, call.inputs) + pack_integers(lengths or state.lengths)
            if signature.states and not lengths:
                earlier, state.arguments = state.arguments or arguments, arguments
                call.guess_next = lambda: self._next_step(index, earlier, arguments)
            # A run only appends to its caches, so it can start again: with what was idle freed, then a plan lower.
            # It also does once a variant has given way.
            tries = 0
            while True:
                try:
                    state.lengths = self._execute(self._host.start(index, arguments), call, state)
                    return
                except TooLargeError:
                    raise
                except Float16OverflowError as error:
                    trait = f"overflow:{signature.name}"
                    if self._host.traits.get(trait, True):
                        raise
                    log.warning("%s\nUntil then, function %r runs in float32, untuned.", error, signature.name)
                    self._host.configure({trait: True})
                    call.restart()
                    continue
                except DeviceError as error:
                    is_short = self._memory.is_short(error)
                    gave_way = self._give_way()
                    state.lost = state.lost or (str(error) if signature.states and not (is_short or gave_way) else "")
                    call.restart()
                    self._sweep()
                    if state.lost or (not gave_way and (not is_short or tries > self._memory.plan)):
                        raise
                self._load([index], call, self._memory.plan - (0 if gave_way else tries))
                tries = 1

    def _execute(self, commands: CommandList, call: Call, state: State) -> tuple[int, ...]:
        try:
            return self._executor.execute(commands, call).state_lengths
        except BaseException as error:
            if call.function.carries and call.is_submitted:
                state.lost = str(error) or type(error).__name__
            raise

    def _give_way(self) -> bool:
        """Replace the variants whose shaders did not compile, and say whether there were any."""
        if is_news := self._host.refuse(self._executor.buffers.shaders.failed):
            self._derived.clear()
        return is_news

    def _next_step(self, index: int, earlier: bytes, latest: bytes) -> CommandList | None:
        """In decoding, sizes change by the same amount at each step, so two steps foretell the third."""
        arguments = 2 * np.frombuffer(latest, "<i8") - np.frombuffer(earlier, "<i8")
        try:
            commands = self._host.start(index, arguments.tobytes())
        except InputError:
            return None
        return commands if commands.is_last else None

    def _load(self, indices: Sequence[int], call: Call | None = None, plan: int | None = None) -> None:
        """Choose a memory plan up to `plan`, for `call` or else for typical runs. Then prepare the functions."""
        if self._closed:
            raise DeviceError("the model was closed", remedy="load it again")
        memory, every = self._memory, [*self._loaded, *indices]
        slots = self._executor.buffers.slots
        states = {i: each.size for i, each in slots.items() if self.description.kind_of(i) == "state"}

        def runs() -> list[Run | None]:
            return (
                [self._first_run(indices[0], call)]
                if call
                else [typical_run(self._host, self.description, i) for i in every]
            )

        if is_new := memory.choose(self._host, memory.best if plan is None else plan, every, states, runs):
            self._derived.clear()
        if is_new or memory.is_limited:
            self._sweep()
        try:
            for index in indices:
                self._prepare(index)
        except BaseException as error:
            self._sweep()  # or a half-filled weight would pass for a loaded one
            gave_way = isinstance(error, DeviceError) and self._give_way()
            if not gave_way and (not memory.is_short(error) or memory.plan <= memory.best):
                raise
            self._load(indices, call, plan)

    def _first_run(self, index: int, call: Call) -> Run | None:
        lengths = self._loaded[index].lengths if index in self._loaded else (0,) * len(call.function.states)
        with contextlib.suppress(InputError):  # the run reports it
            return call.with_list(
                self._host.start(index, host_arguments(call.function, call.inputs) + pack_integers(lengths))
            )
        return None

    def _prepare(self, index: int) -> None:
        if index not in self._derived:
            function, prepare = self.description.functions[index], self._host.prepare(index)
            load_function(self._folder, self._manifest, function, prepare, self._executor)
            self._executor.execute(prepare, Call(function))
            self._loaded.setdefault(index, State((0,) * len(function.states)))
            self._derived[index] = {buffer for buffer, size in enumerate(prepare.sizes) if size}

    def _sweep(self) -> None:
        """Free the activations, and all that no loaded function needs."""
        needed = {
            buffer
            for index, state in self._loaded.items()
            for buffer in self.description.functions[index].buffers
            if (kind := self.description.buffers[buffer].kind) != "state" or not state.lost
            if kind != "derived" or buffer in self._derived.get(index, ())
        }
        self._device.finish()  # a write that is still staged must not outlive its buffer
        self._executor.buffers.keep_only(needed)
        self._executor.free_staging()


def _open_device_for(description: Description, name: str | None) -> Device:
    adapter = choose_adapter(name)
    limits = dict(description.limits)
    if description.unbounded:
        for limit in ("maxBufferSize", "maxStorageBufferBindingSize"):
            limits[limit] = max(limits.get(limit, 0), min(adapter.limits[limit], LARGEST_BUFFER_BYTES))
    optional = {trait.removeprefix("feature:") for trait in description.traits} | {"timestamp-query"}
    return open_device(adapter, limits, {*description.features, *(optional & adapter.features)})


def host_arguments(function: Function, inputs: Sequence[np.ndarray | GpuTensor]) -> bytes:
    parts = []
    for signature, value in zip(function.inputs, inputs, strict=True):
        parts.append(pack_integers(value.shape))
        if signature.values and isinstance(value, np.ndarray):
            parts.append(tensors.host_values(value, signature))
    return b"".join(parts)


def _output_indices(function: Function, wanted: Iterable[str]) -> tuple[int, ...]:
    names = [output.name for output in function.outputs]
    return tuple(find("output", name, names) for name in _names(wanted))


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))
