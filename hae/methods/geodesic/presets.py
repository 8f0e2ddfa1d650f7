"""The sections of the paper's method in each preset."""

from dataclasses import replace
from typing import Any

from hae.methods.geodesic import published
from hae.methods.geodesic.networks.autoencoder import AutoencoderConfig
from hae.methods.geodesic.networks.encoder import EncoderConfig
from hae.methods.geodesic.networks.generator import GeneratorConfig
from hae.methods.geodesic.training.adversary import AdversaryConfig
from hae.methods.geodesic.training.autoencoder import HaeConfig
from hae.methods.geodesic.training.psp import PspConfig
from hae.methods.geodesic.training.stylegan2 import StyleGan2Config

# One pass to a step: networks this small spend their time on the number of calls, not on their size.
_STYLEGAN2 = StyleGan2Config(
    steps=100,
    batch=16,
    micro_batch=16,
    generator=GeneratorConfig(width=384, mapping_layers=2, channels=(384, 64, 32, 16, 16), antialias=False),
    adversary=AdversaryConfig(channels=(64, 48, 24, 12, 12), r1_gamma=0.1, ada_images=100_000),
)
_PSP = PspConfig(
    steps=3000,
    batch=32,
    micro_batch=32,
    lr=1e-3,
    warmup=20,
    decay=0.6,
    encoder=EncoderConfig(stem=8, channels=(16, 32, 64, 128), units=(1, 1, 1, 1), head=96, shortcut=True),
    perceptual="resnet18",
    perceptual_weight=0.1,
    judged=0.125,
    tune_generator=True,
    generator_lr=0.03,
    adversarial_weight=0.002,
    validate_every=500,
)
_HAE = HaeConfig(
    steps=3000,
    batch=64,
    micro_batch=64,
    lr=3e-3,
    warmup=20,
    decay=0.8,
    network=AutoencoderConfig(coarse=(768, 384), medium=(192, 96), fine=(64, 32)),
    perceptual="resnet18",
    rendered=0.125,
    principal_start=True,
    inner_start=True,
    classifier_lr=1e-2,
    rendered_steps=300,
    validate_every=500,
)
CPU = {"stylegan2": _STYLEGAN2, "psp": _PSP, "hae": _HAE}

# Glyphs get a shorter code and a stronger discriminator, so that an edit bends strokes and does not overlay them.
DEMO = {
    "stylegan2": replace(
        _STYLEGAN2,
        generator=GeneratorConfig(width=96, mapping_layers=2, channels=(96, 64, 32, 16, 16), antialias=False),
    ),
    "psp": replace(
        _PSP,
        steps=640,
        validate_every=160,
        encoder=EncoderConfig(stem=4, channels=(8, 16, 32, 64), units=(1, 1, 1, 1), head=48, shortcut=True),
        judged=0.25,
        adversarial_weight=0.03,
        blend=0.5,
    ),
    "hae": replace(
        _HAE,
        steps=2000,
        rendered_steps=400,
        lambda3=0.45,
        network=AutoencoderConfig(coarse=(256, 128), medium=(96, 48), fine=(32, 16)),
    ),
}

SMOKE = {
    "stylegan2": StyleGan2Config(
        steps=6,
        batch=8,
        micro_batch=4,
        generator=GeneratorConfig(width=16, mapping_layers=2, channels=(16, 8, 8, 4, 4)),
        adversary=AdversaryConfig(channels=(8, 8, 4, 4, 4)),
    ),
    "psp": replace(
        _PSP,
        steps=6,
        batch=8,
        micro_batch=4,
        warmup=0,
        decay=0.0,
        judged=0.5,
        blend=0.5,
        encoder=EncoderConfig(stem=4, channels=(4, 8, 8, 8), units=(1, 1, 1, 1), head=8, shortcut=True),
    ),
    "hae": replace(
        _HAE,
        steps=6,
        batch=8,
        micro_batch=4,
        warmup=0,
        decay=0.0,
        lr=2e-4,
        inner_start=False,
        classifier_lr=None,
        rendered_steps=None,
        network=AutoencoderConfig(coarse=(32, 16), medium=(16, 4), fine=(8, 4)),
    ),
}

GPU = {
    "stylegan2": StyleGan2Config(
        steps=150_000,
        micro_batch=8,
        generator=GeneratorConfig(channels=(512, 512, 512, 512, 256, 128, 64, 32, 16)),
        adversary=AdversaryConfig(channels=(512, 512, 512, 512, 256, 128, 64, 32, 16), r1_gamma=0.4),
        frechet_every=5000,
        best_every=5000,
    ),
    "psp": PspConfig(steps=100_000, micro_batch=None, warmup=500, validate_every=2500, best_every=2500),
    "hae": HaeConfig(steps=100_000, inner_start=True, classifier_lr=1e-2, validate_every=2500, best_every=2500),
}

PAPER = {
    "stylegan2": published.STYLEGAN2,
    "psp": published.PSP,
    "hae": published.HAE,
}

# The published stages and losses. VGG-16 costs far more than the other networks, so it sees only part of each batch,
# and only in the last steps.
PAPER_SMALL = {
    "stylegan2": StyleGan2Config(
        steps=12_500,
        batch=16,
        micro_batch=16,
        generator=GeneratorConfig(width=64, mapping_layers=2, channels=(64, 64, 32, 16)),
        adversary=AdversaryConfig(channels=(64, 64, 32, 16), r1_gamma=0.1, ada_images=100_000),
        frechet_every=625,
    ),
    "psp": replace(
        published.PSP,
        steps=6000,
        batch=16,
        micro_batch=16,
        lr=3e-3,
        decay=0.5,
        encoder=EncoderConfig(stem=16, channels=(32, 64, 96, 128), units=(1, 1, 1, 1), head=64),
        perceptual="vgg16",
        perceptual_steps=1000,
        judged=0.25,
        arcface_start=False,
        identity="none",
        validate_every=1000,
    ),
    "hae": replace(
        published.HAE,
        steps=2000,
        batch=64,
        micro_batch=64,
        lr=1e-3,
        warmup=20,
        decay=0.8,
        network=AutoencoderConfig(coarse=(256, 64), medium=(256, 48), fine=(64, 16)),
        perceptual="vgg16",
        rendered=0.0625,
        rim_start=False,
        inner_start=True,
        classifier_lr=1e-2,
        rendered_steps=200,
        validate_every=500,
    ),
}

PRESETS: dict[str, dict[str, Any]] = {
    "smoke": SMOKE,
    "demo": DEMO,
    "photos": CPU,
    "cpu": CPU,
    "gpu": GPU,
    "paper": PAPER,
    "paper-small": PAPER_SMALL,
}
