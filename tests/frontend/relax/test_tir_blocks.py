"""Blocks of TIR run where their loops and conditions say, and what a loop carries between turns is never dropped."""

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.s_tir import dlight
from tvm.script import tirx as script

from tests.frontend.relax.test_relax import module_of, run
from tests.support import assert_close, random_array
from webgpu_compile.runtime.errors import ModelError

A = random_array((8,))
I8 = np.arange(8)
START = """
@T.prim_func(s_tir=True)
def f(a: T.Buffer((8,), "float32"), c: T.Buffer((8,), "float32")):
    t = T.sblock_alloc_buffer((8,), "float32")
    for i in range(8):
        with T.sblock("start"):
            v = T.axis.spatial(8, i)
            c[v] = 1.0
"""


def block(depth, *lines, at="i"):
    body = [f"v = T.axis.spatial(8, {at})", *lines]
    return "    " * depth + 'with T.sblock("b"):\n' + "".join("    " * (depth + 1) + line + "\n" for line in body)


def result(text):
    function = tvm.script.from_source(START + text, {"T": script})
    result_type = relax.TensorType([8], "float32")
    module = module_of(lambda builder, a: relax.call_tir(builder.add_func(function, "f"), (a,), result_type), a=[8])
    return run(module, {"a": A})["output"]


EACH = "    for i in range(8):\n"
SUM = "k = T.axis.reduce(8, j)", "c[v] = c[v] + a[k]"
RIGHT = {
    "a predicate": (EACH + block(2, "T.where(i < 3)", "c[v] = a[v]"), np.where(I8 < 3, A, 1)),
    "a test of data": (EACH + "        if a[i] > 0.0:\n" + block(3, "c[v] = a[v]"), np.where(A > 0, A, 1)),
    "a shorter loop": ("    for i in range(3):\n" + block(2, "c[v] = a[v]", at="i + 5"), np.where(I8 > 4, A, 1)),
    "a triangle": ("    for i, j in T.grid(8, 8):\n" + block(2, SUM[0], "T.where(j <= i)", SUM[1]), 1 + A.cumsum()),
    "two blocks in place": (EACH + block(2, "t[v] = c[v] + a[v]") + block(2, "c[v] = t[v] * 2.0"), 2 + 2 * A),
}
WRONG = {
    "a repeated block": "    for j, i in T.grid(3, 8):\n" + block(2, "c[v] = c[v] * a[v]"),
    "a recurrence": EACH + block(2, "t[v] = c[T.max(v - 1, 0)]") + block(2, "c[v] = t[v] + a[v]"),
    "a running sum": "    for j in range(8):\n"
    + block(2, *SUM, at="0").replace("spatial(8", "spatial(1")
    + block(2, "t[v] = c[0]", at="j"),
    "an element that a later turn writes": EACH + block(2, "c[v] = a[v]") + block(2, "t[v] = c[T.min(v + 1, 7)]"),
    "every other element": "    for i in range(4):\n" + block(2, "c[v] = a[v]", at="2 * i"),
}


@pytest.mark.parametrize(("text", "expected"), RIGHT.values(), ids=RIGHT)
def test_a_block_runs_only_where_it_is_told(text, expected):
    assert_close(result(text), expected.astype("float32"))


@pytest.mark.parametrize("text", WRONG.values(), ids=WRONG)
def test_what_maps_cannot_say_is_refused(text):
    with pytest.raises(ModelError, match=r"carries|only some"):
        result(text)


def test_the_reductions_that_dlight_schedules_are_still_read():
    x, w, op = random_array((1, 300)), random_array((20, 300)) / 16, relax.op
    module = module_of(lambda _, x, w: op.nn.softmax(op.sum(x * w, [1])), x=x.shape, w=w.shape)
    with tvm.target.Target("webgpu"):
        rules = dlight.gpu.Reduction(), dlight.gpu.GeneralReduction(), dlight.gpu.Fallback()
        module = dlight.ApplyDefaultSchedule(*rules)(relax.transform.LegalizeOps()(module))
    powers = np.exp(w @ x[0])
    assert_close(run(module, {"x": x, "w": w})["output"], powers / powers.sum())


def test_a_reduction_with_two_results_carries_nothing():
    x, ones = random_array((1, 2, 5)), relax.const(np.ones(2, "float32"))
    module = module_of(lambda _, x: relax.op.nn.group_norm(x, ones, ones, 1, 1, [2]), x=x.shape)
    assert_close(run(module, {"x": x})["output"], (x - x.mean()) / np.sqrt(x.var() + 1e-5) + 1)
