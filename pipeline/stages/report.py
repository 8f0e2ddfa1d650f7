"""`report`: report.html, metrics.json and model/."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from hae.data.dataset import Dataset
from hae.figures.curves import curves_png
from hae.figures.grids import grid
from hae.figures.report import report_figures
from hae.figures.sheets import png
from hae.metrics.inversion import POOR, inversion_error
from hae.metrics.references import PER_RADIUS, Samples
from hae.model import save_model
from hae.recipes.presets import Recipe
from pipeline.execution.job import Job
from pipeline.pages.html import inline, render, with_notice
from pipeline.stages import parts

CLASSES_SHOWN, OUTPUTS_SHOWN, LARGEST_CELL = 24, 8, 128


def _strip(pixels: Tensor) -> str:
    """Images [N, 3, H, W] in a row."""
    image = grid(pixels[None])
    image.thumbnail((image.width, LARGEST_CELL), Image.Resampling.LANCZOS)
    return inline(png(image))


def _gallery(data: Dataset, samples: Samples, group: str) -> list[dict[str, Any]]:
    """The first reference of each of a group's first classes: none is picked by its result."""
    firsts: dict[str, int] = {}
    for place in samples.places(group).tolist():
        firsts.setdefault(samples.references[place].name, place)
    rows = []
    for name, place in list(firsts.items())[:CLASSES_SHOWN]:
        at = torch.tensor([place])
        rows.append(
            {
                "name": name,
                "images": len(data.rows[name]),
                "reference": _strip(data.pixels(samples.rows(at))),
                "inversion": _strip(samples.inversions(at)),
                "error": float(inversion_error(data.pixels(samples.rows(at)), samples.reconstructions(at))),
                "reconstruction": _strip(samples.reconstructions(at)),
                "outputs": _strip(samples.outputs(at)[0, :OUTPUTS_SHOWN]),
                "by_radius": [_strip(images) for images in samples.by_radius(at)[0]],
            }
        )
    return rows


def _illustrator(job: Job) -> Callable[[int], dict[str, list[bytes]]]:
    model, data = parts.model(job), Dataset(job.input("data"))
    return lambda seed: report_figures(model, data, job.recipe.generate, job.recipe.report, seed)


def _notices(recipe: Recipe) -> list[str]:
    """What a reader must know before trusting the scores."""
    notices = []
    if recipe.origin:
        how = "fine-tuned" if recipe.origin.tuned else "taken"
        notices.append(
            f"Networks were {how} from a file: {', '.join(recipe.origin.networks)}. "
            "If they were trained on the validation or unseen classes, the scores flatter them."
        )
    if recipe.data.train_on_validation:
        notices.append("The validation classes are among the seen ones, and were trained on: do not tune on them.")
    return notices


def run(job: Job, out: Path) -> None:
    data, samples = Dataset(job.input("data")), Samples(job.input("generate"))
    config, weights = parts.model_parts(job)
    save_model(config, weights, out / "model")

    metrics = json.loads((job.input("metrics") / "scores.json").read_text()) | {
        "classifier": json.loads((job.input("classify") / "classifier.json").read_text()),
        "data": {
            "digest": job.inputs["data"].digest,
            "images": len(data.ids),
            "classes": Counter(data.roles.values()) | Counter(seen=len(data.trained)),
            "rare": data.rare,
            "validation": data.scored("validation"),
            "mirror": data.mirror,
            "skipped": data.skipped,
        },
        "config": {name: section for name, section in asdict(job.recipe).items() if section is not None},
    }
    if config.calibration:
        metrics["warp"] = parts.calibration(job) | {"strength": config.calibration.strength(config.sampling.keep)}
    (out / "metrics.json").write_text(json.dumps(metrics, indent=1))

    training = {
        stage: {
            "curves": inline(curves_png(json.loads((job.input(stage) / "curves.json").read_text()))),
            "picture": inline((job.input(stage) / "picture.png").read_bytes()),
        }
        for stage in ("warp", "stylegan2", "psp", "hae")
        if job.holds(stage, "curves.json") and not (stage == "hae" and job.recipe.keeps("autoencoder"))
    }
    (figures,) = job.map(_illustrator, [job.recipe.seed])
    page = render(
        Path(__file__).with_name("report.html.jinja"),
        figures=figures,
        metrics=metrics,
        galleries={group: _gallery(data, samples, group) for group in ("rare", "unseen", "validation")},
        interpolations=inline((job.input("generate") / "interpolations.png").read_bytes()),
        training=training,
        per_radius=PER_RADIUS,
        poor=POOR,
        outputs_shown=min(OUTPUTS_SHOWN, job.recipe.generate.outputs),
    )
    for notice in _notices(job.recipe):
        page = with_notice(page, notice)
    (out / "report.html").write_text(page, "utf-8")
