"""examples/upscale in real Chromium: tiles must add up to what onnxruntime makes of the whole picture."""

import numpy as np
import onnx
from PIL import Image

from tests.examples.building import AWKWARD_NAME, copy_example, make
from tests.support import model_from_text
from tests.support.reference import reference_outputs

# Real-ESRGAN in small. Its blurs would darken every tile's edges, where they meet the padding.
NETWORK = """(float[1,3,h,w] image) => (upscaled) {
    near = Conv<pads=[2,2,2,2], group=3>(image, blur)  both = Concat<axis=1>(image, near)  mixed = Conv(both, mix)
    active = LeakyRelu<alpha=0.2>(mixed)
    large = Resize<mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor">(active, , four)
    upscaled = Conv<pads=[2,2,2,2], group=3>(large, blur) }"""


def test_tiles_leave_no_seams(tmp_path, page, site):
    mix = np.hstack([np.eye(3) * 0.3, np.eye(3) * 0.7]).astype("float32")[:, :, None, None]
    weights = {"blur": np.full((3, 1, 5, 5), 1 / 25, "float32"), "mix": mix, "four": np.float32([1, 1, 4, 4])}
    model = model_from_text(NETWORK, opset=17, **weights)
    example = copy_example("upscale", tmp_path)
    onnx.save(model, path := example / f"{AWKWARD_NAME}.onnx")
    make(example, f"MODEL={path}")
    page.goto(site.url(example / "dist") + "index.html")
    page.get_by_text("Ready").wait_for()
    for width, height in [(251, 140), (37, 20)]:
        pixels = np.random.default_rng(0).integers(100, 256, (height, width, 3), "uint8")
        Image.fromarray(pixels).save(tmp_path / f"{width}.png")
        page.set_input_files("#file", tmp_path / f"{width}.png")
        page.get_by_text(f"to {4 * width} × {4 * height}").wait_for()
        with page.expect_download() as download:
            page.click("#save")
        found = np.asarray(Image.open(download.value.path()), "float32")
        whole = reference_outputs(model, {"image": pixels.transpose(2, 0, 1)[None] / np.float32(255)})["upscaled"]
        assert (found[..., 3] == 255).all()
        inner = np.s_[:, :] if width > 128 else np.s_[:-10, :-10]  # beyond a small picture is filling, not padding
        assert np.abs(found[..., :3] - 255 * whole[0].transpose(1, 2, 0))[inner].max() < 3
