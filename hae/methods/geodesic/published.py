"""The three training sections of the published model, for images of 256 px.

The paper gives the autoencoder's settings. It takes pSp and StyleGAN2 as they come, so theirs are the defaults of
pixel2style2pixel and of rosinality's stylegan2-pytorch.
"""

from hae.methods.geodesic.networks.generator import GeneratorConfig
from hae.methods.geodesic.training.adversary import AdversaryConfig
from hae.methods.geodesic.training.autoencoder import HaeConfig
from hae.methods.geodesic.training.psp import PspConfig
from hae.methods.geodesic.training.stylegan2 import StyleGan2Config

RESOLUTION = 256

STYLEGAN2 = StyleGan2Config(
    steps=800_000,
    batch=32,
    micro_batch=4,
    lr=0.002,
    generator=GeneratorConfig(size=1024),
    adversary=AdversaryConfig(r1_gamma=10.0, ada_target=1.0),
    frechet_every=20_000,
)

# One micro-batch, so that BatchNorm sees 8 images as pSp's does. For faces, pSp's identity network is `arcface`.
PSP = PspConfig(
    steps=500_000,
    batch=8,
    micro_batch=8,
    optimiser="ranger",
    fresh_noise=True,
    clamp=False,
    arcface_start=True,
    identity="moco",
    validate_every=10_000,
)

# Adam is the paper's. The authors' code has `ranger`.
HAE = HaeConfig(
    steps=500_000,
    batch=8,
    micro_batch=4,
    optimiser="adam",
    fresh_noise=True,
    clamp=False,
    rim_start=True,
    validate_every=10_000,
)
