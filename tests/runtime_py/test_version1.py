"""Version 1 of the formats, frozen. Never rebuild these fixtures: a new version gets a folder of its own.

The bundle uses every command, every kind of buffer, a variant by feature, and a weight over a raw and a bfloat16 shard.
`main` applies `v * w**2 + len(v)` twice, and repeats the result `x[0] + extra` times. `append` keeps all its inputs.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support.web.hosts import JavaScriptError
from webgpu_compile.compiler.bundle.runtime_files import runtime_sources
from webgpu_compile.runtime import InputError, load

FIXTURES = Path(__file__).parents[1] / "fixtures" / "version1"
W = np.arange(1, 7, dtype="float32")
INPUTS = {"x": np.array([2, 0, 5, 1, 1, 3, 7]), "extra": np.array(1)}
SQUARES = np.resize(W**2, 7).astype("int64")
EXPECTED = np.tile((INPUTS["x"] * SQUARES + 7) * SQUARES + 7, (3, 1))
REFUSED = [([], "it has 0 elements"), ([1, -1], "node 'first'.*a value is negative")]
APPEND = """async (url, ...steps) => {
  const model = await (await import(url + "runtime/index.js")).load(url);
  try {
    for (const x of steps) var { y } = await model.run({ x }, { function: "append" });
    return y;
  } finally { model.dispose(); }
}"""


def assert_expected(outputs):
    np.testing.assert_array_equal(outputs["y"], EXPECTED, strict=True)
    np.testing.assert_array_equal(outputs["w"], W, strict=True)


def test_python_reads_the_bundle():
    with load(FIXTURES / "bundle") as model:
        assert_expected(model.run(INPUTS))
        for x, message in REFUSED:
            with pytest.raises(InputError, match=message):
                model.run(INPUTS | {"x": np.array(x, "int64")})
        model.run({"x": [1, 2]}, function="append")
        assert model.run({"x": np.arange(9)}, function="append")["y"].tolist() == [1, 2, *range(9)]


def test_javascript_reads_the_bundle(js, tmp_path):
    bundle = shutil.copytree(FIXTURES / "bundle", tmp_path / "bundle")
    (bundle / "runtime").mkdir()
    for name, code in runtime_sources().items():
        (bundle / "runtime" / name).write_bytes(code)
    assert_expected(js.run(bundle, INPUTS))
    for x, message in REFUSED:
        with pytest.raises(JavaScriptError, match=message):
            js.run(bundle, INPUTS | {"x": np.array(x, "int64")})
    assert js.call(APPEND, js.url(bundle), np.array([1, 2]), np.arange(9)).tolist() == [1, 2, *range(9)]


def test_its_cache_is_not_copied_at_every_step():
    held = set()
    with load(FIXTURES / "bundle") as model:
        for step in range(30):
            model.run({"x": [step]}, function="append")
            held.add(model.memory()["state"])
    assert held == {16, 32, 64, 128}
