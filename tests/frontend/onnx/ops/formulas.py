"""Many small formulas in one model, each beside numpy."""

import numpy as np

from tests.support import assert_close, compiled, model_from_text

CONSTANTS = {
    "zero": 0,
    "one": 1,
    "two": 2,
    "six": 6,
    "tiny": 1e-10,
    "huge": 1e30,
    "lowest": np.finfo("float32").min,
    "endless": np.inf,
}


def assert_formulas(signature, formulas, feed, rtol=1e-4, atol=1e-6, **weights):
    """One model with an output for each formula: statements that end by making `y`, and a function of the inputs."""
    outputs = ", ".join(f"y{i}" for i in range(len(formulas)))
    body = "\n".join(
        (text if "y =" in text else f"y = {text}").replace("y =", f"y{i} =").replace("$", f"t{i}_")
        for i, text in enumerate(formulas)
    )
    constants = {name: np.float32(value) for name, value in CONSTANTS.items() if name in body}
    with compiled(model_from_text(f"({signature}) => ({outputs}) {{ {body} }}", **constants, **weights)) as model:
        results = model.run(feed)
    wrong = []
    for i, (text, function) in enumerate(formulas.items()):
        with np.errstate(all="ignore"):
            expected = np.asarray(function(*feed.values()))
            is_single = expected.dtype.kind == "f" and "double" not in signature
            expected = expected.astype("float32") if is_single else expected
        try:
            assert_close(results[f"y{i}"], expected, rtol, atol, text)
        except AssertionError as error:
            wrong.append(str(error))
    assert not wrong, "\n".join(wrong)
