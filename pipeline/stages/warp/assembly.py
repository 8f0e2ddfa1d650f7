"""The stages of the `warp` method, and its part of a model."""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import load_file

from hae.configs import build
from hae.data.dataset import Dataset
from hae.methods.base import Weights
from hae.methods.calibration import Calibration
from hae.methods.warp.method import WarpModelConfig
from hae.recipes.recipe import Recipe
from pipeline.execution.job import Job
from pipeline.execution.stage import Stage
from pipeline.stages.warp import calibrate, training

STAGES = (
    Stage(
        "warp", ("data",), ("data", "warp"), train=training.train, networks=lambda _: {"resnet18"}, caps_workers=True
    ),
    Stage(
        "calibrate", ("data", "warp"), ("data", "warp", "calibrate"), run=calibrate.run, networks=lambda _: {"dinov2"}
    ),
)


def findings(job: Job) -> dict[str, Any]:
    found = json.loads((job.input("calibrate") / "calibration.json").read_text())
    return found | {"strength": build(Calibration, found["curve"]).strength(job.recipe.generate.keep)}


def parts(job: Job, folder: Path | None) -> tuple[WarpModelConfig, Weights]:
    curve = build(Calibration, findings(job)["curve"]) if "calibrate" in job.inputs else None
    config = WarpModelConfig(job.recipe.warp.network, curve, tuple(Dataset(job.input("data")).trained))
    return config, load_file((folder or job.input("warp")) / "warp.safetensors")


def captions(_recipe: Recipe) -> dict[str, str]:
    return {"warp": "Seen images, each warped towards another image of its class, and that other image."}
