"""The named recipes. They fix steps, never minutes."""

from dataclasses import replace

from hae.data.dataset import DataConfig
from hae.errors import require
from hae.geometry.config import SurveyConfig
from hae.geometry.disentangling.training import DisentangleConfig
from hae.methods.analogy.guides import AnalogyConfig
from hae.methods.auto.calibration import AutoConfig
from hae.methods.geodesic.networks.autoencoder import AutoencoderConfig
from hae.methods.geodesic.networks.encoder import EncoderConfig
from hae.methods.geodesic.networks.generator import GeneratorConfig
from hae.methods.geodesic.report import ReportConfig
from hae.methods.geodesic.training.adversary import AdversaryConfig
from hae.methods.geodesic.training.autoencoder import HaeConfig
from hae.methods.geodesic.training.psp import PspConfig
from hae.methods.geodesic.training.stylegan2 import StyleGan2Config
from hae.methods.warp.networks import WarpNetworkConfig
from hae.methods.warp.training import WarpConfig
from hae.metrics.calibration import CalibrateConfig
from hae.metrics.classifier import ClassifyConfig
from hae.metrics.protocol import MetricsConfig
from hae.metrics.references import GenerateConfig
from hae.recipes import published
from hae.recipes.recipe import Recipe

# One micro-batch to a step: networks this small spend their time on the number of calls, not on their size.
CPU = Recipe(
    methods=("warp", "geodesic"),
    data=DataConfig(resolution=32, mirror="auto", hold_out="auto"),
    stylegan2=StyleGan2Config(
        steps=100,
        batch=16,
        micro_batch=16,
        generator=GeneratorConfig(width=384, mapping_layers=2, channels=(384, 64, 32, 16, 16), antialias=False),
        adversary=AdversaryConfig(channels=(64, 48, 24, 12, 12), r1_gamma=0.1, ada_images=100_000),
    ),
    psp=PspConfig(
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
    ),
    hae=HaeConfig(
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
    ),
    warp=WarpConfig(steps=3000, batch=8, micro_batch=8),
    calibrate=CalibrateConfig(references=96, judge_size=84),
    generate=GenerateConfig("warp", references=5, outputs=8, size="original"),
    metrics=MetricsConfig(frechet="dinov2", diversity="resnet18", judge_size=84, real_images=60),
    classify=ClassifyConfig(size=64, seen_steps=150, steps=40, checks=2, seeds=3),
)

# Glyphs get a shorter code and a stronger discriminator, so that an edit bends strokes and does not overlay them.
DEMO = replace(
    CPU,
    stylegan2=replace(
        CPU.stylegan2,
        generator=GeneratorConfig(width=96, mapping_layers=2, channels=(96, 64, 32, 16, 16), antialias=False),
    ),
    psp=replace(
        CPU.psp,
        steps=640,
        encoder=EncoderConfig(stem=4, channels=(8, 16, 32, 64), units=(1, 1, 1, 1), head=48, shortcut=True),
        judged=0.25,
        adversarial_weight=0.03,
        blend=0.5,
    ),
    hae=replace(
        CPU.hae,
        steps=2000,
        rendered_steps=400,
        lambda3=0.45,
        network=AutoencoderConfig(coarse=(256, 128), medium=(96, 48), fine=(32, 16)),
    ),
    warp=replace(CPU.warp, steps=600),
    calibrate=replace(CPU.calibrate, references=52, outputs=2, real_images=20),
    generate=GenerateConfig("warp", radius=6.0, references=2, outputs=8, radii=(6.21, 5.8, 5.4, 5.0), size="original"),
    metrics=replace(CPU.metrics, real_images=24),
    classify=ClassifyConfig(size=32, seen_steps=60, steps=15, batch=32, shots=2, checks=1, seeds=3, combined=False),
)

SMOKE = Recipe(
    methods=("warp", "geodesic"),
    data=DataConfig(resolution=32, glyph_classes=9, glyph_images=8, rare_below=6, mirror=None, hold_out="classes"),
    stylegan2=StyleGan2Config(
        steps=6,
        batch=8,
        micro_batch=4,
        generator=GeneratorConfig(width=16, mapping_layers=2, channels=(16, 8, 8, 4, 4)),
        adversary=AdversaryConfig(channels=(8, 8, 4, 4, 4)),
    ),
    psp=replace(
        CPU.psp,
        steps=6,
        batch=8,
        micro_batch=4,
        warmup=0,
        decay=0.0,
        judged=0.5,
        blend=0.5,
        encoder=EncoderConfig(stem=4, channels=(4, 8, 8, 8), units=(1, 1, 1, 1), head=8, shortcut=True),
    ),
    hae=replace(
        CPU.hae,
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
    warp=WarpConfig(
        steps=6,
        batch=8,
        micro_batch=4,
        warmup=0,
        decay=0.0,
        network=WarpNetworkConfig(dim=8, channels=(8, 8, 4, 4), width=16),
        judged_size=32,
    ),
    auto=AutoConfig(references=4, classes=3, real_images=8, judge_size=28),
    calibrate=CalibrateConfig(strengths=(0.5, 1.0), references=4, outputs=2, classes=3, judge_size=28),
    generate=GenerateConfig("warp", references=2, outputs=2, size="resolution"),
    metrics=replace(CPU.metrics, judge_size=28),
    classify=ClassifyConfig(
        size=32, seen_steps=1, steps=1, batch=4, shots=2, added=1, checks=1, seeds=2, combined=False
    ),
    report=ReportConfig(mapped=0),
    disentangle=DisentangleConfig(steps=6, batch=8, micro_batch=4, warmup=0, decay=0.0),
    survey=SurveyConfig(images=20, pairs=2, segments=4, iterations=3, probe_steps=5),
)

# Its `warp` section serves `--methods '[warp]'`.
GPU = Recipe(
    methods=("geodesic",),
    data=DataConfig(mirror="auto", hold_out="auto"),
    stylegan2=StyleGan2Config(
        steps=150_000,
        micro_batch=8,
        generator=GeneratorConfig(channels=(512, 512, 512, 512, 256, 128, 64, 32, 16)),
        adversary=AdversaryConfig(channels=(512, 512, 512, 512, 256, 128, 64, 32, 16), r1_gamma=0.4),
        frechet_every=5000,
    ),
    psp=PspConfig(steps=100_000, micro_batch=None, warmup=500),
    hae=HaeConfig(steps=100_000, inner_start=True, classifier_lr=1e-2),
    warp=WarpConfig(lr=5e-4, warmup=500, network=WarpNetworkConfig(channels=(256, 256, 128, 64, 32)), judged_size=128),
    generate=GenerateConfig("geodesic"),
)

# The paper holds out whole classes, and mirrors its photos.
PAPER = Recipe(
    methods=("geodesic",),
    data=DataConfig(
        resolution=published.RESOLUTION, fit="squash", train_on_validation=True, mirror=None, hold_out="classes"
    ),
    stylegan2=published.STYLEGAN2,
    psp=published.PSP,
    hae=published.HAE,
    generate=GenerateConfig("geodesic", radius=6.21, step=8.0),
    metrics=MetricsConfig(protocol="field"),
)

# The published stages and losses. VGG-16 costs far more than the other networks, so it sees only part of each batch,
# and only in the last steps.
PAPER_SMALL = replace(
    CPU,
    methods=("geodesic",),
    data=DataConfig(resolution=32, mirror=None, hold_out="classes"),
    stylegan2=StyleGan2Config(
        steps=12_500,
        batch=16,
        micro_batch=16,
        generator=GeneratorConfig(width=64, mapping_layers=2, channels=(64, 64, 32, 16)),
        adversary=AdversaryConfig(channels=(64, 64, 32, 16), r1_gamma=0.1, ada_images=100_000),
        frechet_every=625,
    ),
    psp=replace(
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
    ),
    hae=replace(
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
    ),
    generate=GenerateConfig("geodesic", radius=6.21, references=5, outputs=4),
    metrics=replace(CPU.metrics, diversity="vgg16"),
    classify=ClassifyConfig(size=32, seen_steps=60, steps=20, batch=32, shots=2, checks=1, seeds=3, combined=False),
)

PHOTOS = replace(
    CPU,
    methods=("warp", "analogy", "auto"),
    data=DataConfig(resolution=128, fit="squash", mirror="auto", validation_share=0.15, hold_out="auto"),
    warp=replace(CPU.warp, steps=1200, network=WarpNetworkConfig(resolution=32)),
    analogy=AnalogyConfig(guides=512),
    calibrate=CalibrateConfig(strengths=(0.4, 0.7, 1.0), references=48, outputs=2, real_images=20, judge_size=84),
    generate=GenerateConfig("auto", references=2, outputs=8, size="original"),
    metrics=replace(CPU.metrics, judge_size=112, real_images=24),
    classify=ClassifyConfig(size=64, seen_steps=0, steps=20, shots=3, checks=1, seeds=3, combined=False),
)

PRESETS = {
    "smoke": SMOKE,
    "demo": DEMO,
    "photos": PHOTOS,
    "cpu": CPU,
    "gpu": GPU,
    "paper": PAPER,
    "paper-small": PAPER_SMALL,
}


def preset_named(name: str) -> Recipe:
    require(name in PRESETS, f"--preset must be one of {', '.join(PRESETS)}, not {name!r}")
    return PRESETS[name]
