"""`calibrate`: measure class retention against the `warp` method's strength, so that users can ask for a `keep`."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from hae.data.dataset import Dataset
from hae.methods.warp.hierarchy import hierarchy
from hae.methods.warp.method import Warp, WarpModelConfig
from hae.metrics.calibration import calibrate
from hae.metrics.scores import BATCH
from hae.networks.extractors import Dinov2
from pipeline.execution.job import Job


def measurer(job: Job) -> Callable[[int], dict[str, Any]]:
    recipe, compute, data = job.recipe, job.compute, Dataset(job.input("data"))
    weights = load_file(job.input("warp") / "warp.safetensors")
    evaluator = Dinov2(job.weights("dinov2"), recipe.calibrate.judge_size)
    method = Warp(WarpModelConfig(recipe.warp.network), recipe.data.resolution, weights)
    method.load_state_dict(weights)
    compute.place(evaluator, method.eval().requires_grad_(False))

    @torch.no_grad()
    def features(pixels: Tensor) -> Tensor:
        return torch.cat([evaluator(part.to(compute.device)).cpu() for part in pixels.split(BATCH)])

    return lambda seed: (
        {"curve": asdict(calibrate(method, features, data, recipe.calibrate, seed))} | hierarchy(method, data, seed)
    )


def run(job: Job, out: Path) -> None:
    (found,) = job.map(measurer, [job.recipe.seed])
    (out / "calibration.json").write_text(json.dumps(found, indent=1))
