"""The stages of the `analogy` method, and its part of a model."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from safetensors.torch import load_file, save_file

from hae.data.dataset import Dataset
from hae.edits.method import Weights
from hae.methods.analogy.features import feature_network
from hae.methods.analogy.guides import AnalogyConfig, fit_guides
from hae.methods.analogy.method import Analogy, AnalogyModelConfig, stored_weights
from hae.methods.calibrating import CalibrationSettings, calibration_stage, curve_findings, stored_curve
from hae.training.inputs import training_images
from hae.training.job import Job
from hae.training.stage import Stage, StageConfig

FILE = "analogy.safetensors"
CALIBRATION = "calibrate_analogy"


@dataclass(frozen=True)
class GuidesSettings(StageConfig):
    analogy: AnalogyConfig


@dataclass(frozen=True)
class AnalogySettings(CalibrationSettings):
    analogy: AnalogyConfig


def _fit(job: Job[GuidesSettings]) -> Weights:
    network = feature_network(job.weights("resnet18"))
    job.compute.place(network)
    guides = fit_guides(network, training_images(job), job.config.analogy.guides, job.config.seed)
    return {key: value.contiguous() for key, value in stored_weights(network, guides).items()}


def _store_guides(job: Job[GuidesSettings], out: Path) -> None:
    save_file(job.on_worker(_fit), out / FILE)


def assemble(job: Job[CalibrationSettings]) -> tuple[AnalogyModelConfig, Weights]:
    weights = load_file(job.input("analogy") / FILE)
    mirror = Dataset(job.input("data")).mirror
    return AnalogyModelConfig(len(weights["guides"]), mirror, stored_curve(job, CALIBRATION)), weights


def _restore(job: Job[CalibrationSettings]) -> Analogy:
    config, weights = assemble(job)
    return Analogy.restored(config, job.config.data.resolution, weights, job.compute.device)


STAGES = (
    Stage("analogy", ("data",), GuidesSettings, run=_store_guides, role="learns", pretrained=lambda _: {"resnet18"}),
    calibration_stage(CALIBRATION, "analogy", CalibrationSettings, _restore),
)
findings = partial(curve_findings, CALIBRATION)
