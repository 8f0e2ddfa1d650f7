"""`neighbours`: the most similar images of each seen image's class."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

from hae.errors import require_between
from hae.networks.extractors import Dinov2, in_batches, require_patches
from hae.training.inputs import training_images
from hae.training.job import Job
from hae.training.stage import Stage, StageConfig

FILE = "neighbours.safetensors"
IMAGES_TOGETHER = 512


@dataclass(frozen=True)
class NeighboursConfig:
    """The images that `diffusion` learns to draw as similar to a reference.

    Args:
        count: The nearest images of its class that count as similar.
        judge_size: Side in pixels at which DINOv2 compares the images, a multiple of 14.
    """

    count: int = 8
    judge_size: int = 112

    def __post_init__(self) -> None:
        require_between(1, 256, count=self.count)
        require_patches(self.judge_size)


@dataclass(frozen=True)
class NeighboursSettings(StageConfig):
    neighbours: NeighboursConfig


def nearest_in_class(features: Tensor, labels: Tensor, count: int) -> Tensor:
    """[N, count]. In a small class the others repeat, and an image that is alone in its class gets itself."""
    features = F.normalize(features)
    neighbours = torch.empty(len(labels), count, dtype=torch.long)
    for members in labels.argsort(stable=True).split(labels.bincount().tolist()):
        others = min(max(len(members) - 1, 1), count)
        for rows in members.split(IMAGES_TOGETHER):
            similarity = (features[rows] @ features[members].T).masked_fill(rows[:, None] == members, -2)
            nearest = members[similarity.topk(others).indices]
            neighbours[rows] = nearest[:, torch.arange(count) % others]
    return neighbours


def _embedder(job: Job[NeighboursSettings]) -> Callable[[range], Tensor]:
    data = training_images(job)
    network = in_batches(Dinov2(job.weights("dinov2"), job.config.neighbours.judge_size), job.compute.device)
    return lambda items: network(data.pixels(torch.tensor(items)))


def _run(job: Job[NeighboursSettings], out: Path) -> None:
    labels = training_images(job).labels
    items = range(len(labels))
    parts = [items[first : first + IMAGES_TOGETHER] for first in items[::IMAGES_TOGETHER]]
    features = torch.cat([*job.map(_embedder, parts)])
    save_file({"neighbours": nearest_in_class(features, labels, job.config.neighbours.count)}, out / FILE)


def stored_neighbours(job: Job[StageConfig]) -> Tensor:
    return load_file(job.input("neighbours") / FILE)["neighbours"]


STAGE = Stage(
    "neighbours",
    ("data",),
    NeighboursSettings,
    run=_run,
    pretrained=lambda _: {"dinov2"},
    skipped_by="diffusion",
    work=lambda _, census: census.training,
)
