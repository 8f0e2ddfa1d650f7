"""A mask is no photo, in training or for `hae generate`."""

import numpy as np
import pytest
from PIL import Image

from hae.cli import main
from hae.data.sources import open_source

PHOTOS = ["lily/a", "lily/b", "rose/a", "rose/b"]


def write(folder, pattern, is_mask=False):
    draw = np.random.default_rng(0)
    for name in PHOTOS:
        file = folder / pattern.format(name)
        file.parent.mkdir(parents=True, exist_ok=True)
        values = draw.integers(2 if is_mask else 256, size=(24, 24), dtype=np.uint8)
        Image.fromarray(values).save(file)


def listed(folder):
    with open_source(folder) as listing:
        return list(listing.records), listing.digest(), listing.notes


@pytest.mark.parametrize(
    ("photo", "mask"), [("{}.jpg", "{}_mask.png"), ("{}.jpg", "{}.png"), ("images/{}.png", "masks/{}.png")]
)
def test_a_data_set_with_masks_is_read_as_it_is_without(tmp_path, photo, mask):
    write(tmp_path, photo)
    ids, digest, notes = listed(tmp_path)
    assert len(ids) == 4 and not notes
    write(tmp_path, mask, is_mask=True)
    *with_masks, (note,) = listed(tmp_path)
    assert with_masks == [ids, digest]
    assert "masks of others" in note and mask.format("lily/a") in note


def test_a_photo_that_is_named_like_a_mask_stays(tmp_path):
    write(tmp_path, "{}.png")
    write(tmp_path, "{}_mask.png")
    assert len(listed(tmp_path)[0]) == 8


def test_generate_skips_a_folders_masks_and_takes_one_that_is_named(tmp_path, capsys):
    write(tmp_path / "data", "{}.png")
    write(tmp_path / "data", "{}_mask.png", is_mask=True)
    inputs = [str(tmp_path / "data" / name) for name in ("lily", "rose/b_mask.png")]
    assert main(["generate", "builtin", *inputs, "-n", "1", "--out", str(tmp_path / "out")]) == 0
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["a-000.png", "b-000.png", "b_mask-000.png"]
    assert "masks of others: a_mask.png, b_mask.png" in capsys.readouterr().err
