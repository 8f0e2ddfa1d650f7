"""What the training stages share."""

import torch
from torch import Tensor

from hae.data.dataset import Dataset, TrainingImages
from hae.networks.perceptual import Lpips, PerceptualName, ResnetDistance, perceptual_distance
from pipeline.execution.job import Job

PICTURED = 12


def training_images(job: Job) -> TrainingImages:
    """The only way that a training stage reads images."""
    return Dataset(job.input("data")).training()


def pictured_items(data: TrainingImages) -> Tensor:
    return torch.linspace(0, len(data.rows) - 1, PICTURED).long()


def perceptual(job: Job, name: PerceptualName) -> Lpips | ResnetDistance:
    distance = perceptual_distance(name, job.weights(name))
    job.compute.place(distance)
    return distance
