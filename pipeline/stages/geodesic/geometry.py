"""`geometry`: does the generator agree with the ball? It writes geometry.json and report.html."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from hae.data.dataset import Dataset
from hae.data.images import png
from hae.figures.pages import SECTIONS, render
from hae.figures.sheets import sheet
from hae.methods.geodesic.method import Geodesic
from hae.methods.geodesic.survey import Survey
from pipeline.execution.job import Job
from pipeline.methods import load_model
from pipeline.stages import parts
from pipeline.stages.geodesic.geometry_page import sections, summary, way_label


def _features(job: Job) -> Callable[[Tensor], Tensor]:
    if not job.recipe.survey.perceptual:
        return lambda images: images.flatten(1) / 2
    return parts.perceptual(job, "resnet18").embedding


def survey(job: Job, model: Geodesic) -> tuple[dict[str, Any], Image.Image]:
    found, frames = Survey(model, job.recipe.survey, _features(job)).run(Dataset(job.input("data")), job.recipe.seed)
    labels = [way_label(way, model.hyperbolic) for way in frames]
    return found, sheet([[strip] for strip in frames.values()], labels, ["From one class to another"])


def run(job: Job, out: Path) -> None:
    found, picture = job.on_worker(lambda job: survey(job, load_model(job, ["geodesic"]).geodesic))
    (out / "geometry.json").write_text(json.dumps(found, indent=1))
    label = "Hyperbolic" if found["hyperbolic"] else "Euclidean"
    page = render(
        SECTIONS,
        title="HAE: the geometry of its latent space",
        summary=summary(found),
        sections=sections({label: found}, {label: png(picture)}),
        settings=asdict(job.recipe.survey),
    )
    (out / "report.html").write_text(page, "utf-8")
