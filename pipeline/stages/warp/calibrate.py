"""`calibrate`: the `warp` method's curve for `keep`, and what its ball's radius means."""

from pathlib import Path

from safetensors.torch import load_file

from hae.data.dataset import Dataset
from hae.methods.warp.hierarchy import hierarchy
from hae.methods.warp.method import Warp, WarpModelConfig
from pipeline.execution.job import Job
from pipeline.stages.calibration import Findings, measure_curve, write_findings


def _measure(job: Job) -> Findings:
    recipe, data, weights = job.recipe, Dataset(job.input("data")), load_file(job.input("warp") / "warp.safetensors")
    method = Warp(WarpModelConfig(recipe.warp.network), recipe.data.resolution, weights)
    method.load_state_dict(weights)
    return measure_curve(job, method, data) | hierarchy(method, data, recipe.seed)


def run(job: Job, out: Path) -> None:
    write_findings(job, _measure, out)
