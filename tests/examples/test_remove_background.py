"""examples/remove-background in Deno, on a small quantised IS-Net."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from benchmarks import isnet
from tests.examples.building import AWKWARD_NAME, ENVIRONMENT, copy_example, make
from tests.support.reference import reference_outputs

DENO = ["deno", "run", "--quiet", "--allow-read", "--allow-write", "--allow-env", "main.js"]
MODEL = f"{AWKWARD_NAME}.onnx"
OLDEST_DENO = "2.6.10"


@pytest.fixture
def example(tmp_path):
    example = copy_example("remove-background", tmp_path)
    isnet.write(example / MODEL, side=32, encoder=((3, 4, 8), (2, 4, 8)), decoder=((2, 4, 8),))
    return example


def check_cutout(command, folder, model):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 4, 3), "uint8").repeat(8, 0).repeat(8, 1)
    Image.fromarray(pixels).save(folder / "in.png")
    subprocess.run([*command, "in.png", "out.png"], cwd=folder, env=ENVIRONMENT, check=True)

    feed = {"input": pixels.transpose(2, 0, 1)[None] / np.float32(255) - 0.5}
    mask = reference_outputs(model, feed)["output"][0, 0]
    found = np.asarray(Image.open(folder / "out.png"))
    np.testing.assert_array_equal(found[..., :3], pixels)
    # An activation on the edge of two 8-bit levels may round either way.
    assert np.abs(found[..., 3] - 255 * (mask - mask.min()) / np.ptp(mask)).mean() < 2

    missing = subprocess.run(
        [*command, "none.png", "out.png"], cwd=folder, env=ENVIRONMENT, capture_output=True, check=False
    )
    assert missing.returncode == 1
    assert b"none.png" in missing.stderr


def test_the_alpha_channel_is_onnxruntimes_mask(example):
    make(example, f"MODEL={MODEL}")
    check_cutout(DENO, example, example / MODEL)
    checked = ["main.js", *(example / "dist/runtime").glob("*.ts")]  # as by `deno compile --include dist`
    subprocess.run(["deno", "check", *checked], cwd=example, env=ENVIRONMENT, check=True)


@pytest.mark.models  # `deno compile` downloads its runtime, unless DENORT_BIN names it
def test_the_oldest_deno_makes_an_executable_that_needs_no_other_file(example, tmp_path):
    deno = tmp_path / "deno"
    subprocess.run([sys.executable, "-m", "pip", "install", "--target", deno, f"deno=={OLDEST_DENO}"], check=True)
    search_path = os.pathsep.join([str(deno / "bin"), ENVIRONMENT["PATH"]])
    make(example, "remove-background", f"MODEL={MODEL}", f"PATH={search_path}")
    executable = (example / "remove-background").rename(tmp_path / "executable")
    model = (example / MODEL).rename(tmp_path / MODEL)
    shutil.rmtree(example)
    check_cutout([executable], tmp_path, model)
