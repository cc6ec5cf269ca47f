"""What `run` takes and refuses. One model passes an input of each type through the GPU."""

import numpy as np
import pytest

from tests.host.programs import build_steps
from webgpu_compile.compiler.ir import expr
from webgpu_compile.compiler.ir.program import Input, Output
from webgpu_compile.runtime import InputError, load

TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()  # noqa: SIM905
EMPTY = {name: np.zeros((0, 0), name) for name in TYPES}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("types")
    shapes = {name: (expr.symbol(f"{name}_rows"), expr.symbol(f"{name}_columns")) for name in TYPES}
    inputs = [Input(name, name, shapes[name], name) for name in TYPES]
    build_steps(folder, inputs, [Output(name, name, shapes[name], name) for name in TYPES], [])
    with load(folder) as loaded:
        yield loaded


@pytest.mark.parametrize(
    "dtype, given",
    [
        ("bool", np.array([[True, False, True]])),
        ("int8", np.array([[-128, 127, 0]], "int8")),
        ("int16", np.array([[-32768, 32767]], "int16")),
        ("uint8", np.array([[255, 0, 7]], "uint8")),
        ("uint16", np.array([[65535]], "uint16")),
        ("int64", np.array([[-(2**31), 2**31 - 1]])),
        ("uint32", np.array([[2**32 - 1]], "uint32")),
        ("uint64", np.array([[2**32 - 1]], "uint64")),
        ("float16", np.array([[65504, -6e-8, np.inf]], "float16")),
        ("float64", np.array([[0.5, -np.inf, np.nan]])),
        ("float32", np.array([[0.1, 1e38]])),
        ("float32", np.array([[1, -(2**24)]])),
        ("float32", np.asfortranarray(np.arange(6, dtype="float32").reshape(2, 3))),
        ("float32", np.arange(12, dtype=">f4").reshape(3, 4)[::-1, ::2]),
        ("int64", np.asfortranarray(np.arange(6, dtype=">i8").reshape(2, 3))),
        ("int64", np.broadcast_to(np.int32(7), (2, 2))),
        ("int64", [[1, 2], [3, 4]]),
        ("int32", [[2.0]]),
        ("bool", [[0, 1]]),
        ("int32", np.zeros((3, 0))),
    ],
)
@pytest.mark.parametrize("keep_on_gpu", [False, True])
def test_keeps_values(model, dtype, given, keep_on_gpu):
    output = model.run(EMPTY | {dtype: given}, outputs=[dtype], keep_on_gpu=keep_on_gpu)[dtype]
    np.testing.assert_array_equal(output.read() if keep_on_gpu else output, np.array(given, dtype), strict=True)


@pytest.mark.parametrize(
    "dtype, given, message",
    [
        ("int64", [[1, 2**31]], "its value 2147483648 does not fit int32"),
        ("uint64", np.array([[2**32]], "uint64"), "its value 4294967296 does not fit uint32"),
        ("float64", [[1e300]], "its value 1e\\+300 does not fit float32"),
        ("float32", [[1e300]], "it has the type float64, but the model takes float32"),
        ("float32", [[2**24 + 1]], "cannot hold its value 16777217"),
        ("float16", [[1e5]], "cannot hold its value 100000"),
        ("int64", [[2.5]], "cannot hold its value 2.5"),
        ("int64", [[np.nan]], "cannot hold its value nan"),
        ("int64", np.array([[2**63]], "uint64"), "cannot hold"),
        ("uint32", np.array([[-1]], "int32"), "cannot hold its value -1"),
        ("int8", [[128]], "cannot hold its value 128"),
        ("bool", [[2]], "cannot hold its value 2"),
        ("float32", [["1"]], "it has the type <U1"),
        ("float32", [[1j]], "it has the type complex128"),
        ("float32", None, "it has the type object"),
        ("float32", [[1], [1, 2]], "it is not an array"),
        ("float32", [1.0], r"it has the shape \[1\], but the model takes \[float32_rows, float32_columns\]"),
    ],
)
def test_refuses_values(model, dtype, given, message):
    with pytest.raises(InputError, match=f"input '{dtype}': .*{message}") as caught:
        model.run(EMPTY | {dtype: given})
    assert caught.value.remedy


@pytest.mark.parametrize(
    "inputs, keywords, message",
    [
        (EMPTY | {"flaot32": [[1]]}, {}, "no input 'flaot32'\ndid you mean 'float32'"),
        ({name: EMPTY[name] for name in TYPES[1:]}, {}, "the input 'bool' is missing"),
        (list(EMPTY.values()), {}, "not a dictionary"),
        (EMPTY, {"outputs": ["boool"]}, "no output 'boool'\ndid you mean 'bool'"),
        (EMPTY, {"keep_on_gpu": ["nothing"]}, "no output 'nothing'"),
        (EMPTY, {"function": "mian"}, "no function 'mian'\ndid you mean 'main'"),
    ],
)
def test_refuses_names(model, inputs, keywords, message):
    with pytest.raises(InputError, match=message):
        model.run(inputs, **keywords)


def test_outputs_are_the_callers_own(model):
    first = model.run(EMPTY | {"float32": [[1]]})["float32"]
    model.run(EMPTY | {"float32": [[2]]})
    first += 10
    assert first.tolist() == [[11]]
