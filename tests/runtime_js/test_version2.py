"""Version 2 of model.json and the host program. Until it is released, this rewrites the fixture:

    python -m tests.runtime_js.test_version2

The bundle has a cache, three memory plans and two offers. It appends x, with 1 added to the first element.
"""

import dataclasses
import math
import shutil
from pathlib import Path

import numpy as np

from tests.runtime_js.test_memory import MB, adder, gpu, write_planned  # noqa: F401 (a fixture)
from webgpu_compile.compiler.bundle.runtime_files import runtime_sources
from webgpu_compile.runtime.bundle import read_description

BUNDLE = Path(__file__).parents[1] / "fixtures" / "version2" / "bundle"


def test_both_runtimes_read_the_bundle_under_every_plan(gpu, tmp_path):  # noqa: F811
    assert read_description(BUNDLE).version == 2
    bundle = shutil.copytree(BUNDLE, tmp_path / "bundle")
    (bundle / "runtime").mkdir()
    for name, code in runtime_sources().items():
        (bundle / "runtime" / name).write_bytes(code)
    for budget, derived in [(MB, 0), (None, 2 * MB), (math.inf, 4 * MB)]:
        with gpu.load(bundle, budget) as model:
            model.run({"x": np.int32([1, 2])})
            assert model.run({"x": np.arange(9, dtype="int32")})["y"].tolist() == [2, 2, 1, *range(1, 9)]
            assert model.memory()["derived"] == derived


if __name__ == "__main__":
    shutil.rmtree(BUNDLE, ignore_errors=True)
    write_planned(BUNDLE, has_cache=True, offers=[dataclasses.replace(adder("lean", 0), adapters=("another",))])
    shutil.rmtree(BUNDLE / "runtime")
