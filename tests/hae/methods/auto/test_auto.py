from dataclasses import replace

import pytest
import torch

from hae.data.dataset import Dataset, write_dataset
from hae.data.glyphs import CHARACTERS, class_name, read_glyphs
from hae.data.images import to_pil, to_pixels
from hae.data.mirroring import may_mirror
from hae.data.photos import Photo
from hae.edits.fields import apply_field, read_points, unchanged
from hae.errors import HaeError
from hae.methods.auto.calibration import AutoConfig, calibrate
from hae.methods.auto.crops import crop, exposed, tones
from hae.methods.auto.method import Auto
from hae.methods.auto.mixture import allot, shares_at
from hae.methods.auto.search import EACH, Pool, Search
from hae.recipes.presets import SMOKE
from hae.seeding import stream


def test_keep_blends_the_mixtures_on_either_side_and_then_the_copy():
    def shares(keep):
        return shares_at([(1, 0), (0, 1)], [0.8, 0.9], keep).tolist()

    assert shares(0) == shares(0.8) == [1, 0, 0]
    assert shares(0.85) == pytest.approx([0.5, 0.5, 0])
    assert shares(0.975) == pytest.approx([0, 0.25, 0.75])
    assert shares(1) == [0, 0, 1]


def test_each_edit_gets_its_share_of_the_outputs():
    for seed in range(20):
        assert allot(torch.tensor([3, 0, 5, 0]) / 8, 8, stream(seed)).bincount(minlength=4).tolist() == [3, 0, 5, 0]
    singles = torch.cat([allot(torch.tensor([0.25, 0.75]), 1, stream(seed)) for seed in range(400)])
    assert 0.68 < singles.float().mean() < 0.82


def test_a_crop_stays_inside_the_frame_and_an_exposure_changes_the_tones_as_asked():
    assert all(read_points(crop(2.0, stream(seed)), 9, 9).abs().max() < 1 for seed in range(50))
    pixels = torch.randint(60, 120, (1, 1, 32, 32), generator=stream(0), dtype=torch.uint8).expand(-1, 3, -1, -1)
    made = apply_field(exposed(unchanged(), pixels, change := torch.tensor([0.4, -0.3])), pixels)
    assert (tones(made[None]) - tones(pixels))[0].tolist() == pytest.approx(change.tolist(), abs=0.07)


def test_the_search_prefers_edits_that_look_real_and_trades_them_for_retention():
    draw, centres = stream(0), 3 * torch.eye(4, 16)[:, None]
    references = centres + torch.randn(4, 6, 16, generator=draw) / 3
    noise = torch.randn(4, 6, 4, EACH, 16, generator=draw) / 3
    # Copies, real images, images of the next class, and noise.
    outputs = torch.stack([references, centres.expand_as(references), references.roll(1, 0), references + 2], 2)
    outputs = outputs[:, :, :, None] + noise * torch.tensor([0, 1, 0, 5])[:, None, None]
    search = Search([Pool(references, outputs, list(centres + torch.randn(4, 30, 16, generator=draw) / 3))])
    front = search.front()
    assert front[-1] == (4, 4, 0, 0) and front[0][1] == EACH and not front[0][3]
    assert search.scores((0, 0, 4, 0)).retention == 0
    # Both keep the class every time, and only the copies keep the reference too.
    assert search.scores((4, 0, 0, 0)).retention == pytest.approx(1, abs=1e-4)
    assert search.scores((0, 4, 0, 0)).retention == pytest.approx(0.9, abs=0.02)


def calibrated(folder, change):
    names = list(map(class_name, CHARACTERS[:10]))
    images = ((name, change(n, image)) for n, (name, image) in enumerate(read_glyphs(10, 24, 32)))
    write_dataset(folder, images, dict.fromkeys(names, "seen") | dict.fromkeys(names[:2], "validation"), 4, mirror=True)
    networks = [lambda pixels: pixels[:, 0, ::4, ::4].flatten(1).float()]
    config, weights, _ = calibrate({}, networks, Dataset(folder), AutoConfig(references=4, real_images=16), 0)
    (method := Auto(config, 32, weights)).load_state_dict(weights)
    return method


def test_characters_are_never_mirrored_and_images_of_either_hand_are(tmp_path):
    ramp = Photo(torch.arange(32, dtype=torch.uint8).mul(4).expand(1, 3, 32, 32))

    def mirrored(method):
        return sum(int(out[0, 0, 0] > out[0, 0, -1]) for out in method.generate([ramp], 16, stream(0), {"keep": 0.5}))

    plain = calibrated(tmp_path / "plain", lambda _, image: image)
    both = calibrated(tmp_path / "both", lambda n, image: to_pil(to_pixels([image]).flip([-1][: n // 3 % 2]))[0])
    assert (plain.config.mirror, mirrored(plain)) == (False, 0)
    assert "upside_down" not in dict(plain.config.components)
    assert (both.config.mirror, mirrored(both)) == (True, 8)


def test_photos_may_be_mirrored_and_faces_not_upside_down(shared):
    from tests.sources import read_source

    pixels = to_pixels(image for _, image in read_source(shared / "data/yaleb-32px.zip", 32))
    assert [may_mirror(pixels.__getitem__, torch.arange(len(pixels)), 0, axis) for axis in (-1, -2)] == [True, False]


def test_an_edit_that_the_recipe_lacks_is_refused():
    with pytest.raises(HaeError, match="may name only crop, turn, exposure, upside_down, warp"):
        replace(SMOKE, methods=("warp", "auto"), auto=AutoConfig(edits=("analogy",)))
