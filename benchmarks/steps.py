"""The steps of a case. Each runs in a process of its own, so that none inherits a device or a warm cache."""

from __future__ import annotations

import dataclasses
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from benchmarks.cases import Case
from webgpu_compile.compiler.devices import open_device
from webgpu_compile.compiler.devices.browser.options import BrowserOptions
from webgpu_compile.compiler.devices.device import Device
from webgpu_compile.compiler.host.buffers import function_slots
from webgpu_compile.compiler.ir.recipes import Array
from webgpu_compile.compiler.kernels.family import Plan, Variant
from webgpu_compile.compiler.stages import tune as stage
from webgpu_compile.compiler.stages.build import build
from webgpu_compile.compiler.stages.export_params import export_params
from webgpu_compile.compiler.stages.imported import load_program
from webgpu_compile.compiler.tools.bench.measure import works_of
from webgpu_compile.compiler.tools.bench.profile import kernel_times
from webgpu_compile.compiler.tools.checking.comparison import Comparison, compare
from webgpu_compile.compiler.tools.checking.reference import open_reference
from webgpu_compile.compiler.tools.checking.tolerance import QUANTISED, SIXTEEN_BITS, Tolerance, tolerance_for
from webgpu_compile.compiler.tools.tensors.sample_inputs import random_inputs
from webgpu_compile.compiler.tools.tensors.sample_sizes import first_guess
from webgpu_compile.compiler.tuning.search import Budget
from webgpu_compile.runtime.bundle import read_description

Figures = dict[str, Any]
Place = tuple[str | None, BrowserOptions]  # what `open_device` takes; each step opens it afresh


def prepare(case: Case, folder: Path) -> Figures:
    """The untuned bundle and the peer's model, with the same stand-in weights; inputs; and the CPU's outputs."""
    workspace = case.workspace(folder, tuned=False)
    home = workspace.output.parent
    build(workspace)
    exported, _ = export_params(workspace, stand_ins=True)
    (function,) = read_description(workspace.output).functions
    inputs = random_inputs(function, first_guess(function, case.at))
    _save(home / "inputs.npz", inputs)
    with open_reference(workspace, function.name) as reference:
        _save(home / "expected.npz", reference.run(inputs, [output.name for output in function.outputs]))
        # The peer rounds in its own way, so where anything rounds, both sides are held to a mean cosine.
        limits = {QUANTISED: 0.99, SIXTEEN_BITS: 0.9999}
        least_cosine = limits.get(tolerance_for(reference.model), 0.9999 if case.precision == "f16" else None)
        if case.times_peer:
            _link_tree(reference.path.parent, home / "peer")
    if case.precision == "f16":
        convert_to_float16(home / "peer" / "cut.onnx")
    program = load_program(workspace)
    no_scratch = [[Variant("", {}, Plan(()))]] * len(program.kernels)
    slots = function_slots(program, program.functions[function.name], no_scratch, case.at or None)
    return {
        "weight_bytes": exported.bytes,
        "live_peak_bytes": 4 * slots.peak_words,
        "tensor_slot_bytes": 4 * sum(slots.slot_words),
        "least_cosine": least_cosine,
    }


def convert_to_float16(path: Path) -> None:
    """The peer's float16, by its own converter: every operator, behind the same float32 inputs and outputs."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    # Constants are folded first, which onnxruntime cannot do for all operators once they are float16.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folded := path.with_name("folded.onnx"))
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "folded.data")
    options.add_session_config_entry("session.disable_prepacking", "1")
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    model = onnx.load(folded)
    del model.graph.value_info[:]
    model = convert_float_to_float16(model, keep_io_types=True, disable_shape_infer=True, op_block_list=[])
    shutil.rmtree(path.parent)
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="float16.data")


def tune(case: Case, folder: Path, place: Place, seconds: float) -> Figures:
    name, browser = place
    report = stage.tune(case.workspace(folder, tuned=True), Budget(seconds), at=case.at, device=name, browser=browser)
    return {"seconds": seconds, **dataclasses.asdict(report)}


def build_tuned(case: Case, folder: Path) -> Figures:
    workspace = case.workspace(folder, tuned=True)
    _link_tree(case.workspace(folder, tuned=False).output, workspace.output)  # tuning leaves the weights as they are
    built, _ = build(workspace)
    return {"kernels": built.kernels, "tuned": built.tuned}


def time_ours(
    case: Case,
    folder: Path,
    place: Place,
    tuned: bool,
    least_cosine: float | None,
    seconds: float,
    memory_budget: float | None = None,
) -> Figures:
    workspace = case.workspace(folder, tuned=tuned)
    inputs = dict(np.load(workspace.output.parent / "inputs.npz"))
    description = read_description(workspace.output)
    (function,) = description.functions
    with open_device(*place) as device:
        ours = device.measure(workspace.output, function, inputs, seconds, profile=True, memory_budget=memory_budget)
    return {
        **_adapter(device),
        **dataclasses.asdict(ours.timing),
        **check(case, folder, ours.outputs, least_cosine),
        "first_result_ms": ours.first_result_ms,
        "memory": ours.memory,
        "memory_plan": ours.memory_plan,
        "split": ours.split,
        "shaders": len({each.shader for each in ours.dispatches}),
        "dispatches": len(ours.dispatches),
        "kernels": kernel_times(
            description, ours.dispatches, works_of(workspace, function, inputs), device.adapter.key
        ),
    }


def time_onnxruntime(case: Case, folder: Path, place: Place, least_cosine: float | None, seconds: float) -> Figures:
    home = case.workspace(folder, tuned=False).output.parent
    inputs, expected = (dict(np.load(home / name)) for name in ("inputs.npz", "expected.npz"))
    with open_device(*place) as device:
        peer, outputs = device.time_peer(home / "peer" / "cut.onnx", inputs, expected, seconds)
        figures = {**_adapter(device), "median_ms": peer.best.median_ms, "cpu_ms": peer.best.cpu_ms}
    return figures | dataclasses.asdict(peer) | check(case, folder, outputs, least_cosine)


def _adapter(device: Device) -> Figures:
    return {"adapter": device.adapter.name, "software": device.adapter.is_software}


def check(case: Case, folder: Path, outputs: dict[str, Array], least_cosine: float | None) -> Figures:
    expected = np.load(case.workspace(folder, tuned=False).output.parent / "expected.npz")
    found = [compare(outputs[name], expected[name], Tolerance(of_largest=True)) for name in expected.files]
    if least_cosine is not None:
        found = [
            _by_cosine(each, outputs[name], expected[name], least_cosine)
            for name, each in zip(expected.files, found, strict=True)
        ]
    return {
        "error": max(each.error / each.largest if each.largest else float("nan") for each in found),
        "fault": next((each.fault for each in found if each.fault), None),
    }


def _by_cosine(found: Comparison, actual: Array, expected: Array, least: float) -> Comparison:
    """A cosine is blind to scale, so the norms must agree as well."""
    if found.cosine is None or found.fault is None:
        return found
    ratio = np.linalg.norm(actual.astype("float64")) / np.linalg.norm(expected.astype("float64"))
    passes = found.cosine >= least and abs(ratio - 1) <= np.sqrt(2 * (1 - least))
    return dataclasses.replace(found, fault=None if passes else f"its mean cosine is {found.cosine:.6f}")


def _save(path: Path, arrays: dict[str, Array]) -> None:
    np.savez(path, allow_pickle=False, **arrays)


def _link_tree(source: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target, copy_function=os.link)
