"""Released models must keep making the images that they did.

Each zip holds `model/`, `reference.png` and the outputs of seed 0. Seeded weights stand in for the pretrained ones.
"""

import shutil
from pathlib import Path

import pytest
from PIL import Image
from torch.testing import assert_close

import hae
from hae.data.images import to_pixels


@pytest.mark.parametrize("file", sorted(Path(__file__).parent.glob("released/models/*.zip")), ids=lambda f: f.stem)
def test_each_method_generates_the_images_that_it_did(file, tmp_path, monkeypatch):
    # An output that breaks its subject is now drawn again, and the seeded weights break most.
    monkeypatch.setattr("hae.edits.subjects.Subject._meets", lambda *_: True)
    monkeypatch.setattr("hae.edits.subjects.Subject.is_in_one_piece", lambda *_: True)
    shutil.unpack_archive(file, tmp_path)
    model = hae.load(tmp_path / "model", "cpu")
    assert set(model.methods) == {output.stem.partition("-")[0] for output in tmp_path.glob("*-*.png")}
    for method in model.methods:
        before = to_pixels(map(Image.open, sorted(tmp_path.glob(f"{method}-*.png"))))
        now = to_pixels(model.generate([tmp_path / "reference.png"], len(before), method=method)[0])
        assert_close(now.int(), before.int(), atol=1, rtol=0, msg=lambda text, method=method: f"{method}: {text}")
