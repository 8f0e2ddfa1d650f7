import io
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

import hae
from hae.data.glyphs import render_glyph
from hae.data.images import is_output, to_pixels, write_pngs
from hae.errors import HaeError
from tests.helpers import HEIC

RED, WHITE = (255, 0, 0), (255, 255, 255)


def gap(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second)).mean()


@pytest.fixture
def read(shared):
    return lambda name: hae.read_image(shared / "formats" / name, 32)


def test_every_sample_file_reads_and_interlacing_changes_nothing(shared, read):
    files = [file for file in (shared / "formats").glob("*/*.*") if file.suffix != ".README"]
    assert len(files) > 180
    for file in files:
        image = read(file)
        assert (image.mode, image.size) == ("RGB", (32, 32))
        if file.name.startswith("basi"):
            assert gap(image, read(file.with_name(file.name.replace("basi", "basn")))) == 0


@pytest.mark.parametrize(
    ("name", "twin", "most"),
    [
        *((f"exif/Landscape_{turn}.jpg", "exif/Landscape_1.jpg", 1) for turn in (6, 7)),
        *((f"pillow/hopper{end}", "pillow/hopper.bmp", 4) for end in (".Lab.tif", ".gif", ".jpg", ".tif", ".webp")),
        ("pillow/hopper_orientation_6.webp", "pillow/hopper.bmp", 4),
        ("pillow/16bit.MM.cropped.tif", "pillow/16bit.cropped.tif", 0),
        ("pillow/tiff_strip_cmyk_jpeg.tif", "pillow/pil_sample_cmyk.jpg", 2),
        ("pillow/iss634.webp", "pillow/iss634.gif", 1),
        ("pillow/transparent.webp", "pillow/transparent.png", 2),
        ("pillow/transparent.gif", "pillow/transparent.png", 4),
        *((f"pngsuite/tb{kind}.png", "pngsuite/tp1n3p08.png", 1) for kind in ("bn2c16", "rn2c08", "yn3p08")),
        ("pngsuite/tbwn0g16.png", "pngsuite/tbbn0g04.png", 5),
    ],
)
def test_one_picture_in_two_encodings_reads_alike(read, name, twin, most):
    assert gap(read(name), read(twin)) <= most


def test_deep_grey_ink_and_transparency_have_their_colours(read):
    assert gap(read("pillow/hopper_16bit.pgm").convert("L"), read("pillow/hopper.bmp").convert("L")) < 6
    red, green, blue = read("pillow/pil_sample_cmyk.jpg").getpixel((1, 1))
    assert red > 120 > 30 > max(green, blue)
    for name in ("basn4a08", "basn4a16", "basn6a08", "tbbn3p08"):
        assert read(f"pngsuite/{name}.png").getpixel((0, 0)) == WHITE


@pytest.mark.parametrize("suffix", ["gif", "webp", "png", "tif"])
def test_an_animation_gives_its_first_frame(tmp_path, suffix):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=[second], lossless=True)
    assert hae.read_image(tmp_path / f"a.{suffix}", 4).getcolors() == [(16, RED)]


@pytest.mark.parametrize("name", ["IMG_0001.HEIC", "renamed.jpg"])
def test_a_phone_photo_is_turned_once(tmp_path, name):
    (tmp_path / name).write_bytes(HEIC.read_bytes())
    assert gap(hae.read_image(tmp_path / name, 64), render_glyph("F", 0, 64)) < 2


@pytest.mark.parametrize(
    ("fit", "corner", "edge"), [("crop", (0, 0, 255), (0, 0, 255)), ("pad", WHITE, RED), ("squash", RED, RED)]
)
def test_a_wide_image_becomes_square_as_fit_says(tmp_path, fit, corner, edge):
    image = Image.new("RGB", (128, 32), "red")
    image.paste("blue", (32, 0, 96, 32))
    image.save(tmp_path / "a.png")
    fitted = hae.read_image(tmp_path / "a.png", 32, fit=fit)
    assert (fitted.getpixel((0, 0)), fitted.getpixel((0, 16))) == (corner, edge)
    image.resize((900, 1)).save(tmp_path / "thin.png")
    assert hae.read_image(tmp_path / "thin.png", 32, fit=fit).size == (32, 32)
    with pytest.raises(HaeError, match="crop, pad or squash"):
        hae.read_image(tmp_path / "a.png", 32, fit="fill")


def test_too_many_pixels_are_refused_by_the_header(tmp_path):
    Image.new("L", (1, 1)).save(file := io.BytesIO(), "PNG")
    small = file.getvalue()
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + small[24:29]
    (tmp_path / "a.png").write_bytes(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])
    with pytest.raises(HaeError, match=r"a\.png.*exceeds limit"):
        hae.read_image(tmp_path / "a.png", 32)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "TIFF", "WEBP", "BMP", "HEIF"])
def test_a_file_that_is_cut_short_is_named(tmp_path, kind):
    file = io.BytesIO(HEIC.read_bytes() if kind == "HEIF" else b"")
    if kind != "HEIF":
        render_glyph("F", 0, 64).save(file, kind)
    (tmp_path / "cut.jpg").write_bytes(file.getvalue()[: len(file.getvalue()) * 9 // 10])
    with pytest.raises(HaeError, match=r"cut\.jpg"):
        hae.read_image(tmp_path / "cut.jpg", 32)


@pytest.mark.parametrize("large_png", [0, 1 << 20])
@pytest.mark.parametrize("channels", [1, 3])
def test_an_output_is_written_whole_and_marked_by_either_encoder(tmp_path, monkeypatch, large_png, channels):
    monkeypatch.setattr("hae.data.images.LARGE_PNG", large_png)
    image = torch.arange(channels * 35, dtype=torch.uint8).view(channels, 5, 7).expand(3, -1, -1)
    write_pngs([image], [tmp_path / "a.png"])
    assert is_output(tmp_path / "a.png")
    assert torch.equal(to_pixels([Image.open(tmp_path / "a.png")])[0], image)
