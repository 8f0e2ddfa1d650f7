"""The published model's sizes, and the settings that only it turns on."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torchvision.models import resnet50

from hae import ball
from hae.compute import Compute
from hae.data.dataset import TrainingImages
from hae.data.table import Shards, write_shards
from hae.errors import HaeError
from hae.methods.geodesic import published
from hae.methods.geodesic.networks import arcface
from hae.methods.geodesic.networks.autoencoder import AutoencoderConfig
from hae.methods.geodesic.networks.encoder import Encoder, EncoderConfig, backbone
from hae.methods.geodesic.networks.generator import Generator, GeneratorConfig
from hae.methods.geodesic.networks.identity import IdentityDistance
from hae.methods.geodesic.training import autoencoder, psp, stylegan2
from hae.methods.geodesic.training.adversary import Adversary, AdversaryConfig
from hae.methods.geodesic.training.optimisers import Ranger
from hae.networks.pretrained import download
from hae.recipes.presets import PRESETS
from hae.training.distributed import ProcessGroup
from hae.training.trainer import Trainer

# The published sections, on narrow networks: a 64 px generator for images of 32 px.
LOOP = {"steps": 8, "batch": 4, "micro_batch": 2}
GENERATOR, ADVERSARY = GeneratorConfig(4, 1, (4,) * 5, size=64), AdversaryConfig((4,) * 5)
PSP = replace(published.PSP, **LOOP, encoder=EncoderConfig(4, (4, 4, 4, 4), (1, 1, 1, 1), 4), arcface_start=False)
HAE = replace(published.HAE, **LOOP, network=AutoencoderConfig((8,), (8,), (8,)))


def count(*networks):
    return sum(p.numel() for network in networks for p in network.parameters())


def test_the_parameter_counts_are_the_authors():
    with torch.device("meta"):
        generator = Generator(published.STYLEGAN2.generator, published.RESOLUTION)
        encoder = Encoder(published.PSP.encoder, published.RESOLUTION, generator.rows, generator.width)
        nets = autoencoder.HaeNetworks(published.HAE.network, generator.rows, generator.width, 102)
        smaller = [count(Generator(GeneratorConfig(), size)) for size in (64, 128, 256)]
        assert count(Encoder(published.PSP.encoder, 256, 14, 512)) == 209_450_688
    assert (generator.size, generator.rows, count(generator)) == (1024, 18, 30_370_060)
    assert smaller == [27_032_600, 29_328_669, 30_034_338]
    assert count(encoder) == 267_136_704
    assert count(encoder.stem, encoder.stages) == 30_950_080
    assert list(map(count, nets.autoencoder.encoders)) == [3_575_168, 5_672_832, 45_231_872]
    assert list(map(count, nets.autoencoder.decoders)) == [3_576_576, 5_674_752, 45_237_248]
    assert count(nets) == 109_335_552


def test_the_published_sections_have_none_of_our_changes():
    assert published.STYLEGAN2.generator.antialias
    assert not (published.PSP.tune_generator or published.PSP.encoder.shortcut or published.HAE.principal_start)
    assert (published.PSP.judged, published.PSP.blend, published.HAE.rendered) == (1, 0, 1)
    for loop in (published.PSP, published.HAE):
        assert (loop.lr, loop.batch, loop.warmup, loop.decay, loop.perceptual) == (1e-4, 8, 0, 0, "alexnet")
        assert loop.fresh_noise
        assert loop.pixel_loss(torch.tensor([1.5]), torch.tensor([1.0])) == 0.25
        assert loop.clamped(torch.tensor([1.5])) == 1.5
    assert published.PSP.networks == {"alexnet", "arcface", "moco"}


def test_no_preset_judges_by_faces_and_only_the_papers_starts_from_them():
    found = {name: (recipe.psp.identity, recipe.psp.arcface_start) for name, recipe in PRESETS.items()}
    assert found.pop("paper") == ("moco", True)
    assert set(found.values()) == {("none", False)}


def test_paper_small_has_none_of_the_other_small_presets_shortcuts():
    recipe = PRESETS["paper-small"]
    assert recipe.trained == ("geodesic",) and recipe.stylegan2.generator.antialias
    assert not (recipe.psp.tune_generator or recipe.psp.encoder.shortcut or recipe.hae.principal_start)
    assert recipe.psp.perceptual == recipe.hae.perceptual == recipe.metrics.diversity == "vgg16"
    assert recipe.hae.starts_inside


def test_ranger_is_radam_on_centred_gradients_that_looks_back_every_six_steps():
    torch.manual_seed(0)
    weights = [torch.randn(shape, dtype=torch.float64) for shape in ((3,), (2, 3, 2, 2))]
    fast, slow = ([weight.clone() for weight in weights] for _ in range(2))
    ranger, radam = Ranger(weights, 0.1), torch.optim.RAdam(fast, 0.1, (0.95, 0.999), 1e-5)
    for step in range(1, 14):
        for weight, twin in zip(weights, fast, strict=True):
            weight.grad = torch.randn_like(weight) + 1
            twin.grad = weight.grad - (weight.grad.mean((1, 2, 3), keepdim=True) if weight.ndim == 4 else 0)
        ranger.step()
        radam.step()
        if step in (6, 12):
            slow = [twin.copy_((twin + behind) / 2).clone() for twin, behind in zip(fast, slow, strict=True)]
        assert_close(weights, fast)


def table(folder, rows):
    write_shards(folder, ((str(index), row.numpy()) for index, row in enumerate(rows)))
    return Shards(folder)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    pixels = torch.randint(256, (4, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return TrainingImages(
        table(tmp_path_factory.mktemp("t") / "images", pixels), torch.arange(4), torch.arange(4), False
    )


def squared(a, b):
    return (a - b).square().mean((1, 2, 3))


def noisy_generator():
    torch.manual_seed(0)
    generator = Generator(GENERATOR, 32)
    for conv in generator.convs:
        conv.noise_strength.data.fill_(0.5)
    return generator


def begin_psp(config, data):
    state = psp.start(config, noisy_generator(), Adversary(ADVERSARY, 64), data, 0, Compute())
    return state, Trainer(psp.loop(state, config, data, squared, Compute(), squared), 0, Compute())


def begin_hae(config, data, folder, group=None, checkpoint=None):
    generator = noisy_generator()
    latents = table(folder, torch.randn(4, 10, 4))
    state = autoencoder.start(config, data, latents, 0, Compute())
    if checkpoint:
        state.restore(checkpoint)
    loop = autoencoder.loop(state, config, data, latents, generator, squared, Compute())
    return state, Trainer(loop, 0, Compute(), group)


def test_a_gan_larger_than_its_images_is_judged_at_its_own_size(data):
    config = replace(published.STYLEGAN2, **LOOP, generator=GENERATOR, adversary=ADVERSARY)
    state, sides = stylegan2.start(config, 32, 0, Compute()), set()
    state.networks.adversary.register_forward_pre_hook(lambda _, images: sides.add(images[0].shape[-1]))
    trainer = Trainer(stylegan2.loop(state, config, data, Compute()), 0, Compute())
    assert {"r1", "path_penalty"} <= next(trainer).keys()
    assert sides == {64}
    assert "r1" in next(begin_psp(replace(PSP, tune_generator=True), data)[1])


def test_the_identity_loss_enters_at_its_weight(data):
    def first_weights(**changes):
        state, losses = begin_psp(replace(PSP, lr=0.1, **changes), data)
        assert next(losses)["identity"] > 0
        return state.networks.encoder.heads[0][-1].bias

    # Both distances are the same function here, so weight can move from one to the other.
    assert_close(first_weights(), first_weights(identity_weight=0.0, perceptual_weight=1.3))
    assert_close(first_weights(identity="arcface"), first_weights(identity_weight=0.0, perceptual_weight=0.9))
    assert not torch.allclose(first_weights(), first_weights(identity_weight=0.0))


def test_the_perceptual_loss_can_wait_for_the_last_steps(data):
    config = replace(PSP, steps=4, perceptual_steps=1)
    assert ["perceptual" in losses for losses in begin_psp(config, data)[1]] == [False, False, False, True]
    assert PSP.extendable and not config.extendable


def test_ranger_and_fresh_noise_resume_exactly(data, tmp_path):
    config = replace(HAE, optimiser="ranger", lr=0.01)
    calm, losses = begin_hae(config, data, tmp_path / "a")
    assert ball.radius(calm.networks.autoencoder.to_code.bias) > 1
    first, _, _ = (next(losses) for _ in range(3))
    calm.save(tmp_path / "checkpoint")
    later = list(losses)
    resumed, losses = begin_hae(config, data, tmp_path / "b", checkpoint=tmp_path / "checkpoint")
    assert list(losses) == later
    assert_close(resumed.tensors(), calm.tensors(), atol=0, rtol=0)
    assert next(begin_hae(replace(config, fresh_noise=False), data, tmp_path / "c")[1])["pixel"] != first["pixel"]


def test_fresh_noise_does_not_depend_on_the_number_of_workers(data, tmp_path, monkeypatch):
    monkeypatch.setattr(ProcessGroup, "sum_", lambda *_: None)
    whole, *shares = (
        next(begin_hae(HAE, data, tmp_path / str(index), group)[1])["pixel"]
        for index, group in enumerate([ProcessGroup(), ProcessGroup(0, 2), ProcessGroup(1, 2)])
    )
    assert sum(shares) == pytest.approx(whole, rel=1e-6)


def test_the_arcface_start_sets_the_backbone_and_its_loss_reads_the_same_file(data, tmp_path):
    stem, stages = backbone(EncoderConfig())
    head = nn.Sequential(nn.BatchNorm2d(512), nn.Dropout(), nn.Flatten(), nn.Linear(25088, 512), nn.BatchNorm1d(512))
    source = nn.ModuleDict({"stem": stem, "stages": stages, "output_layer": head})
    names = {arcface.public_name(key, EncoderConfig.units): t for key, t in source.state_dict().items()}
    torch.save(
        {name: t for name, t in names.items() if "num_batches" not in name}, file := tmp_path / "model_ir_se50.pth"
    )

    config = replace(PSP, encoder=EncoderConfig(head=4), arcface_start=True)
    encoder = psp.start(config, noisy_generator(), None, data, 0, Compute(), file).networks.encoder
    assert_close(encoder.stages.state_dict(), stages.state_dict(), atol=0, rtol=0, check_stride=False)

    face, framed = torch.rand(1, 3, 256, 256), torch.zeros(1, 3, 256, 256)
    framed[:, :, 35:223, 32:220] = face[:, :, 35:223, 32:220]
    apart = IdentityDistance("arcface", file)(torch.cat([framed, -face]), face)
    assert abs(apart[0]) < 1e-5 < apart[1]


def test_the_moco_loss_reads_the_query_encoder_and_passes_gradients_to_the_image_alone(tmp_path):
    network = resnet50()
    torch.save({"state_dict": network.state_dict(prefix="module.encoder_q.")}, file := tmp_path / "moco.pth.tar")
    distance, drawn = IdentityDistance("moco", file), torch.rand(1, 3, 32, 32, requires_grad=True)
    assert_close(distance.features.network.conv1.weight, network.conv1.weight)
    distance(drawn, -drawn.detach()).sum().backward()
    assert drawn.grad.any()
    assert all(p.grad is None for p in distance.parameters())


@pytest.mark.parametrize("name", ["arcface", "moco"])
def test_an_identity_network_needs_its_own_file_named(tmp_path, name):
    with pytest.raises(HaeError, match=f"never downloaded.*--weights.{name} FILE"):
        download(name)
    torch.save({"fc.weight": torch.ones(1)}, tmp_path / "other.pth")
    with pytest.raises(HaeError, match=f"the file given as the {name} weights has no"):
        IdentityDistance(name, tmp_path / "other.pth")


def test_settings_that_cannot_work_are_refused(data):
    with pytest.raises(HaeError, match="IR-SE-50's"):
        replace(PSP, arcface_start=True)
    with pytest.raises(HaeError, match="exclude each other"):
        replace(HAE, principal_start=True)
    with pytest.raises(HaeError, match="needs a discriminator"):
        psp.start(replace(PSP, tune_generator=True), noisy_generator(), None, data, 0, Compute())
    with pytest.raises(HaeError, match="identity is moco, but no network"):
        psp.loop(begin_psp(PSP, data)[0], PSP, data, squared, Compute())
