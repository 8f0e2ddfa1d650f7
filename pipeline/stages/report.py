"""`report`: report.html, metrics.json and model/."""

import json
from collections import Counter
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from hae.data.dataset import Dataset
from hae.figures.pages import render
from hae.figures.sections import Section
from pipeline.execution.job import Job
from pipeline.methods import METHOD_STAGES, captions, load_model, save_model
from pipeline.pages.gallery import CLASSES_SHOWN, gallery
from pipeline.pages.overview import overview, summary
from pipeline.pages.scores import score_sections
from pipeline.pages.verdict import verdict


def _illustrations(metrics: dict[str, Any], job: Job) -> tuple[dict[str, Any], list[Section]]:
    model, data = load_model(job), Dataset(job.input("data"))
    return {group: gallery(job, model, data, group) for group in CLASSES_SHOWN}, [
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


def run(job: Job, out: Path) -> None:
    recipe, data = job.recipe, Dataset(job.input("data"))
    save_model(job, out / "model")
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
        overview=overview(job, data),
        verdict=verdict(metrics),
        warnings=metrics["warnings"],
        summary=summary(recipe, metrics["data"]),
        galleries=galleries,
        rare=data.rare,
        sections=[*score_sections(metrics), *figures, *training],
        settings=metrics["config"],
    )
    (out / "report.html").write_text(page, "utf-8")
