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
from pipeline.stages.classify import read_study
from pipeline.stages.metrics import read_scores


def _illustrations(metrics: dict[str, Any], job: Job) -> tuple[dict[str, Any], list[Section]]:
    model = load_model(job)
    data = Dataset(job.input("data"))
    galleries = {group: gallery(job, model, data, group) for group in CLASSES_SHOWN}
    sections = [
        replace(section, title=f"{name}: {section.title}", folded=name != job.recipe.generate.method)
        for name in reversed(model.methods)
        for section in model.method(name).sections(data, job.recipe, metrics.get(name, {}))
    ]
    return galleries, sections


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _training(job: Job, stage: str, caption: str) -> Section:
    from hae.figures.curves import curves_png  # Every worker imports this module, and matplotlib is slow to load.

    folder = job.input(stage)
    notes = " ".join(map(_sentence, job.inputs[stage].facts.get("notes", ())))
    curves = curves_png(json.loads((folder / "curves.json").read_text()))
    return Section(f"Training: {stage}", notes, None, curves, {caption: (folder / "picture.png").read_bytes()}, True)


def run(job: Job, out: Path) -> None:
    recipe = job.recipe
    data = Dataset(job.input("data"))
    save_model(job, out / "model")
    metrics: dict[str, Any] = read_scores(job.input("metrics")) | {
        "classifier": read_study(job.input("classify")),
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
    for name in recipe.trained:
        findings = METHOD_STAGES[name].findings(job)
        if findings:
            metrics[name] = findings
    (out / "metrics.json").write_text(json.dumps(metrics, indent=1))

    galleries, figures = job.on_worker(partial(_illustrations, metrics))
    training = [
        _training(job, stage, caption) for stage, caption in captions(recipe).items() if job.holds(stage, "curves.json")
    ]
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
