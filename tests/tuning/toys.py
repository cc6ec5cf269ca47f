"""A kind of kernel whose candidates are wrong or slow on demand. They really run; only their times are scripted."""

import dataclasses
import re

from webgpu_compile.compiler.devices.local.trials import LocalTrials
from webgpu_compile.compiler.ir import expr
from webgpu_compile.compiler.ir.indexing import Lambda
from webgpu_compile.compiler.ir.program import Allocate, Function, Input, Kernel, Launch, Output, Program, Write
from webgpu_compile.compiler.kernels.family import Binding, Dispatch, Family, Plan
from webgpu_compile.compiler.selection.database import Record

FLAWS = {
    0: "out[i] = 2.0 * x[i];",
    1: "out[i] = 2.0 * x[i] + select(0.0, 0.01, i == 5u);",
    2: "if (i != 7u) { out[i] = 2.0 * x[i]; }",
    3: "let nan = 0x7fc00000u; out[i] = select(2.0 * x[i], bitcast<f32>(nan), i == 3u);",
    4: "out[i] = 2.0 * x[i] + scratch[i];",
    5: "this does not compile",
    6: "out[i] = 2.00001 * x[i];",  # no more than rounding
}
SOURCE = """// {tag}
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> out: array<f32>;
@group(0) @binding(2) var<storage, read_write> scratch: array<f32>;
@compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3<u32>) {{ let i = id.x; {body} }}
"""


def doubling_plan(work, flaw=0, tag=""):
    (size,) = work.kernel.writes["out"].shape
    bindings = Binding("in0", False), Binding("out0", True), Binding("scratch", True)
    source = SOURCE.format(tag=tag, body=FLAWS[flaw])
    return Plan((Dispatch("doubling", source, bindings, (), (size, 1, 1)),), {"scratch": size})


class PlainDoubling(Family):
    name = "plain_doubling"
    kinds = ("doubling",)
    is_plain = True

    def plan(self, work, knobs):
        return doubling_plan(work)


class Flawed(Family):
    """The worse its flaw, the faster it is."""

    name = "flawed"
    kinds = ("doubling",)
    knobs = {"flaw": tuple(FLAWS)}

    def plan(self, work, knobs):
        return doubling_plan(work, knobs["flaw"], f"takes {[100, 1, 2, 3, 4, 5, 50][knobs['flaw']]} us")


class Tiled(Family):
    """Its rule wants a tile of an eighth of the size and a depth of 1; in truth tile 4 and depth 6 are best."""

    name = "tiled"
    kinds = ("doubling",)
    knobs = {"tile": (1, 2, 4, 8, 16, 32, 64, 512), "depth": tuple(range(1, 9)), "subgroups": (0, 1)}

    def refusals(self, work, knobs):
        if knobs["tile"] > work.target.threads:
            yield "too many threads"

    def cost(self, work, knobs):
        (size,) = work.shape("out")
        misfit = max(knobs["tile"] / max(size / 8, 1), max(size / 8, 1) / knobs["tile"])
        return size * (3 + misfit) * (1 + knobs["depth"] / 100) * (1 - knobs["subgroups"] / 10)

    def plan(self, work, knobs):
        return doubling_plan(work, tag=f"takes {self.true_microseconds(work.shape('out')[0], **knobs)} us")

    @staticmethod
    def true_microseconds(size, tile, depth, subgroups):
        return size * (1 + 0.2 * abs(tile.bit_length() - 3)) * (1 + 0.1 * abs(depth - 6)) * (1 - subgroups / 10)


def doubling_kernel(size):
    i = expr.axis("i", size)
    read = Lambda((i,), expr.load("in0", "float32", [i]))
    write = Write((i,), "out0", i, expr.result("float32"))
    return Kernel("doubling", {"x": read}, {"out": write}, {}, {"in0": "float32", "out0": "float32"})


def doubling_program(*sizes, typical=None):
    """A launch for each size; those of equal sizes share a kernel."""
    distinct = list(dict.fromkeys(sizes))
    inputs = [Input(f"x{n}", "float32", (size,), f"x{n}") for n, size in enumerate(sizes)]
    outputs = [Output(f"y{n}", "float32", (size,), f"y{n}") for n, size in enumerate(sizes)]
    steps = []
    for n, size in enumerate(sizes):
        steps += [Allocate(f"y{n}", size), Launch(distinct.index(size), {"in0": f"x{n}", "out0": f"y{n}"}, ())]
    function = Function(tuple(inputs), tuple(outputs), tuple(steps), typical or {})
    return Program({"main": function}, tuple(map(doubling_kernel, distinct)))


class ScriptedDevice(LocalTrials):
    """A pass takes as long as its shaders' first lines say, unless `distort` changes that."""

    def __init__(self, distort=lambda microseconds: microseconds):
        super().__init__()
        self.distort = distort
        self.sources = set()

    def execute(self, job):
        outcome = super().execute(
            dataclasses.replace(job, passes=[dataclasses.replace(p, repeats=1) for p in job.passes])
        )
        times = []
        for each in job.passes:
            self.sources.update(call.shader.code for call in each.calls)
            found = [re.match(r"// takes (\S+) us", call.shader.code) for call in each.calls]
            times.append(each.repeats * sum(self.distort(float(match[1])) for match in found if match) / 1e3)
        return dataclasses.replace(outcome, pass_ms=tuple(times))


def record(task=None, microseconds=1.0, *, status="screened", device="acme/one", at=None, knobs=None, **fields):
    fields = {"version": 1, "family": "tiled", "family_version": 1, "workload": task.key if task else "w", **fields}
    knobs = {"tile": 4, "depth": 6, "subgroups": 0, **(knobs or {})}
    at = at or (dict(task.work.sizes) if task else {})
    return Record(at=at, device=device, knobs=knobs, status=status, microseconds=microseconds, **fields)
