"""HAE's own geometry: the `geometry` stage."""

import json
import math
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from hae import ball
from hae.geometry.config import SurveyConfig
from hae.methods.geodesic.survey.measures import Survey
from hae.methods.geodesic.survey.page import summary
from hae.recipes.presets import SMOKE
from hae.seeding import stream
from hae.training.inputs import load_perceptual
from pipeline.graph import stages_for
from tests.helpers import changed


def linear(hyperbolic):
    """A model whose image is its decoder's input."""
    model = SimpleNamespace(
        autoencoder=SimpleNamespace(decode_tangent=lambda t: t[:, None], shape=(1, 8)),
        generator=lambda w: w,
        render_w_plus=lambda w: w,
        hyperbolic=hyperbolic,
        device="cpu",
        resolution=32,
    )
    return Survey(model, SurveyConfig(pairs=2), lambda images: images.flatten(1))


def test_ball_distances_at_the_rim():
    z = ball.rescale(torch.randn(5, 8, generator=stream(0), dtype=torch.float64), ball.BOUNDARY)
    assert_close(ball.distances(z), ball.distance(z[:, None], z), atol=1e-6, rtol=1e-6)


def test_a_linear_decoder_gives_the_closed_forms():
    ends = ball.rescale(torch.eye(8)[:4], ball.BOUNDARY).view(2, 2, 8)
    ratios = {way: found["all"][0] for way, found in linear(True).paths(ends)[0].items()}
    assert 1.1 < ratios.pop("poincare") < math.sqrt(2)  # It dips almost to the centre.
    expected = dict.fromkeys(["straight", "w_plus", "optimised", "chord"], 1) | {"rim": math.pi / 2 / math.sqrt(2)}
    assert ratios == pytest.approx(expected, 1e-3)

    for row in linear(True).steps(ends[:, 0], ends[:, 1]):
        r = row["radius"]
        assert row == pytest.approx({"radius": r, "across": r / math.sinh(r) / 2, "along": 0.5}, 1e-3)
    for row in linear(False).steps(ball.BOUNDARY * torch.eye(8)[:2], ends[:, 1].roll(1, 0) + 0.1):
        assert (row["across"], row["along"]) == pytest.approx((1, 1), 1e-3)


def test_the_embedding_has_the_perceptual_distance(built):
    network = load_perceptual(built.job("hae"), "resnet18")
    a, b = torch.rand(2, 3, 3, 32, 32, generator=stream(0)) * 2 - 1
    assert_close((network.embedding(a) - network.embedding(b)).square().sum(1), network(a, b), atol=1e-4, rtol=1e-3)


def test_the_stage_is_outside_all_and_reports_every_space_and_path(built):
    assert "geometry" not in [stage.name for stage in stages_for("all", SMOKE)]
    folder = built.store.fetch(built.build("geometry", changed(SMOKE, "survey.perceptual", True)))
    found = json.loads((folder / "geometry.json").read_text())
    assert list(found["spaces"]) == ["w_plus", "ball", "tangent", "images"]
    assert found["spaces"]["images"]["correlation"]["estimate"][0] == pytest.approx(0, abs=1e-9)
    assert (
        found["paths"]["chord"]["length"]
        <= found["paths"]["optimised"]["length"]
        < found["paths"]["poincare"]["length"]
    )
    for ratio, verdict in ((0.8, "holds"), (1.05, "not shown"), (1.2, "fails")):
        found["paths"]["poincare"]["all"] = ratio, ratio - 0.1, ratio + 0.1
        assert f"shorter than straight lines: {verdict}" in summary(found)[2]
    assert (folder / "report.html").read_text().count("<img") == 3
