"""`calibrate_auto`: choose the `auto` method's mixtures. Also that method's part of a model."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from safetensors.torch import load_file, save_file

from hae.configs import build
from hae.data.dataset import Dataset
from hae.methods.auto import calibration
from hae.methods.auto.method import AutoModelConfig
from hae.methods.base import Method, Weights
from hae.networks.extractors import Dinov2, Resnet, in_batches
from pipeline.execution.job import Job
from pipeline.stages.calibration import FILE, Findings, read_findings

CALIBRATION, WEIGHTS = "calibrate_auto", "auto.safetensors"


def calibrate(others: Callable[[Job], dict[str, Method]], job: Job, out: Path) -> None:
    """`others` builds the methods that it may mix."""

    def measure(job: Job) -> tuple[AutoModelConfig, Weights, Findings]:
        config, size = job.recipe.auto, job.recipe.auto.judge_size
        networks = Dinov2(job.weights("dinov2"), size), Resnet(job.weights("resnet18"), size)
        features = [in_batches(network, job.compute.device) for network in networks]
        return calibration.calibrate(others(job), features, Dataset(job.input("data")), config, job.recipe.seed)

    config, weights, scores = job.on_worker(measure)
    save_file(weights, out / WEIGHTS)
    (out / FILE).write_text(json.dumps(scores | {"config": asdict(config)}, indent=1))


def findings(job: Job) -> Findings:
    return read_findings(job, CALIBRATION)


def parts(job: Job, _folder: Path | None) -> tuple[AutoModelConfig, Weights]:
    return build(AutoModelConfig, findings(job)["config"]), load_file(job.input(CALIBRATION) / WEIGHTS)
