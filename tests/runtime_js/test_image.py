"""Pictures on the GPU, beside Pillow on the CPU."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.pictures import grey_profile, png, rgb_profile, table, table_profile
from tests.support.web.hosts import JavaScriptError
from webgpu_compile.compiler.tools.tensors.pictures import PictureOptions, read_picture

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


def test_an_image_with_srcset_is_read_whole(chromium, tmp_path):
    Image.fromarray(OPAQUE).save(tmp_path / "a.png")
    script = f"""async (url, rgba, file) => {{ {START}
      const tensors = [];
      for (const density of [2, 0.5]) {{
        const image = Object.assign(new Image(), {{ srcset: `${{file}} ${{density}}x` }});
        await image.decode();
        for (const region of [undefined, {{ x: 10 / density, y: 0, width: 40 / density, height: 20 / density }}]) {{
          tensors.push(await (await imageToTensor(device, image, {{ layout: "nhwc", dtype: "uint8", region }})).read());
        }}
      }}
      return tensors;
    }}"""
    tensors = chromium.call(script, chromium.url(PACKAGE), OPAQUE, chromium.url(tmp_path) + "a.png")
    for tensor, expected in zip(tensors, [OPAQUE, OPAQUE[:20, 10:]] * 2, strict=True):
        np.testing.assert_array_equal(tensor[0], expected[..., :3])


def test_the_page_and_the_shell_see_the_same_colours(chromium, tmp_path):
    rgb, p3 = RGBA[..., :3], rgb_profile()
    primaries = struct.pack(">8I", 34570, 35850, 73470, 26530, 15960, 84040, 3660, 10)
    files = {
        "p3": png(RGBA, iCCP=p3),
        "deep": png(rgb * np.uint16(256) + OPAQUE[::-1, :, :3]),
        "grey": png(rgb[..., :1], iCCP=grey_profile(table([256]))),
        "misfit": png(rgb, iCCP=grey_profile(table([256]))),
        "table": png(rgb, iCCP=table_profile(3)),
        "coded": png(rgb, cICP=bytes([9, 1, 0, 1]), iCCP=p3),
        "linear": png(rgb, gAMA=struct.pack(">I", 100000)),
        "usual": png(rgb, gAMA=struct.pack(">I", 45455)),
        "primaries": png(rgb, gAMA=struct.pack(">I", 55556), cHRM=primaries),
    }
    for name, content in files.items():
        (tmp_path / f"{name}.png").write_bytes(content)
    Image.fromarray(rgb).save(tmp_path / "p3.webp", lossless=True, icc_profile=p3)
    Image.fromarray(rgb).save(tmp_path / "p3.jpg", subsampling=0, icc_profile=p3)
    exif = Image.Exif()
    exif[0x0112] = 6  # turn it clockwise to view it
    for suffix in ("jpg", "png", "webp"):
        Image.fromarray(rgb).save(tmp_path / f"turned.{suffix}", lossless=True, subsampling=0, exif=exif)
    script = f"""async (url, rgba, files) => {{ {START}
      const sources = files.map((src) => Object.assign(new Image(), {{ src }}));
      await Promise.all(sources.map((image) => image.decode()));
      sources.push(new ImageData(new Uint8ClampedArray(pixels.data), 50, 30, {{ colorSpace: "display-p3" }}));
      return Promise.all(sources.map(async (source) => (await imageToTensor(device, source)).read()));
    }}"""
    paths = sorted(tmp_path.iterdir())
    tensors = chromium.call(script, chromium.url(PACKAGE), RGBA, [chromium.url(tmp_path) + path.name for path in paths])
    for tensor, path in zip(tensors, [*paths, tmp_path / "p3.png"], strict=True):
        expected = read_picture(path, [1, 3, None, None], "float32", PictureOptions())
        steps = 0.25 if path.stem == "deep" else 1.5  # of 8 bits: the two may each round to them
        np.testing.assert_allclose(tensor, expected, atol=steps / 255, err_msg=path.name)


def test_a_video_frame_with_wide_pixels_is_read_whole(chromium):
    script = f"""async (url, rgba) => {{ {START}
      const size = {{ codedWidth: pixels.width, codedHeight: pixels.height, displayWidth: 100, displayHeight: 30 }};
      const frame = new VideoFrame(pixels.data, {{ format: "RGBA", timestamp: 0, ...size }});
      return (await imageToTensor(device, frame, {{ width: 2, height: 1, dtype: "uint8", channels: 1 }})).read();
    }}"""
    halves = np.full((30, 50, 4), 255, "uint8")
    halves[:, :25, :3] = 0
    # The filter of each half reaches into the other with a seventh of its weight.
    np.testing.assert_allclose(chromium.call(script, chromium.url(PACKAGE), halves).ravel(), [36.4, 218.6], atol=1)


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
