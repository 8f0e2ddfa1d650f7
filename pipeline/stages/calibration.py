"""For the stages that measure class retention against a method's strength, so that users can ask for a `keep`."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hae.configs import build
from hae.data.dataset import Dataset
from hae.methods.base import Method
from hae.methods.calibration import Calibration
from hae.metrics.calibration import calibrate
from hae.metrics.scores import BATCH
from hae.networks.extractors import Dinov2
from pipeline.execution.job import Job

FILE = "calibration.json"
Findings = dict[str, Any]


def measure_curve(job: Job, method: Method, data: Dataset) -> Findings:
    recipe, compute = job.recipe, job.compute
    evaluator = Dinov2(job.weights("dinov2"), recipe.calibrate.judge_size)
    compute.place(evaluator, method.eval().requires_grad_(False))

    @torch.no_grad()
    def features(pixels: Tensor) -> Tensor:
        return torch.cat([evaluator(part.to(compute.device)).cpu() for part in pixels.split(BATCH)])

    return {"curve": asdict(calibrate(method, features, data, recipe.calibrate, recipe.seed))}


def write_findings(job: Job, measure: Callable[[Job], Findings], out: Path) -> None:
    (out / FILE).write_text(json.dumps(job.on_worker(measure), indent=1))


def _read(job: Job, stage: str) -> Findings:
    return json.loads((job.input(stage) / FILE).read_text())


def stored_curve(job: Job, stage: str) -> Calibration | None:
    """None for a job that has not calibrated the method."""
    return build(Calibration, _read(job, stage)["curve"]) if stage in job.inputs else None


def findings(stage: str, job: Job) -> Findings:
    found = _read(job, stage)
    return found | {"strength": build(Calibration, found["curve"]).strength(job.recipe.generate.keep)}
