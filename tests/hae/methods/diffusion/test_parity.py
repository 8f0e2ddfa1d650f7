"""With the prototype's weights, this network, sampler and loss compute what the prototype's do."""

import runpy
import zipfile
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close

from hae.data.images import quantise, to_pixels, to_signed
from hae.data.photos import Photo
from hae.methods.diffusion.pairs import Pairs
from hae.methods.diffusion.training import DiffusionConfig, losses
from hae.networks.pretrained import download
from hae.seeding import seeded
from tests.hae.methods.diffusion.prototype import converted, our_name

WEIGHTS = "weights/diffusion-64px.safetensors"


@pytest.fixture(scope="module")
def ours(shared):
    return converted(shared / WEIGHTS)


@pytest.fixture(scope="module")
def theirs(shared):
    module = SimpleNamespace(**runpy.run_path(str(shared / "prototypes/diffusion.py")))
    module.net = module.Denoiser()
    module.net.load_state_dict(load_file(shared / WEIGHTS))
    module.dino = module.Dino(download("dinov2"), "cpu", torch.float32)
    return module


@pytest.fixture(scope="module")
def pixels(shared):
    with zipfile.ZipFile(shared / "data/flowers102-64px.zip") as archive:
        names = sorted(archive.namelist())[::1000][:8]
        return to_pixels(Image.open(archive.open(name)).convert("RGB") for name in names).contiguous()


@pytest.mark.parametrize(
    ("variation", "kinship", "guidance", "steps"),
    [("similar", "NEAR", 3.5, 12), ("class", "SAME_CLASS", 1.0, 3), ("photo", "SAME_PHOTO", 2.0, 3)],
)
def test_the_outputs_are_the_prototypes(ours, theirs, pixels, variation, kinship, guidance, steps):
    with seeded("noise"):
        expected = theirs.sample(
            theirs.net, theirs.dino, to_signed(pixels[:1]), getattr(theirs, kinship), guidance, steps
        )
    options = {"variation": variation, "guidance": guidance, "sampling_steps": steps}
    with seeded("noise"):
        (drawn,) = ours.generate([Photo(pixels[:1])], 1, torch.default_generator, options)
    assert_close(drawn.int(), quantise(expected[0]).int(), atol=1, rtol=0)
    assert drawn.float().std() > 20


def test_the_loss_and_its_gradients_are_the_prototypes(ours, theirs, pixels):
    references, targets = to_signed(pixels).chunk(2)
    kinship = torch.arange(4)
    resampled = torch.tensor([0, 1, 0, 1])
    angle = torch.tensor([0.2, 0.7, 1.1, 1.5])
    with seeded("noise"):
        noise = torch.randn_like(targets)

    # The prototype computes its loss inside its training loop, so that formula is repeated here.
    cos, sin = angle.cos().view(-1, 1, 1, 1), angle.sin().view(-1, 1, 1, 1)
    clean = targets / theirs.DATA_STD
    velocity, guess = theirs.net(
        cos * clean + sin * noise, angle, references, theirs.dino(references), kinship, resampled
    )
    cosine = F.cosine_similarity(guess, theirs.dino(targets)[:, 1:], dim=2).mean()
    expected = F.mse_loss(velocity, cos * noise - sin * clean) + 0.1 * (1 - cosine)
    expected.backward()

    error, alignment = losses(ours.denoiser, ours.encoder, Pairs(references, targets, kinship, resampled), angle, noise)
    loss = error + DiffusionConfig().alignment_weight * alignment
    loss.backward()
    assert_close(loss, expected, rtol=1e-4, atol=0)
    for name, weight in theirs.net.named_parameters():
        gradient = ours.denoiser.get_parameter(our_name(name)).grad
        assert (gradient - weight.grad).norm() < 2e-3 * weight.grad.norm(), name
