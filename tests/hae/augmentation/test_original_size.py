"""`hae augment` at the photos' own size."""

import shutil
import subprocess
import sys
import time

import numpy as np
from PIL import ExifTags, Image, ImageCms, JpegImagePlugin

from hae.augmentation import generation
from hae.augmentation.staging import UNFINISHED
from hae.cli import main
from hae.data.glyphs import render_glyph
from hae.data.images import read_whole
from tests.hae.commands.test_augment import contents, manifest
from tests.helpers import HEIC, write_classes

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def augment(model, data, out, *flags):
    return main(list(map(str, ["augment", model, data, "--out", out, "--size", "original", "--device", "cpu", *flags])))


def storage(path):
    with Image.open(path) as image:
        jpeg = image.format == "JPEG" and (image.quantization, JpegImagePlugin.get_sampling(image))
        kept = [image.info.get(key) for key in ("icc_profile", "compression", "progressive")]
        turn = image.getexif().get(ExifTags.Base.Orientation)
        return path.suffix, image.format, image.mode, image.size, jpeg, turn, kept, image.has_transparency_data


def test_real_files_keep_their_bytes_and_new_ones_are_stored_as_they_are(model_folder, tmp_path):
    (folder := tmp_path / "data/a").mkdir(parents=True)
    photo, exif = render_glyph("F", 0, 64).resize((70, 50)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo.save(folder / "turned.JPG", quality=63, subsampling=0, progressive=True, icc_profile=PROFILE, exif=exif)
    photo.convert("CMYK").save(folder / "ink.jpeg")
    photo.convert("L").save(folder / "grey.bmp")
    photo.convert("RGBA").save(folder / "alpha.png", icc_profile=PROFILE)
    photo.convert("P").save(folder / "indexed.gif", transparency=3)
    photo.convert("1").save(folder / "fax.tif", compression="group4")
    photo.save(folder / "exact.webp", lossless=True)
    grey = np.asarray(photo.convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 250).save(folder / "deep.png")
    Image.fromarray(grey.astype(np.float32) / 255).save(folder / "float.tiff", compression="tiff_lzw")
    shutil.copy(HEIC, folder / "phone.heic")
    out = tmp_path / "out"
    assert augment(model_folder, folder.parent, out, "--count", 20) == 0

    rows = manifest(out)
    real = {row["source"]: out / row["file"] for row in rows if row["kind"] == "real"}
    assert real.pop("a/phone.heic").name == "phone.png"
    assert all(file.read_bytes() == (folder.parent / source).read_bytes() for source, file in real.items())
    for row in rows[10:]:
        made, reference = out / row["file"], real.get(row["source"], out / "a/phone.png")
        assert storage(made) == storage(reference)
        # The smoke model's edits are slight, so this finds a wrong turn or range.
        assert np.abs(np.asarray(read_whole(made), float) - np.asarray(read_whole(reference))).mean() < 25
    assert (np.asarray(Image.open(out / "a/deep-000.png")) % 257).any()


def test_every_sample_format_is_filled(shared, model_folder, tmp_path):
    shutil.copytree(shared / "formats/pillow", tmp_path / "data/a")
    count = 2 * len(list((tmp_path / "data/a").iterdir()))
    assert (
        augment(model_folder, tmp_path / "data", tmp_path / "out", "--count", count, "--data.layout", "top_folder") == 0
    )
    rows = manifest(tmp_path / "out")
    real = {row["source"]: row["file"] for row in rows if row["kind"] == "real"}
    for row in rows:
        made, reference = (storage(tmp_path / "out" / file)[:4] for file in (row["file"], real[row["source"]]))
        assert made == reference or made == (".webp", "WEBP", "RGB", reference[3])  # It drops an opaque alpha.


def test_a_killed_run_goes_on_and_ends_as_a_calm_one(model_folder, tmp_path, capsys):
    data, out = write_classes(tmp_path / "data", {"a": 150, "b": 25, "c": 25}), tmp_path / "out"
    command = [
        sys.executable,
        "-m",
        "hae",
        "augment",
        model_folder,
        data,
        "--out",
        out,
        "--size",
        "original",
        "--count",
        "150",
    ]
    with subprocess.Popen(command) as killed:
        while killed.poll() is None and len(list(out.glob(f"{UNFINISHED}/data/b/*-004.png"))) < 2:
            time.sleep(0.01)
        killed.kill()
    assert [each.name for each in out.iterdir()] == [UNFINISHED]
    assert augment(model_folder, data, out, "--count", 150) == 0
    assert "going on after" in capsys.readouterr().out
    assert augment(model_folder, data, tmp_path / "calm", "--count", 150) == 0
    assert contents(out) == contents(tmp_path / "calm") and not list(out.glob(".*"))


def test_another_request_keeps_nothing_of_an_unfinished_one(model_folder, tmp_path, monkeypatch):
    data, call = write_classes(tmp_path / "data", {"a": 4, "b": 2}), generation.OutputWriter.__call__

    def interrupt(maker, task):
        call(maker, task)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(generation.OutputWriter, "__call__", interrupt)
        assert augment(model_folder, data, tmp_path / "out", "--seed", 1) == 130
    assert augment(model_folder, data, tmp_path / "out") == augment(model_folder, data, tmp_path / "calm") == 0
    assert contents(tmp_path / "out") == contents(tmp_path / "calm")


def test_builtin_learns_from_all_classes_which_edits_suit_the_data(tmp_path, monkeypatch):
    shown = []
    monkeypatch.setattr("hae.model.Model.guide", lambda _, read: shown.append(read()))
    data = write_classes(tmp_path / "data", {"train/a": 5, "train/b": 1, "test/a": 3})
    assert augment("builtin", data, tmp_path / "out", "--count", 2) == 0
    assert [len(images) for images in shown] == [6]
