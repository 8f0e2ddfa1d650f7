"""`report`: report.html, metrics.json and model/."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hae.data.dataset import Dataset
from hae.figures.config import ReportConfig
from hae.figures.pages import render
from hae.figures.sections import Section
from hae.methods.implementation import ReportInputs
from hae.metrics.classifier import ClassifyConfig
from hae.metrics.protocol import MetricsConfig
from hae.training.stage import Stage
from pipeline.execution.job import StoreJob
from pipeline.models import ModelStageConfig, load_model, model_sections, model_stages, save_model
from pipeline.pages.gallery import CLASSES_SHOWN, enlarged, gallery
from pipeline.pages.overview import overview, summary
from pipeline.pages.scores import score_sections
from pipeline.pages.table1 import table1_section
from pipeline.pages.verdict import verdict
from pipeline.stages.classify import read_study
from pipeline.stages.metrics import read_scores


@dataclass(frozen=True)
class ReportSettings(ModelStageConfig):
    metrics: MetricsConfig
    classify: ClassifyConfig
    report: ReportConfig
    origin: Any

    def as_recipe(self) -> dict[str, Any]:
        """The nested settings that the report rests on, as a YAML file would give them."""
        sections = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "model"}
        for method in self.model.values():
            sections |= {name: getattr(method.settings, name) for name in method.implementation.sections}
        plain = {name: asdict(section) for name, section in sections.items() if is_dataclass(section)}  # type: ignore[arg-type]
        return {"seed": self.seed, "methods": tuple(self.model)} | plain

    @property
    def training_stages(self) -> list[Stage]:
        return [stage for method in self.model.values() for stage in method.implementation.stages if stage.train]


def _illustrations(metrics: dict[str, Any], job: StoreJob) -> tuple[dict[str, Any], list[Section]]:
    settings = job.config
    model = load_model(job)
    data = Dataset(job.input("data"))
    galleries = {group: gallery(job, model, data, group) for group in CLASSES_SHOWN}
    sections = []
    for name in reversed(model.methods):
        inputs = ReportInputs(data, settings.seed, settings.generate, settings.report, metrics.get(name, {}))
        for section in settings.model[name].implementation.report(model.method(name), inputs):
            sections.append(replace(section, title=f"{name}: {section.title}", folded=name != settings.generate.method))
    return galleries, sections


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _training_sections(job: StoreJob) -> list[Section]:
    """One for each stage that took steps, which those that --from brings did not."""
    from hae.figures.curves import curves_plot  # Every worker imports this module, and matplotlib is slow to load.

    sections = []
    for stage in job.config.training_stages:
        folder = job.input(stage.name)
        curves = json.loads((folder / "curves.json").read_text()) if "curves.json" in job.files(stage.name) else []
        if curves:
            notes = " ".join(map(_sentence, job.inputs[stage.name].facts.get("notes", ())))
            picture = {stage.caption: enlarged(folder / "picture.png", job.config.data.resolution)}
            sections.append(Section(f"Training: {stage.name}", notes, None, curves_plot(curves), picture, folded=True))
    return sections


def run(job: StoreJob, out: Path) -> None:
    settings = job.config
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
        "config": settings.as_recipe(),
    }
    for name, method in settings.model.items():
        findings = method.implementation.findings(method.job(job), settings.generate.options)
        if findings:
            metrics[name] = findings
    (out / "metrics.json").write_text(json.dumps(metrics, indent=1))

    galleries, figures = job.on_worker(partial(_illustrations, metrics))
    table1 = table1_section(metrics)
    leading = [table1] if table1 else []
    page = render(
        Path(__file__).with_name("report.html.jinja"),
        title="HAE report",
        overview=overview(metrics["config"], data, settings.metrics.scored_size(settings.data.resolution)),
        verdict=verdict(metrics),
        warnings=metrics["warnings"],
        summary=summary(settings, metrics["data"]),
        galleries=galleries,
        rare=data.rare,
        sections=[*leading, *score_sections(metrics), *figures, *_training_sections(job)],
        settings=metrics["config"],
    )
    (out / "report.html").write_text(page, "utf-8")


STAGE = Stage(
    "report",
    ("data", "generate", "metrics", "classify"),
    ReportSettings,
    run=run,
    more_needs=lambda settings: (*model_stages(settings), *(stage.name for stage in settings.training_stages)),
    more_sections=model_sections,
    version=5,
)
