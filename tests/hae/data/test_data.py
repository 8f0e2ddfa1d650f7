import shutil
import unicodedata
from collections import Counter

import matplotlib
import numpy as np
import pytest
import torch
from matplotlib.ft2font import FT2Font
from PIL import Image

import hae
from hae.data import glyphs
from hae.data.dataset import TrainingImages
from hae.data.splits import SplitConfig, read_class_names, split_classes
from hae.data.table import Shards, write_shards
from hae.errors import HaeError
from tests.helpers import write_classes
from tests.sources import content_digest, list_ids, read_source


def ids_of(counts):
    return [f"{name}/{index}" for name, count in counts.items() for index in range(count)]


def test_a_folder_and_its_zip_as_macos_makes_it_give_the_same_data(tmp_path):
    plain = write_classes(tmp_path / "plain", {"rosé": 2, "b c": 1})
    messy = tmp_path / "messy"
    write_classes(messy / "photos", {unicodedata.normalize("NFD", "rosé"): 2, "b c": 1})
    write_classes(messy / "__MACOSX", {"junk": 1})
    for name in (".DS_Store", "b c/._0.png", "notes.txt"):
        (messy / "photos" / name).write_text("not an image")
    archive = tmp_path / shutil.make_archive(str(tmp_path / "photos"), "zip", messy)
    assert list_ids(archive) == list_ids(plain) == ["b c/0.png", "rosé/0.png", "rosé/1.png"]
    assert list(read_source(archive, 32)) == list(read_source(plain, 32))
    assert content_digest(archive) == content_digest(plain)
    shutil.copy(plain / "b c/0.png", plain / "rosé/1.png")
    assert content_digest(archive) != content_digest(plain)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"cats/a": 1, "dogs/b": 1}, "side by side"),
        ({"a": 1, "a/b": 1}, "side by side"),
        ({"": 1}, "not inside a class"),
    ],
)
def test_an_ambiguous_layout_is_refused(tmp_path, counts, message):
    with pytest.raises(HaeError, match=message):
        list_ids(write_classes(tmp_path / "data", counts))


def test_a_broken_image_is_named(tmp_path):
    file = write_classes(tmp_path, {"a": 1}) / "a/0.png"
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(HaeError, match=r"a/0\.png"):
        list(read_source(tmp_path, 32))


@pytest.mark.parametrize(
    ("image", "suffix", "colour"),
    [
        (Image.new("RGBA", (9, 5), (255, 0, 0, 0)), "png", (255, 255, 255)),
        (Image.new("I;16", (5, 9), 0x8000), "png", (128, 128, 128)),
        (Image.new("CMYK", (5, 5), (255, 0, 0, 0)), "tif", (0, 255, 255)),
        (Image.new("L", (5, 5), 7), "gif", (7, 7, 7)),
        (Image.new("LA", (5, 5), (0, 51)), "png", (204, 204, 204)),
        (Image.new("L", (8, 8), 7), "jpg", (7, 7, 7)),
        (Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG", (0, 255, 255)),
    ],
)
def test_images_read_as_a_viewer_shows_them(tmp_path, image, suffix, colour):
    image.save(tmp_path / f"image.{suffix}")
    assert hae.read_image(tmp_path / f"image.{suffix}", 4).getcolors() == [(16, colour)]


def test_exif_rotation_is_applied(tmp_path):
    upright, exif = glyphs.render_glyph("F", 0, 32), Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90).save(tmp_path / "turned.png", exif=exif)
    assert hae.read_image(tmp_path / "turned.png", 32).tobytes() == upright.tobytes()


def test_rare_classes_are_never_drawn_and_the_split_is_seeded():
    ids = ids_of({f"c{i}": 20 for i in range(30)} | {f"rare{i}": 19 for i in range(30)})
    splits = [split_classes(ids, SplitConfig(), seed) for seed in (0, 0, 1, 2)]
    assert splits[0] == splits[1] != splits[2]
    for roles in splits:
        assert Counter(roles.values()) == {"unseen": 5, "validation": 2, "seen": 53}
        assert {roles[f"rare{i}"] for i in range(30)} == {"seen"}


def test_named_unseen_classes_are_kept_out_even_if_rare():
    roles = split_classes(ids_of(dict.fromkeys("abcdefg", 20) | {"z": 1}), SplitConfig(), 0, ["a", "b", "z"])
    assert [name for name, role in roles.items() if role == "unseen"] == ["a", "b", "z"]


@pytest.mark.parametrize("text", ["a b\nrosé\n", "\ufeffrosé\r\n\r\n a b \r\na b", "a b\rrose\u0301"])
def test_class_lists_as_editors_save_them(tmp_path, text):
    (tmp_path / "list").write_bytes(text.encode())
    assert read_class_names(tmp_path / "list") == ["a b", "rosé"]


def test_shards_give_rows_in_any_order_and_mirrors_follow_the_images(tmp_path):
    arrays = np.random.default_rng(0).integers(0, 255, (7, 2, 2, 3), np.uint8)
    write_shards(tmp_path / "table", ((str(i), a) for i, a in enumerate(arrays)), shard_bytes=36)
    table = Shards(tmp_path / "table")
    assert (len(table.arrays), table.ids()) == (3, list("0123456"))
    assert np.array_equal(table.read(torch.tensor([6, 0, 3, 3])), arrays[[6, 0, 3, 3]])
    data = TrainingImages(table, torch.tensor([5, 1]), torch.tensor([0, 1]), mirror=True)
    assert np.array_equal(data.pixels(torch.tensor([1, 3])).permute(0, 2, 3, 1), [arrays[1], arrays[1, :, ::-1]])
    assert data.classes(torch.arange(len(data))).tolist() == [0, 1, 0, 1]


def test_every_typeface_has_every_character():
    assert len({glyphs.class_name(character) for character in glyphs.CHARACTERS}) == 138
    for face in glyphs.FACES:
        assert set(map(ord, glyphs.CHARACTERS)) <= set(
            FT2Font(f"{matplotlib.get_data_path()}/fonts/ttf/{face}").get_charmap()
        )
