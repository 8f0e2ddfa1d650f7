"""Outputs at the photo's own size, by every way in."""

import base64
import io
import json
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageDraw

import hae
from hae.cli import main
from hae.data.glyphs import render_glyph
from hae.data.images import to_pixels
from hae.edits.fields import apply_field
from hae.errors import HaeError, HaeWarning
from hae.methods.warp.networks import Warped
from hae.recipes.assembly import model_parts
from hae.recipes.presets import SMOKE
from hae.saving.folder import write_model
from hae.seeding import stream
from pipeline.cli.options import parse_options
from tests.helpers import changed


def photo(width, height, mode="RGB"):
    grey = render_glyph("A", 0, 64).convert("L").resize((width, height))
    return (
        grey if mode == "L" else Image.merge("RGB", [grey, grey.point(lambda v: v // 2), grey.point(lambda v: 255 - v)])
    )


@pytest.fixture(scope="module")
def model(model_folder):
    return hae.load(model_folder, "cpu")


@pytest.mark.parametrize("method", ["warp", "geodesic"])
@pytest.mark.parametrize(
    ("shape", "size", "expected"),
    [
        ((100, 100), "original", (100, 100)),
        ((96, 128), "original", (96, 128)),
        ((300, 2), "original", (300, 2)),
        ((640, 427), 50, (75, 50)),
        ((1, 1), 7, (7, 7)),
        ((96, 128), None, (32, 32)),
    ],
)
def test_outputs_have_the_size_asked_for_and_only_a_generator_warns(model, method, shape, size, expected):
    with warnings.catch_warnings(record=True, action="always") as caught:
        (made,) = model.generate([photo(*shape)], 2, method=method, size=size)
    assert [image.size for image in made] == [expected] * 2
    assert any(each.category is HaeWarning for each in caught) == (method == "geodesic" and size is not None)


@pytest.mark.filterwarnings("ignore::hae.errors.HaeWarning")
@pytest.mark.parametrize("method", ["warp", "geodesic"])
def test_grey_stays_exactly_grey_and_each_reference_keeps_its_own_size(model, method):
    references = [photo(50, 40, "L"), photo(30, 60, "L").convert("RGB"), photo(45, 45)]
    (made,) = model.generate([references], 6, method=method, size="original")
    assert [image.size for image in made] == [image.size for image in references] * 2
    assert [bool(np.ptp(np.asarray(image), axis=2).any()) for image in made] == [False, False, True] * 2


def test_a_square_gets_the_same_edit_at_any_size(model):
    smooth = photo(4, 4).resize((128, 128), Image.Resampling.BICUBIC)
    edits = 30 * torch.randn(4, SMOKE.warp.network.dim, generator=stream(0))
    photos = [model.photo(smooth, size) for size in (None, 128)]
    small, large = (torch.stack([*model.method("warp").edited(each, edits)]).float() for each in photos)
    assert (torch.nn.functional.avg_pool2d(large, 4) - small).abs().mean() < 0.2 * (
        small - photos[0].pixels
    ).abs().mean()


def test_nothing_is_cropped_and_no_detail_lost_before_the_edit(model):
    pixels = torch.randint(256, (1, 3, 60, 200), dtype=torch.uint8)
    image = model.photo(Image.fromarray(pixels[0].permute(1, 2, 0).numpy()), "original")
    assert torch.equal(model.method("warp").transfer(image, image, image, 1, {}), pixels[0])


def test_a_turn_leaves_a_disc_round_in_a_wide_frame():
    image = Image.new("RGB", (300, 100))
    ImageDraw.Draw(image).ellipse((125, 25, 174, 74), "white")
    zeros = [torch.zeros(1, channels, 8, 8) for channels in (2, 3, 1, 3)]
    (turn,) = Warped(None, torch.tensor([[0.3, 0, 0, 0, 0, 0]]), *zeros).fields((3.0, 1.0))
    before, after = to_pixels([image])[0], apply_field(turn, to_pixels([image]))
    assert turn.layers[0].affine[0, 1] != 0 and ((after > 127) != (before > 127))[..., 100:200].float().mean() < 0.01


@pytest.mark.parametrize("size", [0, -3, 1.5, True, "large", 10**6])
def test_a_bad_size_is_refused(model, size):
    with pytest.raises(HaeError, match="size must be 'original'"):
        model.generate([photo(8, 8)], size=size)


def test_a_strip_that_would_grow_past_the_limit_is_refused(model):
    with pytest.raises(HaeError, match="180 megapixels"):
        model.generate([photo(3000, 1)], size=1000)


@pytest.mark.parametrize(
    ("line", "sizes"),
    [
        ("generate a.png b.png -n 1 --inversions", {(90, 60), (40, 70)}),
        ("generate a.png -n 2 --parent-radius 5", {(90, 60)}),
        ("interpolate a.png b.png -n 3", {(90, 60)}),
        ("edit b.png --from a.png --to b.png", {(40, 70)}),
        ("augment data --count 3", {(90, 60), (40, 70)}),
    ],
)
@pytest.mark.parametrize("method", ["warp", "geodesic"])
def test_every_command_takes_the_size(model_folder, tmp_path, monkeypatch, capsys, line, sizes, method):
    monkeypatch.chdir(tmp_path)
    for name, shape in (("a", (90, 60)), ("b", (40, 70))):
        (tmp_path / "data" / name).mkdir(parents=True)
        photo(*shape).save(f"{name}.png")
        photo(*shape).save(f"data/{name}/0.jpg")
    name, *rest = line.split()
    assert main([name, str(model_folder), *rest, "--out", "out", "--size", "original", "--method", method]) == 0
    assert {Image.open(io.BytesIO(file.read_bytes())).size for file in tmp_path.glob("out/**/*.[pj][np]g")} == sizes
    assert capsys.readouterr().err.count("warning: this method draws at 32 px") == (method == "geodesic")


def test_a_model_stores_its_default_size(built, tmp_path):
    recipe = parse_options(["all", "--preset", "smoke", "--generate.size", "original"]).recipe
    assert recipe == changed(SMOKE, "generate.size", "original")
    write_model(*model_parts(built.job("generate", recipe)), tmp_path / "model")
    assert json.loads((tmp_path / "model/config.json").read_text())["format"] == 3
    model = hae.load(tmp_path / "model")
    sizes = [model.generate([photo(50, 40)], 1, size=size)[0][0].size for size in (None, 20, "resolution")]
    assert sizes == [(50, 40), (25, 20), (32, 32)]


def test_serving_takes_the_size_and_bounds_the_answer(model):
    from mlflow import MlflowException

    from pipeline.tracking.served_model import ServedModel

    served = ServedModel()
    served.model = model
    photo(90, 60).save(file := io.BytesIO(), "PNG")
    rows = pd.DataFrame({"image": [base64.b64encode(file.getvalue()).decode()]})
    for size, expected in (("original", (90, 60)), ("30", (45, 30)), ("", (32, 32))):
        (text,) = served.predict(None, rows, {"n": 1, "size": size})["images"][0]
        assert Image.open(io.BytesIO(base64.b64decode(text))).size == expected
    with pytest.raises(MlflowException, match="200 megapixels"):
        served.predict(None, rows, {"n": 1000, "size": "1000"})
    with pytest.raises(MlflowException, match="at most 256 rows"):
        served.predict(None, pd.concat([rows] * 3000), {"n": 1})
