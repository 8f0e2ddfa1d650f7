"""The corrected start of the ball, on W+ that is linear in the pixels, as the small presets' is."""

from dataclasses import replace

import pytest
import torch

from hae import ball
from hae.compute import Compute
from hae.data.dataset import Dataset, write_dataset
from hae.data.glyphs import CHARACTERS, class_name, read_glyphs
from hae.data.table import Shards, write_shards
from hae.methods.geodesic.networks.generator import Generator
from hae.methods.geodesic.training import autoencoder
from hae.metrics.nearest_neighbour import nearest_neighbour_scores
from hae.recipes.presets import DEMO
from hae.training.failures import final_accuracy, near_chance
from hae.training.trainer import Trainer

SEEN, UNSEEN = 80, 16


def w_plus(pixels):
    """Row 0 holds the first 96 pixels of the image at 10 px."""
    small = torch.nn.functional.adaptive_avg_pool2d(pixels[:, :1] / 127.5 - 1, 10).flatten(1)[:, :96]
    return torch.nn.functional.pad(small[:, None], (0, 0, 0, 7))


class Codes:
    def __init__(self, network):
        self.network = network

    @torch.no_grad()
    def codes_by_space(self, pixels):
        return {"ball": self.network.encode(w_plus(pixels)), "w_plus": w_plus(pixels).flatten(1)}


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("ball"), list(map(class_name, CHARACTERS[: SEEN + UNSEEN]))
    roles = {name: "unseen" if place % 6 == 0 else "seen" for place, name in enumerate(names)}
    write_dataset(folder, read_glyphs(len(names), 48, 32), roles, 4, False)
    seen = (data := Dataset(folder)).training()
    write_shards(folder / "w", (("", each.numpy()) for each in w_plus(seen.pixels(torch.arange(len(seen))))))

    def run(**changes):
        config, latents = replace(DEMO.hae, rendered_steps=0, **changes), Shards(folder / "w")
        state, generator = (
            autoencoder.start(config, seen, latents, 0, Compute()),
            Generator(DEMO.stylegan2.generator, 32),
        )
        curves = list(
            Trainer(autoencoder.loop(state, config, seen, latents, generator, generator, Compute()), 0, Compute())
        )
        codes = Codes(state.networks.autoencoder)
        radii = ball.radius(codes.codes_by_space(data.pixels(data.rows[names[0]]))["ball"])
        return curves, nearest_neighbour_scores(codes, data, "unseen", 0), radii

    return run


def test_the_demos_ball_learns_its_classes_groups_new_ones_and_ends_at_the_boundary(train):
    curves, scores, radii = train()
    assert final_accuracy(curves) > 0.9 and not near_chance(curves, SEEN, "")
    assert scores["nearest_neighbour_ball"] > max(0.6, 1.35 * scores["nearest_neighbour_w_plus"])
    assert curves[0]["share_on_rim"] == 0 and radii.median() > 6.2
