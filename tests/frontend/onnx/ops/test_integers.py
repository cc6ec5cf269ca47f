"""Integer arithmetic is exact, and an error that names the node where it has no result."""

import numpy as np
import pytest

from tests.frontend.onnx.ops.checks import assert_row_is_refused, floats, ints, row
from tests.support import assert_close, compiled, model_from_text, one_node_model
from webgpu_compile.runtime.errors import Error

INT32 = {"dtype": "int32"}


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (row("Div", [ints(7, 7), ints(1, 0)]), "divided by zero"),
        (row("Div", [ints(7, dtype="uint8")], [ints(0, dtype="uint8")]), "divided by zero"),
        (row("Div", [], [ints(7), ints(0)]), "divided by zero"),
        (row("Mod", [ints(7, **INT32), ints(0, **INT32)]), "divided by zero"),
        (row("Pow", [ints(0, **INT32), ints(-1, **INT32)]), "divided by zero"),
        (row("Div", [ints(-(2**31), **INT32), ints(-1, **INT32)]), "does not fit int32"),
        (row("Div", [], [ints(-(2**31), **INT32), ints(-1, **INT32)]), "does not fit int32"),
        (row("Div", [ints(-(2**63)), ints(-1)]), "does not fit int64"),
        (row("Cast", [floats(1, np.nan)], to=7), "NaN has no value as int64"),
        (row("Cast", [floats(np.nan)], to=2), "NaN has no value as uint8"),
        (row("Cast", [floats(3e9)], to=6), "beyond the range of int32"),
        (row("Cast", [], [floats(np.nan)], to=6), "nan has no value as int32"),
    ],
)
def test_what_has_no_result_is_an_error(case, reason):
    assert_row_is_refused(case, reason)


def test_the_host_checks_too():
    text = """(float[n] x, float[1] f) => (y) {
        size = Shape(x)  less = Sub(size, three)  some = Abs(less)  part = Div(six, some)
        whole = Cast<to=7>(f)  total = Add(part, whole)
        y = ConstantOfShape(total) }"""
    with compiled(model_from_text(text, six=ints(6), three=ints(3))) as model:
        assert model.run({"x": floats(1, 2), "f": floats(1.5)})["y"].shape == (7,)
        with pytest.raises(Error, match=r"\(Div\).*divided by zero"):
            model.run({"x": floats(1, 2, 3), "f": floats(1.5)})
        with pytest.raises(Error, match=r"\(Cast\).*NaN"):
            model.run({"x": floats(1), "f": floats(np.nan)})


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_integer_powers_are_exact(dtype):
    base, exponent = ints(7, 3, -5, 46339, 2, 1, -1, 0, **INT32), np.array([11, 19, 13, 2, -1, -3, -3, 0], dtype)
    expected = ints(7**11, 3**19, -(5**13), 46339**2, 0, 1, -1, 1, **INT32)
    with compiled(one_node_model("Pow", [base, exponent])) as model:
        assert_close(model.run({"x": base, "x1": exponent})["y"], expected)
