"""Time and memory of the stages that pass over images, on some glyphs and on ten times as many."""

import logging
import tempfile
import time
from pathlib import Path
from typing import Any

# Stages import these when they first need them, which would count as their time.
import sklearn.linear_model  # noqa: F401
import timm  # noqa: F401
import torch

from hae.bench.meters import isolated
from hae.configs import with_settings
from hae.data.glyphs import read_glyphs
from hae.memory import peak_memory_mb
from hae.recipes.recipe import Recipe
from pipeline.cli.options import Options
from pipeline.execution.inline import build_here
from pipeline.execution.job import StoreJob
from pipeline.execution.plan import Plan
from pipeline.graph import STAGES, stages_for
from pipeline.inputs.data import read_source
from pipeline.inputs.weights import ensure_weights
from pipeline.store.artifacts import Artifact, Store
from pipeline.store.backends import Folder

FACTOR = 10
# Of the smaller set. Larger images come in fewer, which keeps the files to about 2 GB.
CLASSES = 30
MOST_PIXELS = 1 << 25

log = logging.getLogger(__name__)


def _grown(recipe: Recipe, factor: int) -> Recipe:
    """The networks take three steps: their weights do not change what the other stages cost."""
    settings: dict[str, Any] = {f"{name}.steps": 3 for name, stage in STAGES.items() if stage.train}
    settings |= {"calibrate.strengths": (1.0,), "calibrate.references": 2, "calibrate.outputs": 1}
    settings["calibrate.real_images"] = 2
    settings["generate.references"] = factor * recipe.generate.references
    settings["metrics.real_images"] = factor * recipe.metrics.real_images
    return with_settings(recipe, settings)


def _write_files(folder: Path, recipe: Recipe, factor: int) -> int:
    config = recipe.data
    classes = min(recipe.data.glyph_classes, CLASSES)
    per_class = factor * min(
        config.glyph_images, max(MOST_PIXELS // classes // config.resolution**2, config.rare_below)
    )
    for name, image in read_glyphs(classes, per_class, 2 * config.resolution):
        file = folder / f"{name}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        image.save(file)
    return classes * per_class


def _measure(name: str, job: StoreJob) -> tuple[Artifact, dict[str, float]]:
    assert job.source
    plan = Plan(STAGES[name].under(job.config), job.config, job.store, job.source, job.inputs, redo=False)
    began = time.perf_counter()
    artifact = build_here(plan, job)
    return artifact, {"seconds": time.perf_counter() - began, "peak_memory_mb": peak_memory_mb(torch.device("cpu"))}


def _at_size(options: Options, factor: int, store: Store, folder: Path) -> dict[str, dict[str, float]]:
    recipe = _grown(options.recipe, factor)
    images = _write_files(folder, options.recipe, factor)
    source = read_source(str(folder), None, recipe.data, recipe.seed)
    built: dict[str, Artifact] = {}
    rows = {}
    for stage in stages_for("metrics", recipe):
        inputs = {name: built[name] for name in stage.needs}
        inputs |= {name: ensure_weights(store, name, options.weights) for name in stage.networks(recipe)}
        job = StoreJob(recipe, inputs, store, source, device="cpu" if options.device == "cpu" else "auto")
        log.info("%s: on %d images", stage.name, images)
        built[stage.name], row = isolated(_measure, stage.name, job)
        rows[stage.name] = {"images": images} | row
    return rows


def growth(options: Options) -> dict[str, list[dict[str, float]]]:
    """For each stage, a row at each size. It runs on the driver's node, each stage in a process of its own."""
    with tempfile.TemporaryDirectory() as scratch:
        store = Store(Folder(Path(scratch, "store")))
        store.initialise()
        sizes = [_at_size(options, factor, store, Path(scratch, f"images-{factor}")) for factor in (1, FACTOR)]
    passing = [name for name in sizes[0] if STAGES[name].run and STAGES[name].role == "shared"]
    return {name: [rows[name] for rows in sizes] for name in passing}
