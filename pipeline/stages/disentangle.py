"""`disentangle`: train one of the second paper's models. Only the `geometry` study asks for it."""

from pathlib import Path

import torch
from PIL import Image

from hae.data.dataset import Dataset
from hae.data.holdout import Holdout
from hae.figures.grids import grid
from hae.geometry.disentangling import training as disentangle
from hae.geometry.disentangling.figures import to_rgb
from hae.saving.folder import save_weights
from pipeline.execution.job import Job, Training
from pipeline.stages.parts import PICTURED


def holdout(job: Job) -> Holdout:
    return Holdout(Dataset(job.input("data")), job.recipe.disentangle.held_out, job.recipe.seed)


def train(job: Job) -> Training:
    config, seed, compute, data = job.recipe.disentangle, job.recipe.seed, job.compute, holdout(job)
    state = disentangle.start(config, data, seed, compute)
    model, rows = state.networks.model, data.training.rows

    def picture() -> Image.Image:
        images = data.images(rows[torch.linspace(0, len(rows) - 1, PICTURED).long()], compute.device)
        return grid(torch.stack([to_rgb(images), to_rgb(model.decode(*model.encode(images)[:2]))]))

    def export(out: Path) -> None:
        save_weights(model, out / "model.safetensors")

    return Training(disentangle.loop(state, config, data, compute), picture, export)
