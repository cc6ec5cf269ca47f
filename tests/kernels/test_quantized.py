"""The integer families at many knobs, beside numpy."""

import random

import numpy as np
import pytest

from tests.support.plans import run_plan
from webgpu_compile.compiler.ir import expr
from webgpu_compile.compiler.ir.indexing import Lambda, axes_over, flatten
from webgpu_compile.compiler.ir.program import Kernel, Write
from webgpu_compile.compiler.kernels.family import Workload
from webgpu_compile.compiler.kernels.registry import candidates, reference
from webgpu_compile.compiler.target import DEFAULT


def row_major(buffer, dtype, **shape):
    return Lambda.over(shape, lambda *index: expr.load(buffer, dtype, [flatten(index, list(shape.values()))]))


def workload(kind, reads, shape, dtype, sizes):
    axes = axes_over(shape)
    write = Write(axes, "out0", flatten(axes, list(shape.values())), expr.result(dtype))
    buffers = {"out0": dtype} | {name: read.dtype for read in reads.values() for name in read.loads}
    return Workload(Kernel(kind, reads, {"out": write}, {}, buffers), DEFAULT, sizes)


@pytest.mark.parametrize("batch, m, k, n, has_zero", [(2, 37, 21, 70, True), (1, 1, 96, 132, False)])
def test_packed_matmul(batch, m, k, n, has_zero):
    generator, rows = np.random.default_rng(0), expr.symbol("m")
    a, b = (generator.integers(-128, 128, shape, np.int8) for shape in ((batch, m, k, 4), (batch, k, n, 4)))
    zero = generator.integers(-128, 128, (batch, n), np.int32) * has_zero
    expected = np.einsum("bmkl,bknl->bmn", a.astype(np.int32), b - zero[:, None, :, None])
    reads = {
        "a": row_major("in0", "uint32", batch=batch, m=rows, k=k),
        "b": row_major("in1", "uint32", batch=batch, k=k, n=n),
    }
    reads |= {"b_zero": row_major("in2", "int32", batch=batch, n=n)} if has_zero else {}
    work = workload("packed_matmul", reads, {"batch": batch, "m": rows, "n": n}, "int32", {"m": m})
    offered = candidates(work)
    for candidate in [reference(work), offered[0], *random.Random(m).sample(offered, 6)]:
        arrays = {"in0": a, "in1": b, "in2": zero, "out0": np.full_like(expected, -1)}
        actual = run_plan(candidate.plan(work), arrays, {"m": m})["out0"]
        np.testing.assert_array_equal(actual, expected, err_msg=str(candidate.knobs))


@pytest.mark.parametrize("size, lowest_at, highest_at", [(2, 0, 1), (1027, 1026, 515), (200_001, 65_537, 200_000)])
def test_quantization_range(size, lowest_at, highest_at):
    x = np.random.default_rng(0).uniform(-1, 1, size).astype(np.float32)
    x[[lowest_at, highest_at]] = -100, 410
    work = workload("quantization_range", {"x": row_major("in0", "float32", i=size)}, {"i0": 2}, "float32", {})
    assert len(candidates(work)) == 3
    for candidate in candidates(work):
        found = run_plan(candidate.plan(work), {"in0": x, "out0": np.zeros(2, np.float32)})["out0"]
        assert found.tolist() == [2, 50]
