"""The second paper's models: their data, their training, and the probe."""

import copy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from hae.compute import Compute
from hae.data.dataset import Dataset
from hae.data.holdout import Holdout
from hae.geometry import pullback_metric
from hae.geometry.config import pairs_of, some_of
from hae.geometry.disentangling import training as disentangle
from hae.geometry.disentangling.networks import Disentangler, Elu
from hae.geometry.probes import probe_accuracy
from hae.recipes.presets import SMOKE
from hae.seeding import stream
from hae.training.trainer import Trainer

MODELS = list(disentangle.TERMS)


@pytest.fixture(scope="module")
def data(built):
    return Holdout(Dataset(built.folder("data")), 0.25, 0)


def begin(data, **changes):
    config = replace(SMOKE.disentangle, **changes)
    state = disentangle.start(config, data, 0, Compute())
    return state, Trainer(disentangle.loop(state, config, data, Compute()), 0, Compute())


def test_nothing_that_is_measured_is_trained_on(built, data):
    trained, fitted, held_out = (set(each.rows.tolist()) for each in (data.training, data.fitted, data.held_out))
    assert sorted(data.names) == data.data.scored("unseen")
    assert (len(trained), len(fitted), len(held_out), len(trained | fitted | held_out)) == (30, 8, 8, 46)

    every = Dataset(built.folder("data"))
    every.roles = dict.fromkeys(every.roles, "seen")
    by_image = Holdout(every, 0.25, 0)
    assert by_image.held_out.counts.tolist() == [2] * 9
    assert sorted([*by_image.held_out.rows.tolist(), *by_image.training.rows.tolist()]) == list(range(72))
    assert by_image.channels == 1


def test_half_of_the_pairs_lie_within_a_class():
    sample = some_of([torch.arange(count) for count in (30, 3, 12, 40, 40)], 25)
    assert sample.counts.tolist() == [10, 3, 10]
    pairs = pairs_of(sample, 14)
    assert (sample.labels[pairs[:, 0]] == sample.labels[pairs[:, 1]]).tolist() == [True] * 7 + [False] * 7
    assert (pairs[:, 0] != pairs[:, 1]).all()


@pytest.mark.parametrize("model", MODELS)
def test_each_model_learns_and_resumes_exactly(data, model, tmp_path):
    state, losses = begin(data, model=model, steps=24)
    start = copy.deepcopy(state.networks.state_dict())
    pixel = [next(losses)["pixel"] for _ in range(20)]
    state.save(tmp_path / "checkpoint")
    pixel += [step["pixel"] for step in losses]
    assert max(pixel[-4:]) < 0.6 * pixel[0]
    assert all(
        not torch.equal(start[name], weight) for name, weight in state.networks.named_parameters() if weight.ndim > 1
    )

    resumed, rest = begin(data, model=model, steps=24)
    resumed.restore(tmp_path / "checkpoint")
    assert len(list(rest)) == 4
    assert_close(resumed.tensors(), state.tensors(), atol=0, rtol=0)


def test_the_reverse_cycle_trains_the_encoder_alone(data):
    model, x = begin(data)[0].networks.model, data.images(data.training.rows[::4], "cpu")
    disentangle.TERMS["jha"](model, x, model.encode(x))[0]["reverse"].backward()
    assert {name.partition(".")[0] for name, weight in model.named_parameters() if weight.grad.any()} == {"encoder"}


def test_an_idle_dimension_of_z_is_fixed_at_the_prior(data):
    state, losses = begin(data, lr=0.0, size=2, style_size=3)
    model = state.networks.model
    model.encoder[-1].weight.data[2:5] *= torch.tensor([[100], [0.01], [100]])
    list(losses)
    codes = model.encode(data.images(data.training.rows, "cpu"))
    assert codes.z.any(0).tolist() == codes.log_variance.any(0).tolist() == [True, False, True]


@pytest.mark.parametrize("resolution", [32, 128])
def test_the_networks_fit_the_images(resolution):
    model, images = Disentangler("mathieu", 4, 6, "relu", 3, resolution), torch.rand(2, 3, resolution, resolution)
    assert model.decode(*model.encode(images)[:2]).shape == images.shape


def test_our_elu_is_torchs():
    x = torch.linspace(-5, 5, 21)[None]
    assert_close(Elu()(x), F.elu(x))
    assert_close(pullback_metric(Elu(), x), pullback_metric(F.elu, x))


def test_the_probe_finds_a_faint_class_and_none_in_noise():
    labels = torch.arange(4).repeat(100)
    noise = torch.randn(400, 3, generator=stream("noise"))
    faint = torch.cat([noise, 1e-4 * labels[:, None]], 1)
    found, chance = (probe_accuracy(c[:200], labels[:200], c[200:], labels[200:], 100) for c in (faint, noise))
    assert (found, chance) == pytest.approx((1, 0.25), abs=0.08)
