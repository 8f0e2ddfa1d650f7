"""The pairs, the optimiser and the loop."""

import copy
from dataclasses import replace
from itertools import islice

import pytest
import torch
from torch.testing import assert_close

from hae.compute import Compute
from hae.configs import with_settings
from hae.data.images import to_signed
from hae.errors import HaeError
from hae.methods.diffusion.muon import Muon
from hae.methods.diffusion.neighbours import nearest_in_class
from hae.methods.diffusion.networks import Denoiser, DiffusionNetworkConfig, Kinship
from hae.methods.diffusion.pairs import PairMaker, examples
from hae.methods.diffusion.sampler import sample
from hae.seeding import seeded, stream
from hae.training import acceleration, feed
from hae.training.acceleration import Acceleration
from hae.training.inputs import training_images
from hae.training.job import Job
from hae.training.trainer import Trainer
from tests.hae.training.recording import capture
from tests.hae.training.test_acceleration import gradients_of_step, traced  # noqa: F401


def loop_of(trained, **settings):
    recipe = with_settings(trained.recipe, {f"diffusion.{name}": value for name, value in settings.items()})
    return trained.training("diffusion", recipe).loop


def test_neighbours_are_the_nearest_other_images_of_the_class():
    angles = torch.tensor([0.0, 0.01, 0.1, 0.3, 1.0, 0.02, 0.5])
    labels = torch.tensor([0, 1, 0, 0, 0, 1, 2])
    nearest = nearest_in_class(torch.stack([angles.cos(), angles.sin()], 1), labels, 2)
    assert nearest.tolist() == [[2, 3], [5, 5], [0, 3], [2, 0], [3, 2], [1, 1], [6, 6]]


def test_a_pass_reads_references_then_neighbours_then_classmates(trained):
    data = training_images(trained.job("diffusion"))
    items = torch.arange(len(data.rows))
    neighbours = items.roll(1)[:, None]
    first, near, other = examples(data, neighbours).with_partners(items, stream("pairs")).chunk(3)
    assert torch.equal(first, items) and torch.equal(near, neighbours[:, 0])
    assert torch.equal(data.labels[other], data.labels) and (other != items).all()
    with pytest.raises(HaeError, match="no seen class has two images"):
        examples(replace(data, labels=items), neighbours)


def pairs_of(maker, images, count=400):
    with seeded("pairs"):
        return maker(images.repeat_interleave(count, 0))


IMAGES = torch.randint(256, (3, 3, 8, 8), dtype=torch.uint8, generator=stream("images"))


def test_each_kinship_has_its_share_and_its_target():
    pairs = pairs_of(PairMaker(0.0, mirror=False, disguise=0.0), IMAGES)
    assert_close(pairs.kinship.bincount() / 400, torch.tensor([0.2, 0.35, 0.35, 0.1]), atol=0.07, rtol=0)
    assert_close(pairs.targets, to_signed(IMAGES)[pairs.kinship.clamp_max(Kinship.CLASS)], atol=1e-4, rtol=0)
    moved = (pairs.references - to_signed(IMAGES[0])).abs().amax((1, 2, 3)) > 1e-3
    assert torch.equal(moved, pairs.kinship == Kinship.PHOTO)


def test_both_images_are_disguised_alike_and_move_apart_only_where_the_data_allows():
    same = IMAGES[:1].expand(3, -1, -1, -1)

    def share_apart(pairs):
        gaps = (pairs.references - pairs.targets)[pairs.kinship != Kinship.PHOTO]
        return (gaps.abs().amax((1, 2, 3)) > 1e-3).float().mean()

    registered = pairs_of(PairMaker(0.0, mirror=True, disguise=1.0), same)
    assert share_apart(registered) == 0
    assert ((registered.targets - to_signed(same[0])).abs().amax((1, 2, 3)) > 0.05).float().mean() > 0.8
    assert share_apart(pairs_of(PairMaker(1.0, mirror=True, disguise=1.0), same)) > 0.7


@pytest.mark.parametrize("mirror", [False, True])
def test_images_are_mirrored_only_if_that_keeps_their_class_and_grey_stays_grey(mirror):
    ramp = torch.linspace(30, 220, 8).byte().expand(3, 3, 8, 8)
    pairs = pairs_of(PairMaker(1.0, mirror, disguise=1.0), ramp)
    for images in (pairs.references, pairs.targets):
        mirrored = images[..., :4].mean((1, 2, 3)) > images[..., 4:].mean((1, 2, 3))
        assert float(mirrored.float().mean()) == pytest.approx(0.5 if mirror else 0, abs=0.08)
        assert_close(images[:, 0], images[:, 2], atol=1e-3, rtol=0)


def test_muon_steps_as_torchs_does():
    with seeded("muon"):
        start = [torch.randn(shape) for shape in ((8, 24), (24, 8), (8, 24))]
        gradients = [[torch.randn_like(weight) for weight in start] for _ in range(3)]

    def changes(make):
        weights = copy.deepcopy(start)
        optimiser = make(weights)
        for step in gradients:
            for weight, gradient in zip(weights, step, strict=True):
                weight.grad = gradient.clone()
            optimiser.step()
        return [weight - first for weight, first in zip(weights, start, strict=True)]

    ours = changes(lambda weights: Muon(weights, 0.1, 0.05, torch.float32))
    theirs = changes(lambda weights: torch.optim.Muon(weights, 0.1, 0.05, adjust_lr_fn="match_rms_adamw"))
    for one, other in zip(ours, theirs, strict=True):
        assert (one - other).norm() < 0.05 * other.norm()


@pytest.mark.parametrize(("size", "levels"), [(32, 1), (64, 2), (128, 3), (256, 4)])
def test_a_larger_size_adds_levels(size, levels):
    denoiser = Denoiser(DiffusionNetworkConfig(size, (4, 4, 4, 4), width=64, depth=2))
    noise = torch.zeros(1, 3, size, size)
    assert len(denoiser.levels) == levels
    assert sample(denoiser, noise, denoiser.blank(noise), Kinship.CLASS, 1.0, 2).shape == noise.shape


def test_it_learns_and_replays_and_resumes_exactly(trained, tmp_path, monkeypatch):
    # Past 30 steps the average no longer equals the weights.
    settings = {"steps": 36, "batch": 4, "warmup": 6, "decay": 0.3, "lr": 5e-3, "freedom": 1.0}
    plain = Trainer(loop_of(trained, **settings), 0, Compute())
    plain_losses = list(plain)
    errors = [losses["denoising"] for losses in plain_losses]
    assert sum(errors[-12:]) < 0.85 * sum(errors[:12])
    nets = plain.state.networks
    assert 0 < (nets.average.head.weight - nets.denoiser.head.weight).norm() < 0.05 * nets.denoiser.head.weight.norm()

    monkeypatch.setattr(acceleration, "PLAIN_STEPS", 2)
    monkeypatch.setattr(feed, "room_on", lambda _: 1e9)
    first = Trainer(loop_of(trained, **settings), 0, Compute(), acceleration=Acceleration(capture=capture))
    losses = list(islice(first, 12))
    first.state.save(tmp_path / "checkpoint")
    loop = loop_of(trained, **settings)
    loop.state.restore(tmp_path / "checkpoint")
    resumed = Trainer(loop, 0, Compute(), acceleration=Acceleration(capture=capture))
    losses += list(resumed)
    assert losses == plain_losses
    assert_close(resumed.state.tensors(), plain.state.tensors(), atol=0, rtol=0, check_stride=False)
    assert all(runner.update != runner.plain_update for runner in resumed.runners)


def test_a_step_in_bfloat16_has_about_the_loss_of_one_in_float32(trained, monkeypatch):
    plain = list(islice(Trainer(loop_of(trained), 0, Compute()), 2))
    compute = Compute(bfloat16=True)
    monkeypatch.setattr(Job, "compute", compute)
    halved = list(islice(Trainer(loop_of(trained), 0, compute), 2))
    assert plain[1] != halved[1] == pytest.approx(plain[1], rel=0.03)


@pytest.mark.slow
def test_it_compiles_as_one_graph_with_the_plain_gradients(trained, traced, monkeypatch):  # noqa: F811
    monkeypatch.setattr(acceleration, "PLAIN_STEPS", 3)
    compiled = gradients_of_step(Trainer(loop_of(trained), 0, Compute(), acceleration=Acceleration(compiles=True)), 4)
    assert traced
    assert_close(compiled, gradients_of_step(Trainer(loop_of(trained), 0, Compute()), 4), atol=1e-5, rtol=1e-2)
