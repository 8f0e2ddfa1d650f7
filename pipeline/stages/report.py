"""`report`: report.html, metrics.json and model/."""

import json
from collections import Counter
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from hae.data.dataset import Dataset
from hae.data.images import png
from hae.data.splits import class_of
from hae.figures.grids import grid
from hae.figures.pages import inline, render
from hae.figures.sections import Section
from hae.metrics.references import Samples
from hae.model import Model
from hae.recipes.presets import PRESETS
from hae.recipes.recipe import Recipe
from pipeline.execution.job import Job
from pipeline.execution.stage import settings_of
from pipeline.methods import METHOD_STAGES, captions, load_model, save_model
from pipeline.pages.scores import score_sections
from pipeline.pages.verdict import verdict
from pipeline.store.artifacts import parse_record
from pipeline.store.backends import sha256

CLASSES_SHOWN, OUTPUTS_SHOWN, LARGEST_CELL = {"rare": 24, "unseen": 8, "validation": 8}, 6, 96
HELD_OUT = {
    "classes": "Whole classes were held out, so the scores are of classes that the model has never seen.",
    "images": "With too few classes to spare, images were held out: the scores are of new images of known classes.",
    "clusters": "Clusters of similar images stand in for classes, and images of each were held out. Retention and "
    "accuracy say whether an output stays in its cluster.",
}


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
    methods = sorted(model.methods, key=lambda name: name != job.recipe.generate.method)
    for name, row in list(firsts.items())[: CLASSES_SHOWN[group]]:
        pixels = data.pixels(torch.tensor([row]))
        made = {each: _strip(model.outputs(pixels[0], count, job.recipe.seed, model.edit(each))) for each in methods}
        rows.append({"name": name, "images": len(data.rows[name]), "strips": {"Reference": _strip(pixels)} | made})
    return rows


def _illustrations(metrics: dict[str, Any], job: Job) -> tuple[dict[str, Any], list[Section]]:
    model, data = load_model(job), Dataset(job.input("data"))
    return {group: _gallery(job, model, data, group) for group in CLASSES_SHOWN}, [
        replace(section, title=f"{name}: {section.title}", folded=name != job.recipe.generate.method)
        for name in reversed(model.methods)
        for section in model.method(name).sections(data, job.recipe, metrics.get(name, {}))
    ]


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _training(job: Job, stage: str, caption: str) -> Section:
    from hae.figures.curves import curves_png  # Every worker imports this module, and matplotlib is slow to load.

    notes, folder = " ".join(map(_sentence, job.inputs[stage].facts.get("notes", ()))), job.input(stage)
    curves = curves_png(json.loads((folder / "curves.json").read_text()))
    return Section(f"Training: {stage}", notes, None, curves, {caption: (folder / "picture.png").read_bytes()}, True)


def _preset(job: Job) -> str:
    """The nearest to the settings that the report rests on."""
    sections = tuple(name for name, section in vars(job.recipe).items() if section is not None)
    own = settings_of(job.recipe, sections)
    theirs = {name: settings_of(preset, sections) for name, preset in PRESETS.items()}
    changes = {name: sum(own.get(key) != each.get(key) for key in own | each) for name, each in theirs.items()}
    name = min(changes, key=changes.__getitem__)
    return name + (f", with {changes[name]} setting(s) changed" if changes[name] else "")


def _overview(job: Job, data: Dataset) -> str:
    named = len({class_of(image_id) for image_id in data.ids} - {""})
    unlabelled = f", {data.unlabelled} of them with no label" if data.unlabelled else ""
    return (
        f"{len(data.ids)} images in {named} class{'es' * (named != 1)}{unlabelled}, scored at "
        f"{job.recipe.data.resolution} px. The preset is {_preset(job)}. {HELD_OUT[data.held_out]}"
    )


def _summary(recipe: Recipe, data: dict[str, Any]) -> list[str]:
    """With what a reader must know before trusting the scores."""
    edits = (f"{name} ({recipe.generate.edit(name)})".removesuffix(" ()") for name in recipe.trained)
    lines = [f"Methods: {', '.join(edits)}. The default is {recipe.generate.method}."]
    if data["held_out"] == "classes":
        lines.append(
            "There are {seen} seen, {validation} validation and {unseen} unseen classes.".format_map(data["classes"])
        )
    if data["unlabelled"] or data["held_out"] == "clusters":
        lines.append("Training pairs of images with no usable label come from clusters of their ResNet-18 features.")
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
    save_model(job, folder)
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
            "held_out": data.held_out,
            "unlabelled": data.unlabelled,
        },
        "warnings": [
            f"{stage}: {text}" for stage, each in job.inputs.items() for text in each.facts.get("warnings", ())
        ],
        "config": {name: section for name, section in asdict(recipe).items() if section is not None},
    }
    metrics |= {name: found for name in recipe.trained if (found := METHOD_STAGES[name].findings(job))}
    (out / "metrics.json").write_text(json.dumps(metrics, indent=1))

    galleries, figures = job.on_worker(partial(_illustrations, metrics))
    training = [_training(job, *each) for each in captions(recipe).items() if job.holds(each[0], "curves.json")]
    page = render(
        Path(__file__).with_name("report.html.jinja"),
        title="HAE report",
        overview=_overview(job, data),
        verdict=verdict(metrics),
        warnings=metrics["warnings"],
        summary=_summary(recipe, metrics["data"]),
        galleries=galleries,
        rare=data.rare,
        sections=[*score_sections(metrics), *figures, *training],
        settings=metrics["config"],
    )
    (out / "report.html").write_text(page, "utf-8")
