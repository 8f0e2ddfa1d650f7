"""The named recipes. They fix steps, never minutes. A method's own sections are in its folder."""

from dataclasses import replace
from typing import Any

from hae.data.dataset import DataConfig
from hae.errors import require
from hae.figures.config import ReportConfig
from hae.geometry.config import SurveyConfig
from hae.geometry.disentangling.training import DisentangleConfig
from hae.methods import METHODS
from hae.methods.geodesic import USUAL_REFINE, published
from hae.metrics.calibration import CalibrateConfig
from hae.metrics.classifier import ClassifyConfig
from hae.metrics.protocol import MetricsConfig
from hae.recipes.generate import GenerateConfig
from hae.recipes.recipe import Recipe


def _own_sections(preset: str) -> dict[str, Any]:
    """What the methods declare for a preset, whether or not it trains them: `--methods` may name others."""
    sections: dict[str, Any] = {}
    for declaration in METHODS.values():
        sections |= declaration.implementation.presets.get(preset, {})
    return sections


CPU = Recipe(
    methods=("warp", "geodesic"),
    data=DataConfig(resolution=32, mirror="auto", hold_out="auto"),
    calibrate=CalibrateConfig(references=96, judge_size=84),
    generate=GenerateConfig("warp", refine=USUAL_REFINE, references=5, outputs=8, size="original"),
    metrics=MetricsConfig(frechet="dinov2", diversity="resnet18", judge_size=84, real_images=60),
    classify=ClassifyConfig(size=64, seen_steps=150, steps=40, checks=2, seeds=3),
    **_own_sections("cpu"),
)

DEMO = Recipe(
    calibrate=replace(CPU.calibrate, references=52, outputs=2, real_images=20),
    generate=GenerateConfig(
        "warp", radius=6.0, refine=USUAL_REFINE, references=2, outputs=8, radii=(6.21, 5.8, 5.4, 5.0), size="original"
    ),
    metrics=replace(CPU.metrics, real_images=24),
    classify=ClassifyConfig(size=32, seen_steps=60, steps=15, batch=32, shots=2, checks=1, seeds=3, combined=False),
    methods=CPU.methods,
    data=CPU.data,
    **_own_sections("demo"),
)

SMOKE = Recipe(
    methods=("warp", "geodesic"),
    data=DataConfig(resolution=32, glyph_classes=9, glyph_images=8, rare_below=6, mirror=None, hold_out="classes"),
    calibrate=CalibrateConfig(strengths=(0.5, 1.0), references=4, outputs=2, classes=3, judge_size=28),
    generate=GenerateConfig("warp", references=2, outputs=2, size="resolution"),
    metrics=replace(CPU.metrics, judge_size=28),
    classify=ClassifyConfig(
        size=32, seen_steps=1, steps=1, batch=4, shots=2, added=1, checks=1, seeds=2, combined=False
    ),
    report=ReportConfig(mapped=0),
    disentangle=DisentangleConfig(steps=6, batch=8, micro_batch=4, warmup=0, decay=0.0),
    survey=SurveyConfig(images=20, pairs=2, segments=4, iterations=3, probe_steps=5),
    **_own_sections("smoke"),
)

GPU = Recipe(
    methods=("geodesic",),
    data=DataConfig(mirror="auto", hold_out="auto"),
    generate=GenerateConfig("geodesic", refine=USUAL_REFINE),
    **_own_sections("gpu"),
)

# The paper holds out whole classes, and mirrors its photos.
PAPER = Recipe(
    methods=("geodesic",),
    data=DataConfig(
        resolution=published.RESOLUTION, fit="squash", train_on_validation=True, mirror=None, hold_out="classes"
    ),
    generate=GenerateConfig("geodesic", radius=6.21, step=8.0),
    metrics=MetricsConfig(protocol="field"),
    **_own_sections("paper"),
)

PAPER_SMALL = Recipe(
    methods=("geodesic",),
    data=DataConfig(resolution=32, mirror=None, hold_out="classes"),
    generate=GenerateConfig("geodesic", radius=6.21, refine=USUAL_REFINE, references=5, outputs=4),
    metrics=replace(CPU.metrics, diversity="vgg16"),
    classify=ClassifyConfig(size=32, seen_steps=60, steps=20, batch=32, shots=2, checks=1, seeds=3, combined=False),
    calibrate=CPU.calibrate,
    **_own_sections("paper-small"),
)

PHOTOS = Recipe(
    methods=("warp", "analogy", "auto"),
    data=DataConfig(resolution=128, fit="squash", mirror="auto", validation_share=0.15, hold_out="auto"),
    calibrate=CalibrateConfig(strengths=(0.4, 0.7, 1.0), references=48, outputs=2, real_images=20, judge_size=84),
    generate=GenerateConfig("auto", refine=USUAL_REFINE, references=2, outputs=8, size="original"),
    metrics=replace(CPU.metrics, judge_size=112, real_images=24),
    classify=ClassifyConfig(size=64, seen_steps=0, steps=20, shots=3, checks=1, seeds=3, combined=False),
    **_own_sections("photos"),
)

PHOTOS_GPU = replace(PHOTOS, methods=("warp", "analogy", "diffusion", "auto"), **_own_sections("photos-gpu"))

PRESETS = {
    "smoke": SMOKE,
    "demo": DEMO,
    "photos": PHOTOS,
    "photos-gpu": PHOTOS_GPU,
    "cpu": CPU,
    "gpu": GPU,
    "paper": PAPER,
    "paper-small": PAPER_SMALL,
}


def preset_named(name: str) -> Recipe:
    require(name in PRESETS, f"--preset must be one of {', '.join(PRESETS)}, not {name!r}")
    return PRESETS[name]
