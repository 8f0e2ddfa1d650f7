"""For methods that turn `keep` into a strength: the stage that measures the curve, and its part of the report."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hae.configs import build
from hae.data.dataset import Dataset
from hae.data.images import png
from hae.data.photos import Photo
from hae.edits.keep import Calibration, strength_of
from hae.edits.method import Method, Options
from hae.figures.sections import Section, Table
from hae.figures.sheets import sheet
from hae.methods.implementation import Findings, MethodSettings, ReportInputs
from hae.metrics.calibration import CalibrateConfig, calibrate
from hae.metrics.references import pictured_references
from hae.networks.extractors import Dinov2, in_batches
from hae.seeding import stream
from hae.training.job import Job
from hae.training.stage import Census, Stage

FILE = "calibration.json"
PICTURED_STRENGTHS = (0.4, 0.7, 1.0)


@dataclass(frozen=True)
class CalibrationSettings(MethodSettings):
    calibrate: CalibrateConfig


def _measure(restore: Callable[[Any], Method], job: Job[CalibrationSettings]) -> Calibration:
    config = job.config.calibrate
    evaluator = in_batches(Dinov2(job.weights("dinov2"), config.judge_size), job.compute.device)
    return calibrate(restore(job), evaluator, Dataset(job.input("data")), config, job.config.seed)


def _run(restore: Callable[[Any], Method], job: Job[CalibrationSettings], out: Path) -> None:
    curve = job.on_worker(partial(_measure, restore))
    (out / FILE).write_text(json.dumps({"curve": asdict(curve)}, indent=1))


def _images_scored(settings: CalibrationSettings, census: Census) -> float:
    config = settings.calibrate
    references = min(config.references, sum(count // 2 for count in census.validation))
    real = sum(min(count, config.real_images) for count in sorted(census.classes)[-config.classes :])
    return references * (1 + config.outputs * len(config.strengths)) + real


def calibration_stage(
    name: str, after: str, config: type[CalibrationSettings], restore: Callable[[Any], Method]
) -> Stage:
    """`restore` builds the method from a job that has the stage `after`."""
    return Stage(
        name,
        ("data", after),
        config,
        run=partial(_run, restore),
        role="calibrates",
        pretrained=lambda _: {"dinov2"},
        results=FILE,
        work=_images_scored,
    )


def read_findings(job: Job[Any], stage: str) -> Findings:
    return json.loads((job.input(stage) / FILE).read_text())


def stored_curve(job: Job[Any], stage: str) -> Calibration | None:
    """None for a job that has not calibrated the method."""
    return build(Calibration, read_findings(job, stage)["curve"]) if job.files(stage) else None


def curve_findings(stage: str, job: Job[Any], options: Options) -> Findings:
    """The curve, and the strength that the default `keep` gives on it."""
    return read_findings(job, stage) | {"strength": strength_of({"keep": options["keep"]}, stored_curve(job, stage))}


def strength_sections(method: Method, inputs: ReportInputs) -> list[Section]:
    names, pairs = pictured_references(inputs.data, inputs.seed)
    curve = inputs.findings["curve"]

    def outputs(reference: Tensor, name: str, strength: float) -> Tensor:
        generator = stream(inputs.seed, "figure", name)
        return torch.stack([*method.generate([Photo(reference)], 4, generator, {"strength": strength})])

    rows = [
        [pair[:1], *(outputs(pair[:1], name, strength) for strength in PICTURED_STRENGTHS)]
        for pair, name in zip(pairs, names, strict=True)
    ]
    measured = zip(curve["strengths"], curve["retentions"], strict=True)
    keeps = {f"{strength:g}": f"{keep:.2f}" for strength, keep in measured}
    headings = ["Reference", *(f"Strength {strength:g}" for strength in PICTURED_STRENGTHS)]
    section = Section(
        "strength and keep",
        "How often the validation classes' outputs kept their class, as a share of how often their references did "
        f"({curve['real']:.2f}). A keep of {inputs.generate.keep:g} gives strength {inputs.findings['strength']:.2f}.",
        Table([{"Strength": "Keep"} | keeps]),
        sheets={"": png(sheet(rows, names, headings))},
    )
    return [section]
