import io

import numpy as np
import pytest
from PIL import Image, ImageCms

from tests.support.pictures import ADOBE_RGB, formula, png, rgb_profile, table, table_profile
from webgpu_compile.compiler.tools.tensors.pictures import PictureOptions, read_picture, write_picture
from webgpu_compile.runtime.errors import InputError

PLAIN = PictureOptions()
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), "uint8")


def saved(path, pixels, **keywords):
    Image.fromarray(np.asarray(pixels)).save(path, **keywords)
    return path


@pytest.mark.parametrize(("suffix", "tolerance"), [(".png", 0), (".webp", 3), (".JPG", 3)])
def test_formats(tmp_path, suffix, tolerance):
    pixels = np.full((16, 16, 3), (200, 100, 50), "uint8")
    path = tmp_path / f"picture{suffix}"
    write_picture(path, pixels[None], PLAIN)
    np.testing.assert_allclose(read_picture(path, [1, 16, 16, 3], "uint8", PLAIN)[0], pixels, atol=tolerance)


def test_mean_and_deviation_apply_by_channel_and_writing_undoes_them(tmp_path):
    options = PictureOptions(mean=(0.1, 0.2, 0.3), std=(0.5, 0.25, 2))
    tensor = read_picture(saved(tmp_path / "a.png", PIXELS), [None, 3, None, None], "float32", options)
    np.testing.assert_allclose(tensor[0].transpose(1, 2, 0), (PIXELS / 255 - options.mean) / options.std, atol=1e-6)
    write_picture(tmp_path / "b.png", tensor, options)
    np.testing.assert_array_equal(Image.open(tmp_path / "b.png"), PIXELS)


@pytest.mark.parametrize(("value", "warns"), [(1.1, False), (200.0, True), (-1.0, True), (255, False), (256, True)])
def test_an_output_of_another_scale_is_not_clipped_unseen(tmp_path, caplog, value, warns):
    write_picture(tmp_path / "a.png", np.full((2, 2), value), PLAIN)
    assert ("clipped" in caplog.text) == warns


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # turn it clockwise to view it
    tensor = read_picture(saved(tmp_path / "a.png", PIXELS, exif=exif), [None, None, 3], "uint8", PLAIN)
    np.testing.assert_array_equal(tensor, np.rot90(PIXELS, -1))


@pytest.mark.parametrize(
    ("pixel", "channels", "expected"),
    [
        (np.uint8(90), 3, [90, 90, 90]),
        (np.uint16(90 * 257), 3, [90, 90, 90]),
        (np.uint8([255, 0, 0]), 1, [76]),
        (np.uint8([255, 0, 0]), 4, [255, 0, 0, 255]),
        (np.uint8([0, 0, 255, 51]), 3, [204, 204, 255]),  # on white
        (np.uint8([0, 0, 255, 51]), 4, [0, 0, 255, 51]),
        (np.uint8([0, 51]), 1, [204]),
    ],
)
def test_grey_and_alpha(tmp_path, pixel, channels, expected):
    tensor = read_picture(saved(tmp_path / "a.png", [[pixel]]), [1, channels, 1, 1], "uint8", PLAIN)
    assert tensor.ravel().tolist() == expected


def test_crop_keeps_the_centre(tmp_path):
    tensor = read_picture(saved(tmp_path / "a.png", PIXELS), [6, 6, 3], "uint8", PictureOptions("crop"))
    np.testing.assert_array_equal(tensor, PIXELS[:, 2:8])


@pytest.mark.parametrize(
    ("keep", "shape", "options", "message"),
    [
        (100, [1, 3, 4, 4], PLAIN, "cannot read the picture"),
        (0, [1, 3, 4, 4], PLAIN, "cannot read the picture"),
        (None, [1, 128], PLAIN, "is not one picture"),
        (None, [2, 3, 8, 8], PLAIN, "is not one picture"),
        (None, [1, 3, 8, 8], PictureOptions(mean=(0, 0)), "2 numbers"),
    ],
)
def test_refusals(tmp_path, keep, shape, options, message):
    path = saved(tmp_path / "a.png", PIXELS)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match=message):
        read_picture(path, shape, "float32", options)


def test_a_low_picture_keeps_the_declared_layout(tmp_path):
    write_picture(tmp_path / "new/a.png", PIXELS[:4], PLAIN, [None, None, 3])
    np.testing.assert_array_equal(Image.open(tmp_path / "new/a.png"), PIXELS[:4])


@pytest.mark.parametrize("dtype", ["int8", "bool"])
def test_a_type_that_cannot_hold_the_levels_is_refused(tmp_path, dtype):
    with pytest.raises(InputError, match="cannot hold"):
        read_picture(saved(tmp_path / "a.png", PIXELS), [None, None, 3], dtype, PLAIN)


def test_the_transparent_level_of_16_bit_grey_becomes_white(tmp_path):
    path = saved(tmp_path / "a.png", np.array([[0, 13107]], "uint16"), transparency=0)
    np.testing.assert_allclose(read_picture(path, [1, None, None], "float32", PLAIN).ravel(), [1, 0.2], atol=1e-6)


def levels_of(folder, content, channels=3):
    (folder / "a.png").write_bytes(content)
    return read_picture(folder / "a.png", [None, None, channels], "float32", PLAIN)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16_bits_are_kept_and_turned_upright(tmp_path, channels):
    samples = np.random.default_rng(0).integers(0, 65536, (6, 10, channels), "uint16")
    exif = Image.Exif()
    exif[0x0112] = 6
    rgba = np.dstack([samples, np.full((6, 10), 65535)])[..., [0, 0, 0, 1] if channels < 3 else [0, 1, 2, 3]]
    levels = levels_of(tmp_path, png(samples, eXIf=exif.tobytes()[6:]), 4)
    np.testing.assert_array_equal(np.rint(levels * 65535), np.rot90(rgba, -1))


def test_the_transparent_colour_of_16_bits(tmp_path):
    levels = levels_of(tmp_path, png(np.uint16([[[1, 2, 3], [1, 2, 4]]]), tRNS=bytes([0, 1, 0, 2, 0, 3])), 4)
    assert levels[0, :, 3].tolist() == [0, 1]


@pytest.mark.parametrize(
    "profile",
    [
        rgb_profile(),
        rgb_profile(ADOBE_RGB, table([563])),
        rgb_profile(curve=table(np.linspace(0, 1, 64) ** 2 * 65535)),
        rgb_profile(curve=formula(1, 2, 1.1, -0.1)),
        rgb_profile(curve=formula(2, 2, 1, -0.1, 0.05)),
        rgb_profile(curve=formula(4, 2, 0.9, 0, 0.2, 0.25, 0.02, 0.01)),
    ],
    ids=range(6),
)
def test_profiles_as_littlecms_applies_them(tmp_path, profile):
    srgb, exact = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOOPTIMIZE
    expected = ImageCms.profileToProfile(Image.fromarray(PIXELS), io.BytesIO(profile), srgb, 1, flags=exact)
    for samples in (PIXELS, PIXELS * np.uint16(257)):
        np.testing.assert_allclose(levels_of(tmp_path, png(samples, iCCP=profile)) * 255, expected, atol=0.75)


def test_inks_follow_their_profile(tmp_path):
    Image.new("CMYK", (8, 8), (0, 0, 0, 255)).save(tmp_path / "a.jpg", icc_profile=table_profile(4))
    # The table gives this ink a lightness of 20 and no hue, which is 48.3 in sRGB.
    np.testing.assert_allclose(read_picture(tmp_path / "a.jpg", [8, 8, 3], "uint8", PLAIN), 48.3, atol=1)


def test_an_srgb_profile_moves_no_level(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    np.testing.assert_array_equal(levels_of(tmp_path, png(PIXELS, iCCP=profile)), levels_of(tmp_path, png(PIXELS)))


@pytest.mark.parametrize("chunks", [{"cICP": bytes([9, 16, 0, 1])}, {"iCCP": table_profile(3)}])
def test_colours_that_cannot_be_followed_are_refused(tmp_path, chunks):
    with pytest.raises(InputError, match="convert the picture to sRGB"):
        levels_of(tmp_path, png(PIXELS.astype("uint16"), **chunks))
