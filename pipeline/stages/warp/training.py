"""`warp`: train the encoder and the decoder, and store the seen images' codes, whose differences are its edits."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from PIL import Image

from hae.data.photos import as_photos
from hae.figures.grids import grid
from hae.methods.warp import training
from hae.methods.warp.method import Warp, WarpModelConfig
from hae.methods.warp.pairs import Pairs
from hae.networks.perceptual import ResnetDistance
from hae.saving.folder import save_weights
from hae.seeding import stream
from hae.training.failures import near_chance
from pipeline.execution.job import Job, Training
from pipeline.stages import parts


def train(job: Job) -> Training:
    config, seed, compute = job.recipe.warp, job.recipe.seed, job.compute
    data = replace(parts.training_images(job), side=config.network.side(job.recipe.data.resolution))
    pairs, resnet = Pairs(data), parts.perceptual(job, "resnet18")
    assert isinstance(resnet, ResnetDistance)
    state, stored = training.start(config, pairs, resnet, seed, compute), pairs.sample(seed)
    method = Warp(WarpModelConfig(config.network), job.recipe.data.resolution, {"seen_codes": stored})
    nets = state.networks
    compute.place(method)
    method.coder, method.painter, method.forecast = nets.coder, nets.painter, nets.forecast

    def picture() -> Image.Image:
        items = parts.pictured_items(data)
        first, second = data.pixels(items), data.pixels(pairs.same_class.of(items, stream(seed, "picture")))
        method.eval()
        warped = [method.transfer(a, a, b, 1.0, {}) for a, b in zip(as_photos(first), as_photos(second), strict=True)]
        return grid(torch.stack([first, torch.stack(warped), second]))

    def export(out: Path) -> None:
        method.eval()
        method.store_seen(
            torch.cat([method.codes(data.pixels(part)) for part in stored.split(256)]), pairs.groups[stored]
        )
        save_weights(method, out / "warp.safetensors")

    share = float(nets.unlike)
    note = (
        f"the diversity loss has weight {share:.2f} and the reconstruction loss {1 - share:.2f}, "
        f"by warp.diversity_threshold {config.diversity_threshold:g}"
    )
    warnings = partial(
        near_chance, classes=int(data.labels.max()) + 1, cure="raise --warp.class_weight or --warp.steps"
    )
    loop = training.loop(state, config, pairs, resnet, compute)
    return Training(loop, picture, export, (note,), warnings if config.class_weight else lambda _: [])
