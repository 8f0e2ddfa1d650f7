"""`disentangle`: train one of the second paper's models. Only the `geometry` study asks for it."""

from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image

from hae.data.dataset import Dataset
from hae.data.holdout import Holdout
from hae.figures.grids import grid
from hae.geometry.disentangling import training as disentangle
from hae.geometry.disentangling.figures import to_rgb
from hae.geometry.disentangling.training import DisentangleConfig
from hae.networks.pretrained import save_weights
from hae.training.inputs import PICTURED
from hae.training.job import Job
from hae.training.stage import Stage, StageConfig, Training


@dataclass(frozen=True)
class DisentangleSettings(StageConfig):
    disentangle: DisentangleConfig


def holdout(job: Job[DisentangleSettings]) -> Holdout:
    return Holdout(Dataset(job.input("data")), job.config.disentangle.held_out, job.config.seed)


def train(job: Job[DisentangleSettings]) -> Training:
    config = job.config.disentangle
    seed = job.config.seed
    compute = job.compute
    data = holdout(job)
    state = disentangle.start(config, data, seed, compute)
    model = state.networks.model
    rows = data.training.rows

    def picture() -> Image.Image:
        images = data.images(rows[torch.linspace(0, len(rows) - 1, PICTURED).long()], compute.device)
        return grid(torch.stack([to_rgb(images), to_rgb(model.decode(*model.encode(images)[:2]))]))

    def export(out: Path) -> None:
        save_weights(model, out / "model.safetensors")

    return Training(disentangle.loop(state, config, data, compute), picture, export)


STAGE = Stage("disentangle", ("data",), DisentangleSettings, train=train, role="optional", main_loss="pixel")
