"""Time 4-bit decoding beside ONNX Runtime's WebGPU provider: SmolLM2-135M's architecture, with seeded weights.

\b
  python -m benchmarks.decoding FOLDER

Both sides read the same ONNX file, take a prompt, and then decode greedily, a token at a time through the host.
For a separate GPU host, run `--only import` here, copy FOLDER/work there, and run `--only measure`.
"""

from __future__ import annotations

import json
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnx
import onnxruntime as ort

from webgpu_compile.compiler.devices.local import peer
from webgpu_compile.compiler.options import ImportOptions
from webgpu_compile.compiler.stages import tune as stage
from webgpu_compile.compiler.stages.build import build
from webgpu_compile.compiler.stages.export_params import export_params
from webgpu_compile.compiler.stages.import_model import import_model
from webgpu_compile.compiler.stages.workspace import Workspace
from webgpu_compile.compiler.tools.checking.reference import open_reference
from webgpu_compile.compiler.tuning.search import Budget
from webgpu_compile.runtime import load

SMOLLM2 = {
    "model_type": "llama", "hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9,
    "num_key_value_heads": 3, "num_hidden_layers": 30, "vocab_size": 49152, "rope_theta": 1e5,
    "max_position_embeddings": 8192, "rms_norm_eps": 1e-5,
}  # fmt: skip
GREEDY = {"temperature": np.float32(0), "top_k": np.int32(0), "top_p": np.float32(1), "seed": np.uint32(0)}
Generate = Callable[[np.ndarray], Iterator[int]]  # from a prompt to its continuation


def write_model(path: Path, layers: int) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    from examples.chat.export import decoder, seeded_weights

    config = SMOLLM2 | {"num_hidden_layers": layers}
    quantizer = MatMulNBitsQuantizer(decoder(config, seeded_weights(config)), block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def ours(model: Any) -> Generate:
    def generate(ids: np.ndarray) -> Iterator[int]:
        model.reset()
        total = 0
        while True:
            total += ids.shape[1]
            ids = model.run({"input_ids": ids, "attention_mask": np.ones((1, total), "int64"), **GREEDY})["token"]
            yield ids.item()

    return generate


def theirs(path: Path, capacity: int, *, in_place: bool, capture: bool) -> Generate:
    """Caches stay on the device: a new one each step, or one of full capacity that is both past and present."""
    session = peer.open_session(path, capture)
    memory = peer.webgpu_device().memory_info(ort.OrtDeviceMemoryType.DEFAULT)
    caches = {each.name.removeprefix("past."): each.shape for each in session.get_inputs()[2:]}
    logits = np.empty((1, 1, SMOLLM2["vocab_size"]), "float32")
    prompt_options = ort.RunOptions()
    prompt_options.add_run_config_entry("gpu_graph_id", "-1")  # only the steps after it are recorded

    def on_device(shape: list[int], dtype: str = "float32") -> Any:
        return ort.OrtValue.ortvalue_from_shape_and_type(shape, np.dtype(dtype), memory_info=memory)

    def new_caches(length: int) -> dict[str, Any]:
        return {name: on_device([1, shape[1], length, shape[3]]) for name, shape in caches.items()}

    def bind(binding: Any, past: dict[str, Any], present: dict[str, Any]) -> None:
        for name in caches:
            binding.bind_ortvalue_input(f"past.{name}", past[name])
            binding.bind_ortvalue_output(f"present.{name}", present[name])

    whole, result = new_caches(capacity), on_device(list(logits.shape))
    fixed = {"input_ids": on_device([1, 1], "int64"), "attention_mask": on_device([1, capacity], "int64")}
    first, later = session.io_binding(), session.io_binding()
    for binding in (first, later):
        binding.bind_ortvalue_output("logits", result)
        bind(binding, whole, whole)
    for name, value in fixed.items():
        later.bind_ortvalue_input(name, value)

    def generate(ids: np.ndarray) -> Iterator[int]:
        total, past = 0, None if in_place else new_caches(0)
        while True:
            binding, total = first if total == 0 else later, total + ids.shape[1]
            replays = capture and binding is later
            feed = {"input_ids": ids, "attention_mask": (np.arange(capacity if replays else total) < total)[None] + 0}
            if replays:
                ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(a) for a in feed.values()], list(fixed.values()))
            else:
                for name, array in feed.items():
                    binding.bind_cpu_input(name, array)
            if past is not None:
                bind(binding, past, past := new_caches(total))
            session.run_with_iobinding(binding, None if replays else prompt_options)
            ort.copy_tensors([result], [ort.OrtValue.ortvalue_from_numpy(logits)])
            ids = logits.argmax(-1)
            yield ids.item()

    return generate


def timed(generate: Generate, prompt: np.ndarray, steps: int, rounds: int) -> dict[str, Any]:
    """Medians over the rounds after the first, which warms up."""
    prompts, rates = [], []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        stream = generate(prompt)
        tokens = [next(stream)]
        middle = time.perf_counter()
        tokens += [next(stream) for _ in range(steps)]
        prompts.append((middle - start) * 1e3)
        rates.append(steps / (time.perf_counter() - middle))
    return {"prompt_ms": statistics.median(prompts[1:]), "tokens_per_s": statistics.median(rates[1:]), "tokens": tokens}


def tune(workspace: Workspace, seconds: float, prompt: int, steps: int) -> None:
    for tokens, past in ((prompt, 0), (1, prompt + steps // 2)):
        stage.tune(workspace, Budget(seconds / 2), at={"tokens": tokens, "past": past, "total": past + tokens})


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--only", type=click.Choice(["import", "measure"]))
@click.option("--tune-seconds", default=60.0)
@click.option("--prompt", default=128, help="Tokens in the prompt.")
@click.option("--steps", default=64, help="Tokens to decode after the first.")
@click.option("--rounds", default=3)
@click.option("--layers", default=30)
def main(
    folder: Path, only: str | None, tune_seconds: float, prompt: int, steps: int, rounds: int, layers: int
) -> None:
    workspace = Workspace.at(folder / "dist", folder / "work", folder / "tuning.jsonl")
    if only != "measure":
        folder.mkdir(parents=True, exist_ok=True)
        write_model(folder / "model.onnx", layers)
        with workspace.locked():
            import_model(workspace, folder / "model.onnx", ImportOptions(state=True, sample="logits"))
    if only == "import":
        return
    if tune_seconds:
        tune(workspace, tune_seconds, prompt, steps)
    build(workspace)
    export_params(workspace, stand_ins=True)
    ids = np.random.default_rng(0).integers(0, 49152, (1, prompt))
    with load(workspace.output) as model:
        own = timed(ours(model), ids, steps, rounds)
    wanted = own.pop("tokens")
    print(json.dumps({"side": "webgpu-compile", **own, "distinct_tokens": len(set(wanted))}), flush=True)
    with open_reference(workspace, "main") as reference:
        for in_place, capture in ((False, False), (True, False), (True, True)):
            row: dict[str, Any] = {"side": "onnxruntime", "in_place": in_place, "capture": capture}
            try:
                generate = theirs(reference.path, prompt + steps + 1, in_place=in_place, capture=capture)
                row |= timed(generate, ids, steps, rounds)
                row["same_tokens"] = sum(a == b for a, b in zip(row.pop("tokens"), wanted, strict=True))
                row["decoding_ratio"] = own["tokens_per_s"] / row["tokens_per_s"]
                row["prompt_ratio"] = row["prompt_ms"] / own["prompt_ms"]
            except Exception as error:  # onnxruntime's errors share no base class
                row["refusal"] = str(error)
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
