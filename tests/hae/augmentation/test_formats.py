"""A new image is stored as its reference is, and loses nothing that the reference holds."""

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from hae.augmentation.formats import read_reference
from hae.data.images import read_whole
from hae.edits.fields import affine_field
from tests.hae.pictures import blobs

RGB = np.asarray(blobs(0))
MIRROR = affine_field(torch.tensor([[-1.0, 0, 0], [0, 1, 0]]))


def mirrored(path):
    output = path.with_stem("new")
    read_reference(path).write_edited(MIRROR, output)
    return output


def rgba(path):
    """With nothing under its transparent pixels."""
    values = np.asarray(Image.open(path).convert("RGBA"), float)
    return values * (values[..., 3:] > 0)


@pytest.mark.parametrize("colours", [8, 200])
@pytest.mark.parametrize("name", ["keyed.gif", "keyed.png", "alpha.tif"])
def test_a_palette_image_with_transparency_shows_its_picture(tmp_path, name, colours):
    image = blobs(0).quantize(colours)
    if name == "alpha.tif":
        image.putalpha(Image.linear_gradient("L").resize(image.size))
        image.save(tmp_path / name)
    else:
        image.save(tmp_path / name, transparency=0)
    output = mirrored(tmp_path / name)
    assert Image.open(output).mode == image.mode
    assert np.abs(rgba(output) - rgba(tmp_path / name)[:, ::-1]).mean() < 1


@pytest.mark.parametrize("quality", [40, 95])
def test_a_jpeg_tiff_and_a_lossy_webp_keep_their_quality(tmp_path, quality):
    noisy = Image.fromarray(RGB // 2 + np.random.default_rng(0).integers(0, 60, RGB.shape, np.uint8))
    noisy.save(tmp_path / "a.tif", compression="jpeg", quality=quality)
    assert Image.open(mirrored(tmp_path / "a.tif")).tag_v2[347] == Image.open(tmp_path / "a.tif").tag_v2[347]
    noisy.save(tmp_path / "a.webp", quality=quality)
    assert mirrored(tmp_path / "a.webp").stat().st_size == pytest.approx((tmp_path / "a.webp").stat().st_size, 0.25)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (RGB.astype(np.uint16) * 16, {"photometric": "rgb", "compression": "lzw"}),
        (RGB.astype(np.float32) / 255, {"photometric": "rgb"}),
        (np.dstack([RGB, 255 - RGB[..., 0]]), {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (np.dstack([RGB, RGB]).astype(np.int16) * 40, {"photometric": "minisblack", "planarconfig": "contig"}),
        (RGB.transpose(2, 0, 1).astype(np.uint16) * 257, {"photometric": "rgb", "planarconfig": "separate"}),
    ],
)
def test_a_tiff_keeps_its_depth_and_its_bands(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    result = tifffile.imread(mirrored(tmp_path / "a.tif"))
    across = 2 if options.get("planarconfig") == "separate" else 1
    assert result.dtype == values.dtype
    assert np.abs(result.astype(float) - np.flip(values, across)).max() < 0.01 * values.max()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_colour_is_edited_upright_and_stored_as_it_was(tmp_path, orientation):
    tag = [(274, "H", 1, orientation, True)]
    tifffile.imwrite(tmp_path / "a.tif", RGB.astype(np.uint16) * 257, photometric="rgb", extratags=tag)
    expected = np.asarray(read_whole(tmp_path / "a.tif"), float)[:, ::-1]
    assert np.abs(np.asarray(read_whole(mirrored(tmp_path / "a.tif"))) - expected).max() <= 2


def test_a_png_keeps_sixteen_bits_of_colour_and_alpha(tmp_path):
    values = np.dstack([RGB, RGB[..., 0] | 1]).astype(np.uint16) * 251
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values))
    result = imagecodecs.png_decode(mirrored(tmp_path / "a.png").read_bytes())
    assert np.abs(result.astype(float) - values[:, ::-1]).max() < 20


def test_another_size_applies_the_range_to_deep_colour_and_refuses_to_lose_it(fill, tmp_path, capsys):
    (tmp_path / "data/a").mkdir(parents=True)
    tifffile.imwrite(tmp_path / "data/a/0.tif", RGB.astype(np.uint16) * 16, photometric="rgb")
    assert fill("--size", 48) == 1
    assert "--data.range" in capsys.readouterr().err
    assert fill("--size", 48, "--data.range", "[0, 4080]") == 0
    assert np.array_equal(Image.open(tmp_path / "out/a/0.png"), RGB)

    tifffile.imwrite(tmp_path / "data/a/0.tif", np.dstack([RGB, RGB]), photometric="rgb", planarconfig="contig")
    assert fill("--size", 48, out=tmp_path / "bands") == 1
    assert "bands of a/0.tif are kept only at the images' own size" in capsys.readouterr().err
