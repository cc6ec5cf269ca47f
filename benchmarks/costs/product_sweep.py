"""Measures many settings of the matmul and convolution families over many shapes, for `fit_product_cost.py`.

    python -m benchmarks.costs.product_sweep sweep.jsonl --seconds 150

Processes compile side by side and take turns on the GPU. A setting is timed warm, repeated as the tuner does, and
cold, with its weights and code pushed out of the caches as they are in the middle of a model.
"""

import argparse
import json
import math
import multiprocessing
import os
import random
import statistics
import time
from pathlib import Path

from tests.kernels.products import Conv, Matmul
from webgpu_compile.compiler.devices.local.trials import LocalTrials
from webgpu_compile.compiler.devices.trial_device import Call, Job, JobFailedError, Pass, Shader
from webgpu_compile.compiler.kernels import registry
from webgpu_compile.compiler.kernels.family import Workload
from webgpu_compile.compiler.target import DEFAULT
from webgpu_compile.compiler.tuning.plans import bind_plan


def conv(side, inputs, outputs, window=3, stride=1, **rest):
    return Conv((1, side, side, inputs), outputs, (window,) * 2, (stride,) * 2, pads=((window - 1) // 2,) * 4, **rest)


# fmt: off
CASES = [
    *(Matmul(1, *mnk) for mnk in [
        (128, 384, 384), (128, 1152, 384), (128, 1536, 384), (128, 384, 1536), (16, 1536, 384), (128, 3072, 576),
        (197, 2304, 768), (197, 768, 768), (197, 3072, 768), (197, 768, 3072), (1500, 1152, 384), (1500, 384, 1536),
        (3136, 256, 64), (3136, 64, 256), (784, 512, 128), (784, 128, 512), (196, 1024, 256), (196, 256, 1024),
        (49, 2048, 512), (49, 512, 2048), (12544, 96, 16), (12544, 16, 32), (3136, 24, 144), (196, 64, 384),
        (49, 960, 160), (4096, 320, 320), (4096, 2560, 320), (1024, 640, 2560), (256, 10240, 1280), (256, 1280, 1280),
        (64, 1280, 5120), (77, 640, 768), (4096, 4096, 512), (65536, 256, 512), (1, 1000, 2048), (1, 1280, 1280),
        (1, 576, 1536), (4, 4096, 1024),
    ]),
    Matmul(1, 4096, 4096, 512, "b"), Matmul(12, 197, 197, 64, "b"), Matmul(1, 1024, 640, 640, "a"),
    *(Matmul(1, *mnk, weights="int4") for mnk in [
        (1, 960, 576), (1, 576, 1536), (1, 3072, 576), (1, 49152, 576), (128, 576, 1536),
    ]),
    *(Matmul(1, *mnk, weights="float16") for mnk in [(128, 1536, 384), (197, 3072, 768), (1024, 5120, 640)]),
    conv(56, 64, 64), conv(28, 128, 128), conv(14, 256, 256), conv(7, 512, 512), conv(56, 128, 128, stride=2),
    conv(14, 512, 512, stride=2),
    conv(224, 3, 64, 7, 2, channels_first="x"), conv(224, 3, 32, 3, 2, channels_first="x"),
    conv(128, 64, 32), conv(128, 160, 32),
    conv(128, 128, 32, pieces=4), conv(128, 192, 64), conv(512, 64, 3, channels_first="o"),
    conv(64, 320, 320), conv(32, 640, 640), conv(16, 1280, 1280), conv(8, 1280, 1280), conv(64, 320, 4),
    conv(64, 512, 512), conv(256, 256, 256), conv(512, 128, 128), conv(28, 256, 256, groups=32),
    Conv((1, 1, 3000, 384), 384, (1, 3), (1, 2), pads=(0, 1, 0, 1)),
    conv(112, 32, 32, groups=32), conv(112, 96, 96, stride=2, groups=96), conv(14, 384, 384, groups=384),
    conv(56, 96, 96, 7, groups=96), conv(256, 128, 128, groups=128),
]
# fmt: on
BATCH = 12
SWEEPER = Shader(
    """@group(0) @binding(0) var<storage, read_write> data: array<vec4<u32>>;
@compute @workgroup_size(256) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
  if (id.x < arrayLength(&data) && data[id.x].x == 1u) { data[id.x].y = 1u; }
}""",
    ("storage",),
)
# Arithmetic alone, so its time shows the GPU's clock, which falls to a sixth when there is little to do.
HEATER = Shader(
    """@group(0) @binding(0) var<storage, read_write> data: array<f32>;
@compute @workgroup_size(256) fn main() {
  var x = data[0];
  for (var i = 0u; i < 1000u; i++) { x = fma(x, x, x); }
  if (x == 1.0) { data[1] = x; }
}""",
    ("storage",),
)
HEAT = (Call(HEATER, ("flush",), (256, 1, 1)),)
LARGER_THAN_THE_CACHE = 100 * 2**20


class Search:
    """Starts from the cost model's favourites, then tries neighbours of the fastest settings and of random ones."""

    def __init__(self, case):
        self.case, self.work = case, Workload(case.kernel(), DEFAULT)
        self.random, self.times = random.Random(repr(case)), {}
        ranked = [each for each in registry.candidates(self.work) if not each.family.is_plain]
        self.limit = 2.5 * self.cost(ranked[0])
        self.ranked = [each for each in ranked if self.cost(each) < self.limit]
        leaders = {}
        for each in self.ranked:
            leaders.setdefault((each.family.name, each.knobs.get("tile"), each.knobs.get("chunk_megabytes")), each)
        self.first = [*leaders.values(), *self.ranked[:BATCH]]

    def cost(self, candidate):
        return candidate.family.cost(self.work, candidate.knobs)

    def neighbour(self):
        fastest = [each for _, each in sorted(self.times.values(), key=lambda pair: pair[0])[:5]]
        start = self.random.choice(fastest if self.random.random() < 0.6 else self.ranked)
        knobs = dict(start.knobs)
        for name in self.random.sample(sorted(knobs), self.random.randint(0, 3)):
            values = start.family.knobs[name]
            knobs[name] = values[min(max(values.index(knobs[name]) + self.random.choice((-1, 1)), 0), len(values) - 1)]
        return registry.Candidate(start.family, knobs)

    def batch(self):
        found = {}
        for _ in range(40 * BATCH):
            each = self.first.pop(0) if self.first else self.neighbour()
            key = each.family.name, *each.knobs.values()
            is_valid = registry.refusal(self.work, each.family, each.knobs) is None
            if is_valid and key not in self.times and self.cost(each) < self.limit:
                self.times[key] = math.inf, each
                found[key] = each
            if len(found) == BATCH:
                break
        return found


def measure(device, search, batch, turn):
    plans = {key: bind_plan(each.plan(search.work), {}) for key, each in batch.items()}
    shaders = [call.shader for plan in plans.values() for call in plan.calls]
    started = time.perf_counter()
    for shader in shaders:
        device.prepare([shader])
        device._pipelines[shader].exception()
    compiling = (time.perf_counter() - started) / max(len(plans), 1)
    work = search.work
    a, b = (math.prod(work.shape(hook)) * 4 + 16 for hook in work.kernel.reads)
    result = math.prod(work.shape("out")) * 4 + 16
    buffers = {"a": a, "a1": a, "a2": a, "a3": a, "b": b, "scales": b, "bias": 2**20, "residual": result, "out": result}
    for plan in plans.values():
        buffers |= {name: max(4 * words, buffers.get(name, 0)) for name, words in plan.temporaries.items()}
    evict = Pass(
        tuple(
            Call(SWEEPER, (name,), (size // 4096 + 1, 1, 1))
            for name, size in (("flush", LARGER_THAN_THE_CACHE), ("a", a))
        )
    )
    rows = []
    with turn:
        device.execute(Job(create=buffers))
        for key, plan in plans.items():
            repeats = 6 if search.cost(batch[key]) < 100 else 1
            parts = [Pass((call,), repeats) for call in plan.calls[:3]] if len(plan.calls) > 2 else []
            passes = (Pass(plan.calls), Pass(plan.calls, repeats), *(evict, Pass(plan.calls)) * 3, *parts, Pass(HEAT))
            try:
                ms = device.execute(Job(create=plan.uniforms, passes=passes)).pass_ms
            except JobFailedError as error:
                raise SystemExit(f"{search.case} with {key}: {error}") from error
            warm, cold = 1e3 * ms[1] / repeats, 1e3 * statistics.median(ms[3:8:2])
            search.times[key] = warm + cold, batch[key]
            rows.append({
                "case": repr(search.case), "family": key[0], "knobs": batch[key].knobs, "warm": round(warm, 2),
                "cold": round(cold, 2), "parts": [round(1e3 * each / repeats, 2) for each in ms[8:-1]],
                "compile_seconds": round(compiling, 3), "heater": round(1e3 * ms[-1], 2),
            })  # fmt: skip
        device.execute(Job(release=tuple(buffers)))
    device.forget(shaders)
    return rows


def worker(cases, path, deadline, turn):
    device = LocalTrials()
    with turn:
        device.execute(Job(create={"flush": LARGER_THAN_THE_CACHE}))
    searches = [Search(case) for case in cases]
    while time.time() < deadline:
        for search in searches:
            if time.time() < deadline:
                rows = measure(device, search, search.batch(), turn)
                with turn, path.open("a") as file:
                    file.writelines(json.dumps(row) + "\n" for row in rows)


def sweep(cases, path, seconds, processes):
    context = multiprocessing.get_context("spawn")
    turn, deadline = context.Lock(), time.time() + seconds
    workers = [
        context.Process(target=worker, args=(cases[i::processes], path, deadline, turn)) for i in range(processes)
    ]
    for each in workers:
        each.start()
    device = LocalTrials()
    device.execute(Job(create={"flush": 16}))
    while any(each.is_alive() for each in workers):
        with turn:
            device.execute(Job(passes=(Pass(HEAT, 1 if device.adapter.is_software else 100),)))
        time.sleep(0.0005)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--seconds", type=float, default=150)
    arguments = parser.parse_args()
    sweep(CASES, arguments.path, arguments.seconds, os.cpu_count())
