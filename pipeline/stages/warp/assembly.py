"""The stages of the `warp` method, and its part of a model."""

from functools import partial
from pathlib import Path

from safetensors.torch import load_file

from hae.data.dataset import Dataset
from hae.methods.base import Weights
from hae.methods.warp.method import WarpModelConfig
from hae.model import built
from hae.recipes.recipe import Recipe
from pipeline.execution.job import Job
from pipeline.execution.stage import Stage
from pipeline.stages import calibration
from pipeline.stages.warp import training


def parts(job: Job, folder: Path | None) -> tuple[WarpModelConfig, Weights]:
    curve = calibration.stored_curve(job, "calibrate")
    config = WarpModelConfig(job.recipe.warp.network, curve, tuple(Dataset(job.input("data")).trained))
    return config, load_file((folder or job.input("warp")) / "warp.safetensors")


def _measure(job: Job) -> calibration.Findings:
    method = built("warp", *parts(job, None), job.recipe.data.resolution, job.compute.device)
    return calibration.measure_curve(job, method, Dataset(job.input("data")))


def calibrate(job: Job, out: Path) -> None:
    """The curve for `keep`."""
    calibration.write_findings(job, _measure, out)


STAGES = (
    Stage(
        "warp", ("data",), ("data", "warp"), train=training.train, networks=lambda _: {"resnet18"}, caps_workers=True
    ),
    Stage("calibrate", ("data", "warp"), ("data", "warp", "calibrate"), run=calibrate, networks=lambda _: {"dinov2"}),
)
findings = partial(calibration.findings, "calibrate")


def captions(_recipe: Recipe) -> dict[str, str]:
    return {"warp": "Seen images, each warped towards another image of its class, and that other image."}
