"""`geometry`: does the generator agree with the ball? It writes geometry.json and report.html."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from hae.data.dataset import Dataset
from hae.data.images import png
from hae.figures.pages import SECTIONS, render
from hae.figures.sheets import sheet
from hae.geometry.config import SurveyConfig
from hae.methods.geodesic.method import Geodesic
from hae.methods.geodesic.stages.assembly import GeodesicSettings, assemble
from hae.methods.geodesic.survey.measures import Survey
from hae.methods.geodesic.survey.page import sections, summary, way_label
from hae.training.inputs import load_perceptual
from hae.training.job import Job
from hae.training.stage import Stage


@dataclass(frozen=True)
class SurveySettings(GeodesicSettings):
    survey: SurveyConfig


def _features(job: Job[SurveySettings]) -> Callable[[Tensor], Tensor]:
    if not job.config.survey.perceptual:
        return lambda images: images.flatten(1) / 2
    return load_perceptual(job, "resnet18").embedding


def survey(job: Job[SurveySettings], model: Geodesic) -> tuple[dict[str, Any], Image.Image]:
    results, frames = Survey(model, job.config.survey, _features(job)).run(Dataset(job.input("data")), job.config.seed)
    labels = [way_label(way, model.hyperbolic) for way in frames]
    return results, sheet([[strip] for strip in frames.values()], labels, ["From one class to another"])


def _survey_stored(job: Job[SurveySettings]) -> tuple[dict[str, Any], Image.Image]:
    config, weights = assemble(job)
    return survey(job, Geodesic.restored(config, job.config.data.resolution, weights, job.compute.device))


def run(job: Job[SurveySettings], out: Path) -> None:
    results, picture = job.on_worker(_survey_stored)
    (out / "geometry.json").write_text(json.dumps(results, indent=1))
    label = "Hyperbolic" if results["hyperbolic"] else "Euclidean"
    page = render(
        SECTIONS,
        title="HAE: the geometry of its latent space",
        summary=summary(results),
        sections=sections({label: results}, {label: png(picture)}),
        settings=asdict(job.config.survey),
    )
    (out / "report.html").write_text(page, "utf-8")


STAGE = Stage(
    "geometry",
    ("data", "psp", "hae"),
    SurveySettings,
    run=run,
    role="optional",
    pretrained=lambda settings: {"resnet18"} if settings.survey.perceptual else set(),
    # Stored keys cover this section, though the stage does not read it.
    more_sections=lambda _: ("generate",),
    summary=lambda folder: summary(json.loads((folder / "geometry.json").read_text())),
)
