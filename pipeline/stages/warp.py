"""`warp`: train the default method, and store the seen images' codes, whose differences are its edits."""

from pathlib import Path

import torch
from PIL import Image

from hae.figures.grids import grid
from hae.methods.warp import training as warp
from hae.methods.warp.method import Warper
from hae.methods.warp.pairs import Pairs
from hae.model import save_weights
from hae.networks.perceptual import ResnetDistance
from hae.seeding import stream
from hae.training.distributed import ProcessGroup
from pipeline.execution.job import Job, Training
from pipeline.stages import parts


def train(job: Job, group: ProcessGroup) -> Training:
    config, seed, compute, data = job.recipe.warp, job.recipe.seed, job.compute, parts.training_images(job)
    pairs, resnet = Pairs(data), parts.perceptual(job, "resnet18")
    assert isinstance(resnet, ResnetDistance)
    state, stored = warp.start(config, pairs, resnet, seed, compute), pairs.sample(seed)
    warper = Warper(config.network, job.recipe.data.resolution, len(stored)).eval()
    compute.place(warper)
    warper.coder, warper.painter, warper.forecast = (
        state.networks.coder,
        state.networks.painter,
        state.networks.forecast,
    )

    def picture() -> Image.Image:
        items = parts.pictured_items(data)
        first, second = data.pixels(items), data.pixels(pairs.classmates.of(items, stream(seed, "picture")))
        warper.eval()
        return grid(torch.stack([first, warper.paint(first, warper.codes(second) - warper.codes(first)), second]))

    def export(out: Path) -> None:
        warper.eval()
        warper.remember(
            torch.cat([warper.codes(data.pixels(part)) for part in stored.split(256)]), pairs.groups[stored]
        )
        save_weights(warper, out / "warp.safetensors")

    return Training(state, warp.train(state, config, pairs, resnet, seed, compute, group), picture, export)
