from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from hae.compute import Compute
from hae.errors import HaeError
from hae.methods.geodesic.networks.convolution import penalised
from hae.methods.geodesic.networks.discriminator import Discriminator, with_minibatch_std
from hae.methods.geodesic.networks.encoder import Encoder, EncoderConfig, PRelu
from hae.methods.geodesic.networks.filters import blur
from hae.methods.geodesic.networks.generator import Generator, GeneratorConfig
from hae.methods.geodesic.training.adversary import Adversary, AdversaryConfig
from hae.methods.geodesic.training.augment import _resample, augment, random_augmentation
from hae.methods.geodesic.training.stylegan2 import mixed_styles, path_lengths
from hae.training.loop import Pass


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize(("size", "rows"), [(4, 2), (8, 4), (128, 12)])
def test_any_power_of_two_size(size, rows, antialias):
    generator = Generator(GeneratorConfig(6, 1, (5, 4, 3, 3, 2, 2), antialias), size)
    images = generator(torch.randn(3, rows, 6))
    assert images.shape == (3, 3, size, size)
    assert Discriminator((5, 4, 3, 3, 2, 2), size)(images).shape == (3,)


def test_a_generator_larger_than_its_images_is_average_pooled():
    generator, w_plus = Generator(GeneratorConfig(6, 1, (5, 4, 3, 3, 2, 2), size=128), 32), torch.randn(2, 12, 6)
    assert (generator.resolution, generator.size, generator.rows) == (32, 128, 12)
    assert_close(generator(w_plus), generator.draw(w_plus).view(2, 3, 32, 4, 32, 4).mean((3, 5)))


def frozen_generator(antialias=True):
    torch.manual_seed(0)
    generator = Generator(GeneratorConfig(6, 1, (5, 8, 3, 8), antialias), 32).requires_grad_(False)
    for layer in generator.convs:
        layer.bias.normal_()
        layer.noise_strength.normal_()
    return generator.to(memory_format=torch.channels_last)


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("fresh_noise", [True, False])
@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-5), (True, 0.03)])
def test_a_lean_pass_gives_autograds_images_and_gradient(antialias, fresh_noise, bfloat16, tolerance):
    generator, w_plus, found = frozen_generator(antialias), torch.randn(3, 8, 6, requires_grad=True), []
    for lean in (False, True):
        torch.manual_seed(1)
        with torch.autocast("cpu", enabled=bfloat16):
            images = generator(w_plus, generator.noise(3, fresh_noise), lean)
        found.append((images, *torch.autograd.grad(images.square().sum(), w_plus)))
    for expected, actual in zip(*found, strict=True):
        assert (actual - expected).norm() < tolerance * expected.norm()


def test_a_lean_pass_keeps_under_half_as_much():
    def kept(lean):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
            frozen_generator()(torch.randn(3, 8, 6, requires_grad=True), lean=lean)
        return sum({each.data_ptr(): each.untyped_storage().nbytes() for each in saved}.values())

    assert kept(True) < kept(False) / 2


@pytest.mark.parametrize(("size", "message"), [(48, "power of two"), (16, "from 32"), (8192, "to 4096")])
def test_a_size_that_cannot_be_drawn_is_refused(size, message):
    with pytest.raises(HaeError, match=message):
        GeneratorConfig(size=size)


@pytest.mark.parametrize(("size", "rows"), [(32, 8), (128, 12)])
def test_the_encoder_has_three_coarse_and_four_medium_heads(size, rows):
    encoder = Encoder(EncoderConfig(4, (4, 4, 8, 8), (1, 2, 1, 1), 6), size, rows, 5)
    assert encoder(torch.randn(2, 3, size, size)).shape == (2, rows, 5)
    depths = [len(head) for head in encoder.heads]
    assert depths == [depths[0]] * 3 + [depths[0] + 2] * 4 + [depths[0] + 4] * (rows - 7)


def test_our_prelu_is_torchs():
    layer, x = PRelu(3), torch.randn(2, 3, 4, 4)
    layer.weight.data = torch.tensor([-0.5, 0.25, 2])
    assert_close(layer(x), torch.prelu(x, layer.weight))


@pytest.mark.parametrize("padding", [1, 2])
def test_the_blurs_own_derivatives_are_right(padding):
    x = torch.randn(1, 2, 5, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: blur(x, padding), x)
    assert torch.autograd.gradgradcheck(lambda x: blur(x, padding).square(), x)


def test_minibatch_std_is_the_spread_of_each_group():
    x = torch.tensor([0.0, 5, 2, 5, 0, 5, 2, 5]).view(8, 1, 1, 1)
    assert_close(with_minibatch_std(x)[:, 1].flatten(), torch.tensor([1.0, 0] * 4), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("mixing", "distinct"), [(0, 1), (1, 2)])
def test_style_mixing(mixing, distinct):
    w_plus = mixed_styles(Generator(GeneratorConfig(6, 1, (2, 2, 2)), 16), 20, mixing)
    assert {len(rows.unique_consecutive(dim=0)) for rows in w_plus.detach()} == {distinct}


def test_the_path_length_of_a_known_map():
    torch.manual_seed(0)
    w_plus = torch.randn(64, 2, 96, requires_grad=True)
    # Each of 192 pixels is 5 times one entry, and the probe's variance is 1 / 64.
    lengths = path_lengths(5 * w_plus.view(64, 3, 8, 8), w_plus, torch.randn(64, 3, 8, 8))
    assert lengths.mean().item() == pytest.approx(5 * (96 / 64) ** 0.5, rel=0.02)


def test_resampling_moves_pixels_exactly():
    images = torch.randn(1, 3, 8, 8)
    assert_close(_resample(images, torch.tensor([[[-1.0, 0], [0, 1]]]), torch.zeros(1, 2)), images.flip(3))
    assert_close(_resample(images, torch.eye(2)[None], torch.tensor([[0.0, 2]]))[:, :, :6], images[:, :, 2:])


@pytest.mark.parametrize(("p", "least", "most"), [(1e-9, 0, 0), (0.05, 0.25, 0.55), (1, 1, 1)])
def test_augmentation_follows_its_probability(p, least, most):
    torch.manual_seed(0)
    images = torch.randn(200, 3, 8, 8)
    augmented = augment(images, random_augmentation(images, torch.tensor(float(p))))
    assert least <= ((augmented - images).abs().amax((1, 2, 3)) > 1e-4).float().mean() <= most


def test_one_pass_over_the_generated_images_gives_both_networks_their_gradients():
    torch.manual_seed(0)
    adversary = Adversary(AdversaryConfig(channels=(4, 4), ada_target=1), 8)
    weights = list(adversary.parameters())
    real = torch.randn(4, 3, 8, 8)
    fake = torch.randn(4, 3, 8, 8, requires_grad=True)
    generator_loss = F.softplus(-adversary(fake)).mean()
    discriminator_loss = F.softplus(-adversary(real)).mean() + F.softplus(adversary(fake)).mean()

    for weight in weights:
        weight.grad = torch.zeros_like(weight)
    half_a_batch = Pass({}, 0.5, {"adversary": weights})
    adversary.logistic(Compute())(real, fake, half_a_batch).backward()
    assert_close(fake.grad, torch.autograd.grad(generator_loss, fake)[0])
    assert_close([2 * weight.grad for weight in weights], list(torch.autograd.grad(discriminator_loss, weights)))
    assert_close(half_a_batch.logged["generator"], generator_loss)


def test_augmentation_rises_while_the_discriminator_is_too_sure_and_falls_after():
    adversary = Adversary(AdversaryConfig(channels=(2,), ada_images=400), 4)
    steering = adversary.ada_phase(images_per_step=10)
    probabilities = []
    for step, sign in enumerate([0.9] * 8 + [0.1] * 12):
        adversary.note_sign({"real_sign": sign})
        if steering.due(step):
            steering.after({})
            probabilities.append(float(adversary.augment_p))
    assert probabilities == pytest.approx([0.1, 0.2, 0.1, 0, 0], abs=1e-6)


@pytest.mark.parametrize("antialias", [True, False])
def test_the_cheap_second_derivatives_are_autograds(antialias):
    torch.manual_seed(0)
    generator = Generator(GeneratorConfig(6, 1, (4, 4, 3), antialias), 16)
    networks = torch.nn.Sequential(generator, Discriminator((4, 4, 3), 16)).double()
    w_plus = torch.randn(4, generator.rows, 6, dtype=torch.float64, requires_grad=True)

    def gradients_of_a_penalty(context):
        with context:
            logits = networks(w_plus)
        (slope,) = torch.autograd.grad(logits.sum(), w_plus, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), list(networks.parameters()), materialize_grads=True)

    assert_close(gradients_of_a_penalty(penalised()), gradients_of_a_penalty(nullcontext()))
