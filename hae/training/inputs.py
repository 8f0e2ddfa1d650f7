"""The inputs that many stages read."""

from typing import Any

import torch
from torch import Tensor

from hae.data.dataset import Dataset, TrainingImages
from hae.data.same_class import labels_of
from hae.networks.perceptual import Lpips, PerceptualName, ResnetDistance, perceptual_distance
from hae.training.job import Job

PICTURED = 12


def training_images(job: Job[Any]) -> TrainingImages:
    """The only images that a training stage takes steps on."""
    return Dataset(job.input("data")).training()


def validation_images(job: Job[Any]) -> TrainingImages | None:
    """The only others that it may measure itself on. None if the data has none, or if they are trained on."""
    data = Dataset(job.input("data"))
    groups = [data.rows[name] for name, role in data.roles.items() if role == "validation" and name not in data.trained]
    if not groups:
        return None
    return TrainingImages(data.images, torch.cat(groups), labels_of(groups), mirror=False)


def pictured_items(data: TrainingImages) -> Tensor:
    return torch.linspace(0, len(data.rows) - 1, PICTURED).long()


def load_perceptual(job: Job[Any], name: PerceptualName) -> Lpips | ResnetDistance:
    distance = perceptual_distance(name, job.weights(name))
    job.compute.place(distance)
    return distance
