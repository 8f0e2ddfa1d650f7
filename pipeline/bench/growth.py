"""Time and memory of the stages that pass over images, on some glyphs and on ten times as many."""

import logging
import tempfile
import time
from dataclasses import replace
from pathlib import Path

# Stages import these when they first need them, which would count as their time.
import sklearn.linear_model  # noqa: F401
import timm  # noqa: F401
import torch

from hae.bench.meters import isolated, peak_memory_mb
from hae.data.glyphs import read_glyphs
from hae.networks.pretrained import WeightsConfig
from hae.recipes.recipe import Recipe
from pipeline.cli.options import Options
from pipeline.execution.inline import build_here
from pipeline.execution.job import Job
from pipeline.execution.plan import Plan
from pipeline.graph import STAGES, stages_for
from pipeline.inputs.data import read_source
from pipeline.inputs.weights import ensure_weights
from pipeline.store.artifacts import Artifact, Store
from pipeline.store.backends import Folder

MEASURED, FACTOR = ("data", "latents", "generate", "metrics"), 10
# Of the smaller set. Larger images come in fewer, which keeps the files to about 2 GB.
CLASSES, MOST_PIXELS = 30, 1 << 25

log = logging.getLogger(__name__)


def _grown(recipe: Recipe, factor: int) -> Recipe:
    """The networks take one step: their weights do not change what the other stages cost."""
    return replace(
        recipe,
        **{stage.name: replace(stage.loop(recipe), steps=1) for stage in STAGES.values() if stage.train},  # type: ignore[arg-type]
        calibrate=replace(recipe.calibrate, strengths=(1.0,), references=2, outputs=1, real_images=2),
        generate=replace(recipe.generate, references=factor * recipe.generate.references),
        metrics=replace(recipe.metrics, real_images=factor * recipe.metrics.real_images),
    )


def _write_files(folder: Path, recipe: Recipe, factor: int) -> int:
    config, classes = recipe.data, min(recipe.data.glyph_classes, CLASSES)
    each = factor * min(config.glyph_images, max(MOST_PIXELS // classes // config.resolution**2, config.rare_below))
    for name, image in read_glyphs(classes, each, 2 * config.resolution):
        (file := folder / f"{name}.jpg").parent.mkdir(parents=True, exist_ok=True)
        image.save(file)
    return classes * each


def _measure(name: str, job: Job) -> tuple[Artifact, dict[str, float]]:
    assert job.source
    plan = Plan(STAGES[name].under(job.recipe), job.recipe, job.store, job.source, job.inputs, redo=False)
    began = time.perf_counter()
    artifact = build_here(plan, job)
    return artifact, {"seconds": time.perf_counter() - began, "peak_memory_mb": peak_memory_mb(torch.device("cpu"))}


def _at_size(options: Options, factor: int, store: Store, folder: Path) -> dict[str, dict[str, float]]:
    recipe, images = _grown(options.recipe, factor), _write_files(folder, options.recipe, factor)
    source, built, rows = read_source(str(folder), None, recipe.data, recipe.seed), dict[str, Artifact](), {}
    for stage in stages_for("metrics", recipe):
        inputs = {name: built[name] for name in stage.needs}
        inputs |= {name: ensure_weights(store, name, options.weights) for name in stage.networks(recipe)}
        job = Job(recipe, inputs, store, source, "cpu" if options.device == "cpu" else "auto")
        log.info("%s: on %d images", stage.name, images)
        built[stage.name], row = isolated(_measure, stage.name, job)
        rows[stage.name] = {"images": images} | row
    return rows


def growth(options: Options, weights: dict[str, Path]) -> dict[str, list[dict[str, float]]]:
    """For each stage, a row at each size. It runs on the driver's node, each stage in a process of its own.

    `weights` has the folder of each pretrained network.
    """
    files = {name: str(next(folder.glob("weights.*"))) for name, folder in weights.items()}
    options = replace(options, weights=WeightsConfig(**files))
    with tempfile.TemporaryDirectory() as scratch:
        (store := Store(Folder(Path(scratch, "store")))).initialise()
        sizes = [_at_size(options, factor, store, Path(scratch, f"images-{factor}")) for factor in (1, FACTOR)]
    return {name: [rows[name] for rows in sizes] for name in MEASURED if name in sizes[0]}
