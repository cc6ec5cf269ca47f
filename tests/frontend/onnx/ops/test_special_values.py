"""NaN, infinity, epsilons and large phases, which WGSL leaves to the driver, beside numpy and onnxruntime."""

import math

import numpy as np
import pytest

from tests.frontend.onnx.ops.formulas import assert_formulas
from tests.support import random_array

NAN, INF, LOWEST = np.nan, np.inf, np.finfo("float32").min
SPECIAL = np.float32([NAN, -NAN, INF, -INF, 0, -0.0, 1, -1, 0.5, -2.5, 7, 100, -100, 1e30, -1e30, LOWEST])


def soft_plus(x):
    return np.logaddexp(x.astype("float64"), 0)


def test_functions_of_special_values():
    named = {
        "Exp": np.exp, "Log": np.log, "Sqrt": np.sqrt, "Tanh": np.tanh, "Sin": np.sin, "Cos": np.cos, "Tan": np.tan,
        "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan, "Sinh": np.sinh, "Cosh": np.cosh, "Sign": np.sign,
        "Asinh": np.arcsinh, "Acosh": np.arccosh, "Atanh": np.arctanh, "Floor": np.floor, "Ceil": np.ceil,
        "Round": np.rint, "Reciprocal": np.reciprocal, "Erf": np.vectorize(math.erf), "Softplus": soft_plus,
        "Relu": lambda x: np.maximum(x, 0), "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "HardSigmoid": lambda x: np.clip(x * 0.2 + 0.5, 0, 1), "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
        "LeakyRelu": lambda x: np.where(x < 0, x * 0.01, x), "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
        "Mish": lambda x: x * np.tanh(soft_plus(x)),
    }  # fmt: skip
    formulas = {f"{op}(x)": function for op, function in named.items()}
    formulas |= {
        "Clip(x, zero, six)": lambda x: np.clip(x, 0, 6),
        "Clip(x, one, six)": lambda x: np.clip(x, 1, 6),
        "Clip(x, zero, one)": lambda x: np.clip(x, 0, 1),
        "PRelu(x, zero)": lambda x: np.where(x < 0, x * 0, x),
        "Pow(x, six)": lambda x: x**6,
    }
    assert_formulas("float[16] x", formulas, {"x": SPECIAL})


def test_pairs_of_special_values():
    formulas = {
        "Max(a, b)": np.maximum, "Min(a, b)": np.minimum, "Less(a, b)": np.less, "Equal(a, b)": np.equal,
        "GreaterOrEqual(a, b)": np.greater_equal, "Mul(a, b)": np.multiply, "Div(a, b)": np.divide,
        "Pow(a, b)": np.power, "Mod<fmod=1>(a, b)": np.fmod,
        "$c = Less(a, b) y = Not($c)": lambda a, b: ~(a < b),
        "$c = Equal(a, b) y = Not($c)": lambda a, b: a != b,
        "$c = Less(a, b) y = Where($c, a, b)": lambda a, b: np.where(a < b, a, b),
        "$c = GreaterOrEqual(a, b) y = Where($c, a, b)": lambda a, b: np.where(a >= b, a, b),
        "$c = Less(a, zero) y = Where($c, zero, a)": lambda a, b: np.where(a < 0, 0, a),
        "$c = Less(a, b) $f = Cast<to=1>($c) y = Mul($f, a)": lambda a, b: (a < b) * a,
        "Cast<to=9>(a)": lambda a, b: a != 0,
    }  # fmt: skip
    a, b = (each.ravel() for each in np.meshgrid(SPECIAL, SPECIAL))
    assert_formulas("float[256] a, float[256] b", formulas, {"a": a, "b": b})


def test_arithmetic_is_done_as_written():
    tiny, huge = np.float32(1e-10), np.float32(1e30)
    formulas = {
        "$q = Sub(one, x) $r = Add($q, tiny) y = Log($r)": lambda x: np.log((1 - x) + tiny),
        "$q = Sub(x, one) $r = Abs($q) $s = Add($r, tiny) y = Log($s)": lambda x: np.log(abs(x - 1) + tiny),
        "$q = Add(x, huge) y = Sub($q, huge)": lambda x: (x + huge) - huge,
        "$q = Add(x, one) y = Sub($q, x)": lambda x: (x + 1) - x,
        "$q = Mul(x, huge) y = Mul($q, huge)": lambda x: (x * huge) * huge,
        "$q = Sub(one, x) y = Mul($q, lowest)": lambda x: (1 - x) * LOWEST,
        "$q = Sub(one, x) $m = Mul($q, lowest) $h = Cast<to=10>($m) y = Cast<to=1>($h)": (
            lambda x: ((1 - x) * LOWEST).astype("float16")
        ),
        "$q = Exp(x) y = Log($q)": lambda x: np.log(np.exp(np.where(x == -100, -INF, x))),  # no subnormal floats
        "$q = Log(x) y = Exp($q)": lambda x: np.exp(np.log(x)),
        "$q = Sqrt(x) y = Mul($q, $q)": lambda x: np.sqrt(x) ** 2,
        "Sub(x, x)": lambda x: x - x,
        "Div(x, x)": lambda x: x / x,
        "Mul(x, zero)": lambda x: x * 0,
        "Equal(x, x)": lambda x: ~np.isnan(x),
        "Less(x, endless)": lambda x: x < INF,
    }
    assert_formulas("float[16] x", formulas, {"x": SPECIAL})


def test_phases_of_every_size():
    random = np.random.default_rng(0)
    sizes = 2.0 ** random.uniform(-8, 127.9, 4000) * random.choice([-1, 1], 4000)
    x = np.float32([*sizes, *(np.arange(1, 97) ** 3 * np.pi / 2)])
    formulas = {f"{f.__name__.title()}(x)": lambda x, f=f: f(x.astype("float64")) for f in (np.sin, np.cos, np.tan)}
    assert_formulas("float[4096] x", formulas, {"x": x}, rtol=1e-6, atol=0)


@pytest.mark.parametrize("length", [6, 3000])
def test_nan_passes_through_rows(length):
    x = random_array([5, length])
    x[0, 0] = x[1, -1] = x[2, 3] = x[2, 5] = NAN
    x[3, 2] = INF

    def softmax(x):
        powers = np.exp(x - x.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True)

    formulas = {
        "ReduceMax<keepdims=0>(x, axes)": lambda x: x.max(1),
        "ReduceMin<keepdims=0>(x, axes)": lambda x: x.min(1),
        "ReduceLogSumExp<keepdims=0>(x, axes)": lambda x: np.log(np.exp(x).sum(1)),
        "ArgMax<axis=1, keepdims=0>(x)": lambda x: x.argmax(1),
        "ArgMin<axis=1, keepdims=0>(x)": lambda x: x.argmin(1),
        "$p = Unsqueeze(x, axes) $v, y = MaxPool<kernel_shape=[2], strides=[2]>($p)": (
            lambda x: x.reshape(5, 1, -1, 2).argmax(3) + np.arange(0, x.size, 2).reshape(5, 1, -1)
        ),
        "Softmax(x)": softmax,
        "LogSoftmax(x)": lambda x: np.log(softmax(x)),
        "$p = Unsqueeze(x, axes) y = MaxPool<kernel_shape=[2], strides=[2]>($p)": (
            lambda x: x.reshape(5, 1, -1, 2).max(3)
        ),
    }
    assert_formulas(f"float[5,{length}] x", formulas, {"x": x}, axes=np.int64([1]))


def test_nan_passes_through_epilogues_and_scatters():
    x, w = random_array([8, 8]), random_array([8, 8], seed=1)
    x[1, 2] = NAN
    formulas = {
        "$p = MatMul(x, w) y = Relu($p)": lambda x: np.maximum(x @ w, 0),
        "$p = MatMul(w, x) y = Clip($p, zero, six)": lambda x: np.clip(w @ x, 0, 6),
        "$q, $s, $z = DynamicQuantizeLinear(x) y = DequantizeLinear($q, $s, $z)": lambda x: x + NAN,
        'ScatterElements<reduction="max">(w, places, x)': lambda x: np.vstack([np.maximum(w[0], x.max(0)), w[1:]]),
    }
    assert_formulas("float[8,8] x", formulas, {"x": x}, atol=1e-5, w=w, places=np.zeros((8, 8), "int64"))


def test_nan_passes_through_constants():
    formulas = {"$c = Relu(c) y = Add(x, $c)": lambda x: x + np.maximum(SPECIAL, 0), "Max(x, gap)": lambda x: x + NAN}
    assert_formulas("float[16] x", formulas, {"x": np.ones(16, "float32")}, c=SPECIAL, gap=np.float32(NAN))
