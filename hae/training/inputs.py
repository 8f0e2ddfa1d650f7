"""The inputs that many stages read."""

from typing import Any

import torch
from torch import Tensor

from hae.data.dataset import Dataset, TrainingImages
from hae.networks.perceptual import Lpips, PerceptualName, ResnetDistance, perceptual_distance
from hae.training.job import Job

PICTURED = 12


def training_images(job: Job[Any]) -> TrainingImages:
    """The only way that a training stage reads images."""
    return Dataset(job.input("data")).training()


def pictured_items(data: TrainingImages) -> Tensor:
    return torch.linspace(0, len(data.rows) - 1, PICTURED).long()


def load_perceptual(job: Job[Any], name: PerceptualName) -> Lpips | ResnetDistance:
    distance = perceptual_distance(name, job.weights(name))
    job.compute.place(distance)
    return distance
