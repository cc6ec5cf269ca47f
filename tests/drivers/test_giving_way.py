"""A variant that does not compile gives way to the next, in both runtimes."""

import dataclasses

import pytest

from tests.host.test_launches import adding, build, dispatch, n, run
from tests.runtime_js.test_running import with_model
from tests.support.web.hosts import JavaScriptError
from webgpu_compile.compiler.kernels.family import Plan, Variant
from webgpu_compile.runtime import DeviceError, load

SQUARES = dispatch("squares[e] = i32(e * e);", "", "squares", count=8)
DERIVING = Variant(
    "deriving",
    {},
    Plan((dispatch("out[e] = a[e] + squares[e];", "a squares"),), derived={"squares": 8}, setup=(SQUARES,)),
)
BROKEN_SETUP = dataclasses.replace(
    DERIVING,
    family="broken",
    plan=dataclasses.replace(DERIVING.plan, setup=(dispatch("nonsense;", "", "squares", count=8),)),
)
RUN = """const tens = (size) => ({ x: { data: new Int32Array(size).fill(10), shape: [size] } });
    const run = async (size) => [...(await model.run(tens(size))).y.data];"""


@pytest.mark.parametrize("variants", [[adding("nonsense"), adding("rubbish"), DERIVING], [BROKEN_SETUP, DERIVING]])
def test_at_load(js, tmp_path, variants):
    build(tmp_path, variants)
    assert run(load(tmp_path), 10, 10, 10) == [10, 11, 14]
    assert with_model(js, tmp_path, f"{RUN} return run(3);") == [10, 11, 14]


def test_at_a_later_size(js, tmp_path):
    """JavaScript compiles what the typical size needs at load, and the rest in the run that wants it."""
    build(tmp_path, [adding(1, when=n > 8), adding("nonsense"), DERIVING])
    model = load(tmp_path)
    expected = [[11] * 9, [10, 11, 14], [11] * 9]
    assert [run(model, *[10] * size) for size in (9, 3, 9)] == expected
    assert with_model(js, tmp_path, f"{RUN} return [await run(9), await run(3), await run(9)];") == expected


def test_in_a_python_run(tmp_path):
    """As for the shaders of a kernel that runs in parts, which no load compiles."""
    build(tmp_path, [adding(1), DERIVING])
    model = load(tmp_path)
    shaders = model._executor.buffers.shaders
    del shaders.pipelines[0]
    compile_on_device = model._device.pipeline
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            model._device, "pipeline", lambda code, kinds: compile_on_device(code.replace("+ 1", "+ ?"), kinds)
        )
        assert run(model, 10, 10, 10) == [10, 11, 14]


@pytest.mark.parametrize(
    "variants", [[adding("rubbish"), adding("nonsense")], [adding("nonsense", may_give_way=False), adding(1)]]
)
def test_one_that_nothing_can_replace_is_an_error(js, tmp_path, variants):
    build(tmp_path, variants)
    with pytest.raises(DeviceError, match=r"(?s)shaders/.*\.wgsl.*nonsense"):
        load(tmp_path)
    with pytest.raises(JavaScriptError, match=r"(?s)DeviceError: shaders/.*\.wgsl.*nonsense"):
        with_model(js, tmp_path, "")


def test_the_last_variant_fails_at_a_later_size(js, tmp_path):
    build(tmp_path, [adding(1, when=n > 8), adding("nonsense")])
    refused, y = with_model(js, tmp_path, f"{RUN} return [await outcome(run(3)), await run(9)];")
    assert "DeviceError: shaders/" in refused
    assert y == [11] * 9
