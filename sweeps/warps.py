"""The `warp` method without the paper's networks, so that a study of it need not train those."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from hae.configs import build
from hae.editor import Editor
from hae.methods.geodesic.perturbation import Calibration, Sampling
from hae.model import _chance
from hae.recipes.presets import Recipe
from pipeline.execution.job import Job
from pipeline.stages import parts


@dataclass(frozen=True)
class Strength(Sampling):
    """An edit that needs no calibration. Strength 0 is a copy."""

    strength: float = 1.0

    @property
    def options(self) -> dict[str, float]:
        return {"strength": self.strength}


def strengths(recipe: Recipe, *more: float) -> list[Sampling]:
    """A copy, and then every strength that a calibration would choose among."""
    return [Strength("warp", strength=each) for each in sorted({0.0, *recipe.calibrate.strengths, *more})]


class WarpAlone(Editor):
    """Of an `Editor` it has only `outputs`, which gives the pixels that the whole model would."""

    def __init__(self, job: Job, folder: Path | None = None) -> None:
        """`folder` is read in place of the `warp` stage's. A `keep` needs the `calibrate` stage among the inputs."""
        self.warper = parts.warper(job, folder)
        self.curve = build(Calibration, parts.calibration(job)["curve"]) if "calibrate" in job.inputs else None

    def outputs(self, reference: Tensor, n: int, seed: int, edit: Sampling) -> Tensor:
        pixels = reference[None]
        if not isinstance(edit, Strength):
            assert self.curve is not None
            return self.warper.generate(pixels, n, self.curve.strength(edit.keep), _chance(pixels, seed))
        return self.warper.generate(pixels, n, edit.strength, _chance(pixels, seed)) if edit.strength else pixels
