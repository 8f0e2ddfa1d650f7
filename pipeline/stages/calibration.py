"""For the stages that measure class retention against a method's strength, so that users can ask for a `keep`."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hae.configs import build
from hae.data.dataset import Dataset
from hae.methods.base import Method
from hae.methods.calibration import Calibration
from hae.metrics.calibration import calibrate
from hae.networks.extractors import Dinov2, in_batches
from pipeline.execution.job import Job

FILE = "calibration.json"
Findings = dict[str, Any]


def measure_curve(job: Job, method: Method, data: Dataset) -> Findings:
    recipe = job.recipe
    evaluator = in_batches(Dinov2(job.weights("dinov2"), recipe.calibrate.judge_size), job.compute.device)
    return {"curve": asdict(calibrate(method, evaluator, data, recipe.calibrate, recipe.seed))}


def write_findings(job: Job, measure: Callable[[Job], Findings], out: Path) -> None:
    (out / FILE).write_text(json.dumps(job.on_worker(measure), indent=1))


def read_findings(job: Job, stage: str) -> Findings:
    return json.loads((job.input(stage) / FILE).read_text())


def stored_curve(job: Job, stage: str) -> Calibration | None:
    """None for a job that has not calibrated the method."""
    return build(Calibration, read_findings(job, stage)["curve"]) if stage in job.inputs else None


def findings(stage: str, job: Job) -> Findings:
    found = read_findings(job, stage)
    return found | {"strength": build(Calibration, found["curve"]).strength(job.recipe.generate.keep)}
