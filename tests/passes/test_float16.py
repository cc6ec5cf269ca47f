"""Which tensors are stored in fewer bits, and what becomes of values that do not fit."""

import functools

import numpy as np
import pytest

from tests.support.limits import small_bundle
from tests.support.models import model_from_text, random_array, random_inputs
from tests.support.reference import compiled, reference_outputs
from webgpu_compile.runtime import load
from webgpu_compile.runtime.errors import InputError, ModelError


def weights(*shape, seed=0, dtype="float32"):
    return (random_array(shape, seed=seed) / np.sqrt(shape[0])).astype("float16").astype(dtype)


def layers(dtype="float32", last=1.0):
    kind = "float" if dtype == "float32" else "float16"
    text = f"""({kind}[n,16] x) => (y) {{
        a = MatMul(x, u)  b = Relu(a)  c = MatMul(b, v)  d = Relu(c)  y = MatMul(d, w)
    }}"""
    u, v, w = weights(16, 256, dtype=dtype), weights(256, 256, dtype=dtype), weights(256, 8, dtype=dtype)
    return model_from_text(text, u=u * 8, v=v * 8, w=w * np.array(last, dtype))


def run(model, inputs, **keywords):
    with compiled(model, **keywords) as loaded:
        return loaded.run(inputs)["y"], loaded.memory()["activation"]


def assert_near(actual, expected, share=3e-3):
    np.testing.assert_allclose(actual.astype("float32"), expected, atol=share * abs(expected).max())


X = random_array([512, 16], "float16")
run_layers = functools.partial(run, gpu_classes="discrete")  # on one class, their tests have shaders in common


def test_only_a_float16_model_computes_in_float16_unless_asked():
    expected = reference_outputs(layers(), {"x": X.astype("float32")})["y"]
    exact, whole = run_layers(layers(), {"x": X.astype("float32")})
    assert_near(exact, expected, 1e-5)
    for dtype, compute in (("float32", "f16"), ("float16", None)):
        y, memory = run_layers(layers(dtype), {"x": X.astype(dtype)}, compute=compute)
        assert_near(y, expected)
        assert memory < 0.6 * whole
    assert run_layers(layers("float16"), {"x": X}, compute="f32")[1] == whole


def test_an_overflow_names_its_node_which_can_then_be_kept_in_float32():
    model, x = layers(), {"x": 600 * X.astype("float32")}
    with pytest.raises(InputError, match=r"(?s)'c' \(MatMul\).*does not fit float16.*--keep-f32 'c'"):
        run_layers(model, x, compute="f16")
    assert_near(run_layers(model, x, compute="f16", keep_f32=["c"])[0], reference_outputs(model, x)["y"])
    with pytest.raises(ModelError, match="has no node 'cc'"):
        run(model, x, compute="f16", keep_f32=["cc"])


def test_small_values_that_are_scaled_up_again_keep_their_digits():
    text = "(float16[n,64] x) => (y) { a = MatMul(x, small)  y = MatMul(a, large) }"
    one, x = np.eye(64, dtype="float16"), random_array([3, 64], "float16") / 512
    assert_near(run(model_from_text(text, small=one / 8192, large=one * 8192), {"x": x})[0], x, 0)


W, ONES, ROWS = weights(64, 64, dtype="float16"), np.ones(64, "float16"), random_array([64, 64], "float16")
MAGNIFIED = {
    "scaled down and up": (
        "a = MatMul(x, w)  b = Mul(a, s)  c = Mul(b, s)  d = MatMul(c, w)  e = Mul(d, t)  y = Mul(e, t)",
        {"s": np.float16(4e-4), "t": np.float16(900)},
        ROWS,
    ),
    "faint before a norm": (
        "a = MatMul(x, u)  b = Relu(a)  c = MatMul(b, u)  d = MatMul(c, w)  y = LayerNormalization<epsilon=0.0>(d, g)",
        {"u": W / 256, "g": ONES},
        ROWS / 64,
    ),
    "log of powers": ("a = MatMul(x, w)  p = Mul(a, a)  m = MatMul(p, u)  y = Log(m)", {"u": abs(W)}, ROWS / 4096),
    "a large bias": (
        "a = MatMul(x, w)  b = Add(a, big)  c = Relu(b)  d = MatMul(c, u)  y = Sub(d, big)",
        {"big": 2000 * ONES, "u": np.diag(ONES)},
        ROWS,
    ),
    "a variance": (
        "m = MatMul(x, u)  s = Mul(x, x)  q = MatMul(s, u)  mm = Mul(m, m)  y = Sub(q, mm)",
        {"u": np.kron(np.eye(8), np.full((8, 8), 1 / 8)).astype("float16")},
        ROWS + 30,
    ),
    "a mean before a norm": (
        "a = MatMul(x, u)  y = LayerNormalization(a, g)",
        {"u": np.diag(ONES) + np.roll(np.diag(ONES), 1, 0), "g": ONES},
        ROWS + 500,
    ),
    "tiny inputs": (
        "a = MatMul(x, w)  b = Relu(a)  c = MatMul(b, w)  d = MatMul(c, w)  y = LpNormalization(d)",
        {},
        ROWS * np.float16(2e-6),
    ),
    "a negated term": (
        "a = MatMul(x, w)  b = MatMul(x, u)  n = Neg(b)  y = Add(a, n)",
        {"u": W + W.T / 256},
        ROWS,
    ),
    "edges of a blur": (
        "a = MatMul(x, u)  b = Relu(a)  y = MatMul(b, v)",
        {"u": np.diag(ONES) + np.roll(np.diag(ONES), 1, 0), "v": np.diag(ONES) - np.roll(np.diag(ONES), 1, 0)},
        ROWS + 200,
    ),
    "a phase": ("a = MatMul(x, w)  b = Mul(a, t)  y = Sin(b)", {"t": np.float16(500)}, ROWS),
    "large scores": (
        "q = MatMul(x, w)  k = MatMul(q, w)  t = Transpose(k)  s = MatMul(q, t)  p = Softmax(s)  y = MatMul(p, x)",
        {},
        3 * ROWS,
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", MAGNIFIED)
def test_errors_that_a_model_would_magnify_do_not_arise(case):
    body, own, x = MAGNIFIED[case]
    own = own | ({"w": W} if ", w)" in body else {})
    wide = model_from_text(f"(float[64,64] x) => (y) {{ {body} }}", **{k: np.float32(v) for k, v in own.items()})
    y, _ = run(model_from_text(f"(float16[64,64] x) => (y) {{ {body} }}", **own), {"x": x})
    assert_near(y, reference_outputs(wide, {"x": x.astype("float32")})["y"], 1.5e-3)


def test_a_mask_stays_in_float32():
    text = """(float[n,64] x, float[n,64] m) => (y) {
        hidden = Mul(m, lowest)  s = MatMul(x, w)  t = Add(s, hidden)  p = Softmax(t)  q = Sigmoid(t)
        r = Add(p, q)  y = MatMul(r, w)
    }"""
    model = model_from_text(text, lowest=np.finfo("float32").min, w=weights(64, 64))
    inputs = {"x": random_array([9, 64]), "m": random_array([9, 64], "bool").astype("float32")}
    assert_near(run(model, inputs, compute="f16")[0], reference_outputs(model, inputs)["y"])


def test_a_long_residual_stream_keeps_its_small_additions():
    steps = " ".join(
        f"t{i} = MatMul(s{i}, w)  u{i} = Tanh(t{i})  v{i} = MatMul(u{i}, v)  s{i + 1} = Add(s{i}, v{i})"
        for i in range(12)
    )
    text = f"(float[n,32] s0) => (y) {{ {steps} y = Sub(s12, s0) }}"
    model = model_from_text(text, w=weights(32, 32) / 256, v=weights(32, 32, seed=1) / 16)
    inputs = {"s0": 500 * random_array([7, 32])}
    assert_near(run(model, inputs, compute="f16")[0], reference_outputs(model, inputs)["y"], 1e-2)


@pytest.mark.parametrize("first, second", [("Greater(x, zero)", "And"), ("QuantizeLinear(x, step, level)", "Max")])
def test_masks_and_8_bit_activations_are_bytes(first, second):
    text = f"""(float[n,64] x) => (y) {{
        a = {first}  t = Transpose(a)  b = Reshape(t, shape)  c = {second}(a, b)  d = Cast<to=1>(c)
        y = ReduceSum<keepdims=0>(d, axes)
    }}"""
    constants = {"zero": np.float32(0), "step": np.float32(0.02), "level": np.int8(0)}
    model = model_from_text(text, shape=np.array([-1, 64]), axes=np.array([1]), **constants)
    inputs = random_inputs(model, n=1027)
    y, memory = run(model, inputs)
    np.testing.assert_array_equal(y, reference_outputs(model, inputs)["y"])
    assert memory < 1.4 * inputs["x"].nbytes


def test_a_float16_model_goes_on_in_float32_after_an_overflow(caplog):
    with compiled(layers("float16", last=2**-6)) as loaded:
        for scale in (1, 600, 1):
            x = X * np.float16(scale)
            assert_near(
                loaded.run({"x": x})["y"], reference_outputs(layers(last=2**-6), {"x": x.astype("float32")})["y"]
            )
    assert caplog.text.count("'c' (MatMul)") == 1


def test_a_cache_of_float16_is_stored_so():
    def memory_after_steps(**keywords):
        text = """(float16[1,2,n,64] x, float16[1,2,length,64] past) => (y, present) {
            k = MatMul(x, w)  present = Concat<axis=2>(past, k)  t = Transpose<perm=[0,1,3,2]>(present)
            s = MatMul(x, t)  p = Softmax(s)  y = MatMul(p, present)
        }"""
        model = model_from_text(text, w=weights(64, 64, dtype="float16") / 8)
        past = np.zeros((1, 2, 0, 64), "float16")
        with compiled(model, state=True, **keywords) as loaded:
            for count in (301, 1):
                x = random_array([1, 2, count, 64], "float16")
                expected = reference_outputs(model, {"x": x, "past": past})
                assert_near(loaded.run({"x": x})["y"], expected["y"], 5e-3)
                past = expected["present"]
            return loaded.memory()["state"]

    assert memory_after_steps() <= 0.55 * memory_after_steps(compute="f32")


def test_packed_tensors_larger_than_a_binding(tmp_path):
    text = """(float[1,16,h,w] x, int64[n] i) => (y) {
        a = Conv<pads=[1,1,1,1]>(x, u)  b = Relu(a)  c = Conv(b, v)  d = MaxPool<kernel_shape=[2,2]>(c)
        e = Conv(d, v)  y = Gather<axis=2>(e, i)
    }"""
    model = model_from_text(text, u=weights(16, 16, 3, 3), v=weights(16, 16, 1, 1))
    inputs = {"x": random_array([1, 16, 83, 61]), "i": np.array([81, 0, 33, 34, 80])}
    with load(small_bundle(model, tmp_path, compute="f16", gpu_classes="discrete")) as loaded:
        assert sum("float16" in kernel.packs for kernel in loaded.description.kernels) == 4
        assert_near(loaded.run(inputs)["y"], reference_outputs(model, inputs)["y"])
