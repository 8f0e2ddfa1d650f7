"""`report`: report.html, metrics.json and model/."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from hae.data.dataset import Dataset
from hae.figures.grids import grid
from hae.figures.sections import Section
from hae.figures.sheets import png
from hae.metrics.references import Samples
from hae.model import Model
from hae.recipes.recipe import Recipe
from hae.saving.folder import write_model
from pipeline.execution.job import Job
from pipeline.methods import METHOD_STAGES, captions, load_model, model_parts
from pipeline.pages.html import inline, render
from pipeline.pages.scores import score_sections
from pipeline.store.artifacts import parse_record
from pipeline.store.backends import sha256

CLASSES_SHOWN, OUTPUTS_SHOWN, LARGEST_CELL = 24, 8, 128


def _strip(pixels: Tensor) -> str:
    """Images [N, 3, H, W] in a row."""
    image = grid(pixels[None])
    image.thumbnail((image.width, LARGEST_CELL), Image.Resampling.LANCZOS)
    return inline(png(image))


def _gallery(job: Job, model: Model, data: Dataset, group: str) -> list[dict[str, Any]]:
    """The first reference of each of a group's first classes: none is picked by its result."""
    firsts: dict[str, int] = {}
    for reference in Samples(job.input("generate")).references:
        if reference.group == group:
            firsts.setdefault(reference.name, reference.row)
    rows, count = [], min(job.recipe.generate.outputs, OUTPUTS_SHOWN)
    for name, row in list(firsts.items())[:CLASSES_SHOWN]:
        pixels = data.pixels(torch.tensor([row]))
        made = {
            each: _strip(model.outputs(pixels[0], count, job.recipe.seed, model.edit(each))) for each in model.methods
        }
        rows.append({"name": name, "images": len(data.rows[name]), "strips": {"Reference": _strip(pixels)} | made})
    return rows


def _illustrator(job: Job) -> Callable[[dict[str, Any]], tuple[dict[str, Any], list[Section]]]:
    model, data = load_model(job), Dataset(job.input("data"))
    return lambda metrics: (
        {group: _gallery(job, model, data, group) for group in ("rare", "unseen", "validation")},
        [
            replace(section, title=f"{name}: {section.title}")
            for name in model.methods
            for section in model.method(name).sections(data, job.recipe, metrics.get(name, {}))
        ],
    )


def _training(job: Job, stage: str, caption: str) -> Section:
    from hae.figures.curves import curves_png  # Every worker imports this module, and matplotlib is slow to load.

    notes = " ".join(f"{note[0].upper()}{note[1:]}." for note in job.inputs[stage].facts.get("notes", ()))
    curves = curves_png(json.loads((job.input(stage) / "curves.json").read_text()))
    return Section(
        f"Training: {stage}", notes, None, curves, {caption: (job.input(stage) / "picture.png").read_bytes()}
    )


def _summary(recipe: Recipe, data: dict[str, Any]) -> list[str]:
    """With what a reader must know before trusting the scores."""
    edits = (f"{name} ({recipe.generate.edit(name)})".removesuffix(" ()") for name in recipe.trained)
    lines = [
        f"{data['images']} images at {recipe.data.resolution} px, in "
        "{seen} seen, {validation} validation and {unseen} unseen classes.".format_map(data["classes"]),
        f"Methods: {', '.join(edits)}. The default is {recipe.generate.method}.",
    ]
    if data["skipped"]:
        lines.append(f"{len(data['skipped'])} unreadable file(s) were skipped: metrics.json names them.")
    if recipe.origin:
        lines.append(
            f"Networks were {'fine-tuned' if recipe.origin.tuned else 'taken'} from a file: "
            f"{', '.join(recipe.origin.networks)}. "
            "If they were trained on the validation or unseen classes, the scores flatter them."
        )
    if recipe.data.train_on_validation:
        lines.append("The validation classes are among the seen ones, and were trained on: do not tune on them.")
    return lines


def _write_model(job: Job, folder: Path) -> None:
    """An earlier config.json of the same weights is kept if it only lacks optional entries: a new digest would be
    registered as another version."""
    write_model(*model_parts(job), folder)
    config, digest = json.loads((folder / "config.json").read_bytes()), sha256(folder / "model.safetensors")
    for earlier in job.store.history("report"):
        if earlier.files["model/model.safetensors"] == digest:
            stored = job.store.storage.read(earlier.name_of("model/config.json"))
            if stored and (values := parse_record(stored)) and config | values == config != values:
                (folder / "config.json").write_bytes(stored)


def run(job: Job, out: Path) -> None:
    recipe, data = job.recipe, Dataset(job.input("data"))
    _write_model(job, out / "model")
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
        "config": {name: section for name, section in asdict(recipe).items() if section is not None},
    }
    metrics |= {name: found for name in recipe.trained if (found := METHOD_STAGES[name].findings(job))}
    (out / "metrics.json").write_text(json.dumps(metrics, indent=1))

    ((galleries, figures),) = job.map(_illustrator, [metrics])
    training = [_training(job, *each) for each in captions(recipe).items() if job.holds(each[0], "curves.json")]
    page = render(
        Path(__file__).with_name("report.html.jinja"),
        title="HAE report",
        summary=_summary(recipe, metrics["data"]),
        galleries=galleries,
        rare=data.rare,
        sections=[*score_sections(metrics), *figures, *training],
        settings=metrics["config"],
    )
    (out / "report.html").write_text(page, "utf-8")
