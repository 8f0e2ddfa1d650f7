import json
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.testing import assert_close

import hae
from hae import ball
from hae.cli import main
from hae.data.dataset import Dataset, TrainingImages
from hae.data.glyphs import render_glyph
from hae.data.images import to_pixels, to_signed
from hae.data.photos import as_photos
from hae.data.same_class import SameClassSampler
from hae.edits.keep import Calibration
from hae.errors import HaeError
from hae.methods.warp import losses
from hae.methods.warp.networks import WarpDecoder, WarpNetworkConfig, to_ball
from hae.methods.warp.pairs import Pairs
from hae.metrics.calibration import CalibrateConfig, calibrate
from hae.recipes.presets import SMOKE
from hae.seeding import seeded, stream
from pipeline.cli.options import parse_options
from pipeline.cli.startup import check_request
from pipeline.graph import STAGES, stages_for
from pipeline.models import load_model
from tests.helpers import changed, only, steps_of

A, B = render_glyph("A", 0, 32), render_glyph("B", 1, 32)
PIXELS = to_pixels([A, B])


@pytest.fixture(scope="module")
def model(built):
    return load_model(built.job("generate"))


@pytest.fixture(scope="module")
def warp(model):
    return model.method("warp")


@given(st.lists(st.integers(0, 5), min_size=1, max_size=20))
def test_a_partner_is_any_other_item_of_the_class(groups):
    items = torch.arange(len(groups))
    drawn = SameClassSampler(torch.tensor(groups)).of(items[:, None].expand(-1, 400), stream(0))
    for item, group in enumerate(groups):
        others = {other for other, its in enumerate(groups) if its == group and other != item}
        assert set(drawn[item].tolist()) == (others or {item})


def test_pairs_share_a_class_and_never_teach_a_flip(built):
    seen = Dataset(built.folder("data")).training()
    data = TrainingImages(seen.images, seen.rows[:17], seen.labels[:17], mirror=True)
    pairs = Pairs(data)
    assert len(pairs.items) == 32  # The third class has one image.
    first, second = pairs.with_partners(pairs.items[:32]).chunk(2)
    assert (first != second).all()
    assert torch.equal(data.classes(first), data.classes(second))
    assert torch.equal(first >= 17, second >= 17)
    with pytest.raises(HaeError, match="no seen class has two images"):
        Pairs(TrainingImages(seen.images, seen.rows[::8], seen.labels[::8], mirror=True))


@pytest.mark.parametrize(("resolution", "channels"), [(32, (8, 8, 4, 4, 4)), (128, (8, 8, 4, 4, 4))])
def test_no_edit_gives_the_image_back_at_any_size(resolution, channels):
    with seeded(0):
        painter = WarpDecoder(WarpNetworkConfig(dim=4, channels=channels, width=8), resolution)
        images, codes = torch.rand(2, 3, resolution, resolution) * 2 - 1, torch.randn(2, 4)
    assert_close(painter(images, codes, 0 * codes).images, images, atol=1e-4, rtol=0)
    assert (painter(images, codes, codes).images - images).abs().mean() > 1e-3


def test_edits_are_differences_within_a_class_near_the_reference(warp):
    code = warp.codes(PIXELS[:1])[0]
    near = warp.neighbours(code)
    distances = ball.distance(to_ball(code.double()), to_ball(warp.seen_codes.double()))
    assert_close(distances[near], distances.sort().values[: len(near)])
    same = warp.seen_groups[near, None] == warp.seen_groups
    allowed = (warp.seen_codes - warp.seen_codes[near, None])[same]
    edits = warp.edits(code, 50, 0.5, stream(0)) / 0.5
    assert (edits[:, None] - allowed).norm(dim=2).min(1).values.max() < 1e-5
    assert edits.norm(dim=1).min() > 0
    free = warp.edits(code, 50, 1.0, stream(0))
    assert warp.forecast(code, edits).mean() < warp.forecast(code, free).mean()


def test_interpolation_joins_its_ends_and_an_edit_can_be_carried(warp):
    a, b = as_photos(PIXELS)
    frames = torch.stack([*warp.interpolate(a, b, 5, {})])
    assert torch.equal(frames[[0, -1]], PIXELS)
    assert not torch.equal(frames[2], PIXELS.float().mean(0).round().byte())
    assert torch.equal(warp.transfer(b, a, a, 1, {}), PIXELS[1])
    assert not torch.equal(warp.transfer(b, a, b, 1, {}), PIXELS[1])


def test_several_references_are_used_in_turn(warp):
    for order in ([0, 1, 0, 1, 0], [0]):
        made = warp.generate(as_photos(PIXELS), len(order), stream(0), {"strength": 0.0})
        assert torch.equal(torch.stack([*made]), PIXELS[order])


def test_an_option_selects_its_method(model):
    default = model.generate([A], 2)
    assert default == model.generate([A], 2, method="warp") == model.generate([A], 2, keep=0.9)
    assert default != model.generate([A], 2, method="geodesic") == model.generate([A], 2, step=8)
    for mixed in ({"keep": 0.9, "radius": 5}, {"method": "warp", "step": 8}, {"method": "geodesic", "keep": 0.9}):
        with pytest.raises(HaeError, match="geodesic takes radius, step, refine; warp takes keep"):
            model.generate([A], **mixed)
    with pytest.raises(HaeError, match="keep must be between 0 and 1, not 90"):
        model.generate([A], keep=90)


def test_workers_beyond_the_warps_micro_batches_are_not_refused():
    options = parse_options(
        ["all", "--preset", "gpu", "--methods", "[warp]", "--cluster.workers", "8", "--stylegan2.micro_batch", "4"]
    )
    assert options.recipe.warp.most_workers < 8
    check_request(options, stages_for("all", options.recipe))


def test_a_model_of_the_papers_method_says_that_it_has_no_other(built):
    paper = load_model(built.job("generate", only(SMOKE, "geodesic")))
    with pytest.raises(HaeError, match="has only 'geodesic'"):
        paper.generate([A], keep=0.9)


@pytest.mark.parametrize(("keep", "strength"), [(1, 0), (0.9, 0.4), (0.8, 0.8), (0.6, 0.9), (0.4, 1)])
def test_keep_gives_the_greatest_strength_that_reaches_it(keep, strength):
    assert Calibration((0.2, 0.6, 0.8, 1), (1, 0.8, 0.8, 0.4), 0.9).strength(keep) == pytest.approx(strength)


def test_calibration_measures_the_validation_classes_and_reads_no_unseen_image(built, monkeypatch):
    data = Dataset(built.folder("data"))
    names = {row: name for name, rows in data.rows.items() for row in rows.tolist()}
    order, read = list(data.rows), set()

    def pixels(rows):
        read.update(data.roles[names[row]] for row in rows.tolist())
        return torch.tensor([order.index(names[row]) for row in rows.tolist()])

    class Spoiler:
        """It turns a known share of its outputs into another class."""

        def generate(self, references, n, draw, options):
            made = torch.cat([photo.pixels for photo in references]).repeat(n // len(references))
            made[: round(options["strength"] * n)] = next(
                i for i in map(order.index, data.scored("validation")) if i != made[0]
            )
            return made

    monkeypatch.setattr(data, "pixels", pixels)
    config = CalibrateConfig(strengths=(0.25, 0.5), references=4, classes=4)
    curve = calibrate(Spoiler(), lambda classes: torch.eye(len(order))[classes], data, config, 0)
    assert curve == Calibration((0.25, 0.5), (0.75, 0.5), 1.0)
    assert read == {"seen", "validation"}


def test_training_learns_to_warp_one_image_into_another_of_its_class(built):
    recipe = changed(changed(SMOKE, "warp.steps", 40), "warp.disguise", 0)
    training = STAGES["warp"].train(built.job("warp", recipe))
    nets = training.state.networks
    nets.unlike.zero_()
    images = to_signed(Dataset(built.folder("data")).training().pixels(torch.arange(32)))
    others = images.unflatten(0, (4, 8)).roll(1, 1).flatten(0, 1)
    list(steps_of(training))
    codes = nets.coder(images)
    painted = nets.painter(images, codes, nets.coder(others) - codes).images.clamp(-1, 1)
    assert (painted - others).abs().mean() < (images - others).abs().mean()


def test_the_command_shows_inversions_and_warns_of_poor_ones(model_folder, tmp_path, capsys):
    A.save(tmp_path / "a.png")
    command = ["generate", str(model_folder), str(tmp_path / "a.png"), "-n", "1", "--inversions", "--out"]
    assert main([*command, str(tmp_path / "warp"), "--keep", "1"]) == 0
    assert (printed := capsys.readouterr()).err == "" and "loses 0%" in printed.out
    assert main([*command, str(tmp_path / "paper"), "--method", "geodesic"]) == 0
    assert "a.png inverts poorly" in capsys.readouterr().err
    with Image.open(tmp_path / "paper/a-inversion.png") as inversion:
        assert inversion.tobytes() == hae.load(model_folder).reconstruct([A])[0].tobytes()
    assert json.loads((model_folder / "config.json").read_text())["format"] == 3


def test_the_warp_alone_needs_none_of_the_papers_stages_or_sizes(built):
    recipe = parse_options(["all", "--preset", "smoke", "--methods", "[warp]", "--data.resolution", "1024"]).recipe
    names = [stage.name for stage in stages_for("all", recipe)]
    assert names == ["data", "warp", "calibrate", "generate", "metrics", "classify", "report"]
    both = replace(SMOKE, methods=("warp", "geodesic"))
    assert all(built.plan(name, both).key == built.plan(name).key for name in built.artifacts)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--methods []", "at least one"),
        ("--methods [wrap]", "must be 'geodesic' or 'warp' or .*, not 'wrap'"),
        ("--methods [warp] --generate.method geodesic", "not among the methods"),
        ("--methods [warp] --generate.radius 5", "none of the methods"),
    ],
)
def test_methods_that_cannot_work_are_refused(flags, message):
    with pytest.raises(HaeError, match=message):
        parse_options(["all", *flags.split()])


@pytest.mark.parametrize(("threshold", "share"), [(0, "1.00"), (4, "0.00")])
def test_the_threshold_chooses_the_objective_and_training_says_which(built, threshold, share):
    job = built.job("warp", changed(SMOKE, "warp.diversity_threshold", threshold))
    training = STAGES["warp"].train(job)
    assert f"the diversity loss has weight {share}" in training.notes[0]
    assert next(steps_of(training))["diversity_share"] == pytest.approx(float(share), abs=0.005)
    assert "The diversity loss has weight" in (built.folder("report") / "report.html").read_text()


def test_one_image_gets_the_code_that_it_gets_in_a_batch(model):
    method = model.method("warp")
    pixels = torch.randint(256, (2, 3, 32, 32), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    torch.testing.assert_close(method.codes(pixels[:1]), method.codes(pixels)[:1], atol=1e-5, rtol=1e-3)


def test_a_decoder_that_whitens_every_output_is_pulled_back_and_not_pushed_on():
    config = SMOKE.warp.network
    decoder = WarpDecoder(config, 32)
    torch.nn.init.constant_(decoder.relight.bias, 200.0)
    images = torch.zeros(2, 3, 32, 32)
    codes = torch.ones(2, config.dim)
    warped = decoder(images, codes, codes)

    def slope(loss):
        return torch.autograd.grad(loss, decoder.relight.bias, retain_graph=True)[0]

    assert not slope(-losses.as_displayed(warped.images).mean()).any()
    assert (slope(losses.regulariser(warped, images, torch.ones(()), 0.0)) > 0).all()
