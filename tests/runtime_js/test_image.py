"""Pictures on the GPU, beside Pillow on the CPU."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.web.hosts import JavaScriptError
from webgpu_compile.compiler.pictures import PictureOptions, read_picture

PACKAGE = Path(__file__).parents[2] / "runtime_js"
RGBA = np.random.default_rng(0).integers(0, 256, (30, 50, 4), "uint8")
OPAQUE = np.dstack([RGBA[..., :3], np.full((30, 50), 255, "uint8")])
START = """
  const { imageToTensor, bindCanvas } = await import(url + "image.js");
  const device = await (await navigator.gpu.requestAdapter()).requestDevice();
  const pixels = { data: rgba.data, height: rgba.shape[0], width: rgba.shape[1] };
"""
CONVERT = f"""async (url, rgba, cases) => {{ {START}
  const tensors = [];
  for (const options of cases) tensors.push(await (await imageToTensor(device, pixels, options)).read());
  device.destroy();
  return tensors;
}}"""
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
CASES = [
    ([1, 3, 30, 50], {}),
    ([1, 3, 7, 9], {"width": 9, "height": 7, **IMAGENET}),
    ([1, 3, 12, 12], {"width": 12, "height": 12, "resize": "crop"}),
    ([1, 41, 77, 4], {"width": 77, "height": 41, "channels": 4, "layout": "nhwc"}),
    ([1, 1, 20, 5], {"width": 5, "height": 20, "channels": 1, "resize": "crop"}),
    ([1, 3, 30, 50], {"dtype": "uint8"}),
]


def test_matches_pillow(js, tmp_path):
    Image.fromarray(RGBA).save(tmp_path / "a.png")
    tensors = js.call(CONVERT, js.url(PACKAGE), RGBA, [options for _, options in CASES])
    for actual, (shape, options) in zip(tensors, CASES, strict=True):
        settings = PictureOptions(**{key: options[key] for key in ("resize", "mean", "std") if key in options})
        expected = read_picture(tmp_path / "a.png", shape, options.get("dtype", "float32"), settings)
        np.testing.assert_allclose(actual, expected, atol=2e-5, strict=True, err_msg=str(options))


def test_a_region_is_cut_exactly(deno):
    options = {"region": {"x": 7, "y": 5, "width": 20, "height": 25}, "layout": "nhwc", "dtype": "uint8"}
    [tensor] = deno.call(CONVERT, deno.url(PACKAGE), OPAQUE, [options])
    np.testing.assert_array_equal(tensor[0], OPAQUE[5:, 7:27, :3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channels": 2}, "channels is 2"),
        ({"mean": [0, 1]}, "mean and std"),
        ({"width": 1.5}, "whole numbers"),
        ({"region": {"x": 40, "y": 0, "width": 20, "height": 5}}, "not within 50x30"),
    ],
)
def test_refusals(deno, options, message):
    with pytest.raises(JavaScriptError, match=f"InputError.*{message}"):
        deno.call(CONVERT, deno.url(PACKAGE), RGBA, [options])


def test_images_bitmaps_canvases_and_video_frames(chromium):
    script = f"""async (url, rgba) => {{ {START}
      const canvas = new OffscreenCanvas(pixels.width, pixels.height);
      canvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(pixels.data), pixels.width), 0, 0);
      const image = Object.assign(new Image(5, 5), {{ src: URL.createObjectURL(await canvas.convertToBlob()) }});
      await image.decode();
      const sources = [canvas, image, await createImageBitmap(canvas), new VideoFrame(canvas, {{ timestamp: 0 }})];
      const options = {{ layout: "nhwc", dtype: "uint8" }};
      return Promise.all(sources.map(async (source) => (await imageToTensor(device, source, options)).read()));
    }}"""
    for tensor in chromium.call(script, chromium.url(PACKAGE), OPAQUE):
        np.testing.assert_array_equal(tensor[0], OPAQUE[..., :3])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (IMAGENET, OPAQUE[..., :3]),
        ({"layout": "nhwc", "dtype": "uint8"}, OPAQUE[..., :3]),
        ({"channels": 1}, (OPAQUE[..., :3] @ [0.299, 0.587, 0.114])[..., None].repeat(3, -1)),
    ],
)
def test_a_canvas_shows_a_tensor_with_no_read_back_and_clears(chromium, options, expected):
    script = f"""async (url, rgba, options) => {{ {START}
      GPUBuffer.prototype.mapAsync = () => {{ throw new Error("a read back"); }};
      globalThis.view = bindCanvas(device, document.body.appendChild(document.createElement("canvas")));
      const tensor = await imageToTensor(device, pixels, options);
      await view.show(tensor, options);
      tensor.dispose();
    }}"""

    def screenshot():
        return np.asarray(Image.open(io.BytesIO(chromium.page.locator("canvas").screenshot())).convert("RGB"))

    chromium.call(script, chromium.url(PACKAGE), OPAQUE, options)
    np.testing.assert_allclose(screenshot(), expected, atol=0.6)
    chromium.call("() => view.clear()")
    assert (screenshot() == 255).all()
