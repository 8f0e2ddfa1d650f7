"""The stages of the `analogy` method, and its part of a model."""

from functools import partial
from pathlib import Path

from safetensors.torch import load_file, save_file

from hae.data.dataset import Dataset
from hae.methods.analogy.features import feature_network
from hae.methods.analogy.guides import fit_guides
from hae.methods.analogy.method import AnalogyModelConfig, stored_weights
from hae.methods.base import Weights
from hae.model import built
from pipeline.execution.job import Job
from pipeline.execution.stage import Stage
from pipeline.stages import calibration
from pipeline.stages.parts import training_images

FILE, CALIBRATION = "analogy.safetensors", "calibrate_analogy"


def _fit(job: Job) -> Weights:
    job.compute.place(network := feature_network(job.weights("resnet18")))
    guides = fit_guides(network, training_images(job), job.recipe.analogy.guides, job.recipe.seed)
    return {key: value.contiguous() for key, value in stored_weights(network, guides).items()}


def store_guides(job: Job, out: Path) -> None:
    save_file(job.on_worker(_fit), out / FILE)


def parts(job: Job, folder: Path | None) -> tuple[AnalogyModelConfig, Weights]:
    weights, mirror = load_file((folder or job.input("analogy")) / FILE), Dataset(job.input("data")).mirror
    return AnalogyModelConfig(len(weights["guides"]), mirror, calibration.stored_curve(job, CALIBRATION)), weights


def _measure(job: Job) -> calibration.Findings:
    method = built("analogy", *parts(job, None), job.recipe.data.resolution, job.compute.device)
    return calibration.measure_curve(job, method, Dataset(job.input("data")))


def calibrate(job: Job, out: Path) -> None:
    calibration.write_findings(job, _measure, out)


STAGES = (
    Stage("analogy", ("data",), ("analogy",), run=store_guides, networks=lambda _: {"resnet18"}),
    Stage(CALIBRATION, ("data", "analogy"), ("data", "calibrate"), run=calibrate, networks=lambda _: {"dinov2"}),
)
findings = partial(calibration.findings, CALIBRATION)
