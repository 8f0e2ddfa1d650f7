"""The model that is assembled from the methods' stages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from hae import legacy
from hae.data import fingerprints
from hae.data.dataset import DataConfig
from hae.methods.implementation import ConfiguredMethod
from hae.model import Model
from hae.recipes.assembly import model_parts
from hae.recipes.generate import GenerateConfig
from hae.saving.folder import write_model
from hae.training.inputs import training_images
from hae.training.job import Job
from hae.training.stage import StageConfig


@dataclass(frozen=True)
class ModelStageConfig(StageConfig):
    """The settings of a stage that loads the model. A whole recipe has these fields too."""

    data: DataConfig
    generate: GenerateConfig
    model: Mapping[str, ConfiguredMethod]


def model_stages(config: ModelStageConfig) -> tuple[str, ...]:
    return tuple(stage for method in config.model.values() for stage in method.implementation.model_stages)


def model_sections(config: ModelStageConfig) -> tuple[str, ...]:
    sections = [section for method in config.model.values() for section in method.implementation.sections]
    if legacy.methods_are_keyed(config.model, config.generate.method):
        sections.append("methods")
    return tuple(sections)


def load_model(job: Job[Any], methods: Sequence[str] = ()) -> Model:
    return Model(*model_parts(job, methods), job.compute.device)


def save_model(job: Job[Any], folder: Path) -> None:
    config, weights = model_parts(job)
    data = training_images(job)
    batches = torch.arange(len(data.rows)).split(256)
    weights[fingerprints.GROUP] = fingerprints.record_training_images(map(data.pixels, batches))
    write_model(config, weights, folder)
