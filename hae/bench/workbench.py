"""A recipe's own stages, set to work on glyphs in a folder.

The pretrained networks have seeded weights here, and the stages before a timed one take no step. They cost the same
as real ones, and nothing is downloaded.
"""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from hae.configs import with_settings
from hae.data.dataset import write_dataset
from hae.data.glyphs import CHARACTERS, class_name, read_glyphs
from hae.methods import with_mixed
from hae.model import Model
from hae.networks.pretrained import save_weights
from hae.recipes.assembly import model_parts
from hae.recipes.recipe import Recipe
from hae.seeding import seeded
from hae.training.job import Job
from hae.training.stage import Stage, Training

CLASSES = 16
# torchvision's name for a pretrained network's architecture, where that is not its own.
ARCHITECTURES = {"moco": "resnet50"}


def _untrained(name: str) -> nn.Module:
    """A pretrained network's architecture."""
    import timm
    from torchvision.models import get_model

    if name == "dinov2":
        return timm.create_model("vit_small_patch14_dinov2")
    return get_model(ARCHITECTURES.get(name, name))


def training_stages(recipe: Recipe) -> dict[str, Stage]:
    stages = (stage for method in recipe.model.values() for stage in method.implementation.stages)
    return {stage.name: stage for stage in stages if stage.train}


def endless(recipe: Recipe, batch: int | None) -> Recipe:
    """The recipe with loops that never end. `batch` takes the place of each one's batch and micro-batch."""
    settings: dict[str, Any] = {}
    for method in recipe.model.values():
        settings |= method.implementation.bench
    for name in training_stages(recipe):
        settings[f"{name}.steps"] = sys.maxsize
        if batch is not None:
            settings |= {f"{name}.batch": batch, f"{name}.micro_batch": batch}
    return with_settings(recipe, settings)


@dataclass(frozen=True)
class Workbench:
    """It builds each input into `folder` when that is first needed, so several processes may use it in turn.

    Attributes:
        job: Says how to compute. Its config is the recipe.
        images_each: Of each class of glyphs.
    """

    job: Job[Recipe]
    folder: Path
    images_each: int = 2

    @property
    def recipe(self) -> Recipe:
        return self.job.config

    def _job_with(self, config: Any, inputs: list[str]) -> Job[Any]:
        return replace(self.job, config=config, folders={name: self.input(name) for name in inputs})

    def _stage_job(self, stage: Stage) -> Job[Any]:
        return self._job_with(stage.config_from(self.recipe), stage.inputs(self.recipe))

    def _build(self, name: str, out: Path) -> None:
        stages = {stage.name: stage for method in self.recipe.model.values() for stage in method.implementation.stages}
        if name == "data":
            glyphs = read_glyphs(CLASSES, self.images_each, self.recipe.data.resolution)
            roles: Any = dict.fromkeys(map(class_name, CHARACTERS[:CLASSES]), "seen")
            write_dataset(out, glyphs, roles, rare_below=0, mirror=False)
        elif name not in stages:
            with seeded(name):
                save_weights(_untrained(name), out / "weights.safetensors")
        elif (run := stages[name].run) is not None:
            run(self._stage_job(stages[name]), out)
        else:
            training = self.training(name)
            with torch.no_grad():
                training.export(out)

    def input(self, name: str) -> Path:
        """The folder of the data, a pretrained network, or a stage's outputs."""
        out = self.folder / name
        if not out.exists():
            out.mkdir()
            self._build(name, out)
        return out

    def prepare(self, names: list[str]) -> None:
        for name in names:
            self.input(name)

    def training(self, name: str) -> Training:
        stage = training_stages(self.recipe)[name]
        assert stage.train is not None
        return stage.train(self._stage_job(stage))

    def model_inputs(self, method: str) -> list[str]:
        """All but the calibrations, which change a method's images and not its speed."""
        inputs = ["data"]
        for name in with_mixed([method], self.recipe.trained):
            implementation = self.recipe.model[name].implementation
            inputs += [*implementation.also_reads, *implementation.named("learns")]
        return inputs

    def model(self, method: str) -> Model:
        job = self._job_with(self.recipe, self.model_inputs(method))
        return Model(*model_parts(job, [method]), job.compute.device)
