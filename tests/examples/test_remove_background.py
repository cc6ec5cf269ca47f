"""examples/remove-background in Deno, on a small quantised IS-Net."""

import subprocess

import numpy as np
from PIL import Image

from benchmarks import isnet
from tests.examples.building import ENVIRONMENT, copy_example, make
from tests.support.reference import reference_outputs

DENO = ["deno", "run", "--quiet", "--allow-read", "--allow-write", "--allow-env", "main.js"]


def test_the_alpha_channel_is_onnxruntimes_mask(tmp_path):
    example = copy_example("remove-background", tmp_path)
    isnet.write(example / "small.onnx", side=32, encoder=((3, 4, 8), (2, 4, 8)), decoder=((2, 4, 8),))
    make(example, "MODEL=small.onnx")
    pixels = np.random.default_rng(0).integers(0, 256, (4, 4, 3), "uint8").repeat(8, 0).repeat(8, 1)
    Image.fromarray(pixels).save(example / "in.png")
    subprocess.run([*DENO, "in.png", "out.png"], cwd=example, env=ENVIRONMENT, check=True)

    feed = {"input": pixels.transpose(2, 0, 1)[None] / np.float32(255) - 0.5}
    mask = reference_outputs(example / "small.onnx", feed)["output"][0, 0]
    found = np.asarray(Image.open(example / "out.png"))
    np.testing.assert_array_equal(found[..., :3], pixels)
    # An activation on the edge of two 8-bit levels may round either way.
    assert np.abs(found[..., 3] - 255 * (mask - mask.min()) / np.ptp(mask)).mean() < 2

    missing = subprocess.run(
        [*DENO, "none.png", "out.png"], cwd=example, env=ENVIRONMENT, capture_output=True, check=False
    )
    assert missing.returncode == 1
    assert b"none.png" in missing.stderr
