"""The stages of the `diffusion` method, and its part of a model."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors.torch import load_file

from hae.configs import flatten
from hae.data.dataset import Dataset, TrainingImages
from hae.edits.method import Options, Weights
from hae.edits.registration import looseness
from hae.figures.grids import grid
from hae.methods.diffusion import DEFAULTS, VARIATION, copies, neighbours, pairs, training
from hae.methods.diffusion.method import Diffusion, DiffusionModelConfig
from hae.methods.diffusion.neighbours import NeighboursConfig
from hae.methods.diffusion.training import DiffusionConfig
from hae.methods.implementation import Findings, MethodSettings
from hae.networks.pretrained import save_weights
from hae.seeding import seeded, shuffled, stream
from hae.training.inputs import pictured_items, training_images
from hae.training.job import ORIGIN, Job
from hae.training.stage import Stage, StageConfig, Training

FILE = "diffusion.safetensors"
MEASURED_IMAGES = 512
# Between these values of `registration`, the freedom falls from 1 to 0. Flowers has 0.10, ETH-80 0.17 and Yale B 0.30.
LOOSE, REGISTERED = 0.12, 0.16


@dataclass(frozen=True)
class TrainingSettings(StageConfig):
    diffusion: DiffusionConfig


@dataclass(frozen=True)
class DiffusionSettings(MethodSettings):
    neighbours: NeighboursConfig
    diffusion: DiffusionConfig


def _first_weights(job: Job[TrainingSettings]) -> Diffusion:
    """Those of --init, or else a pretrained encoder and a random denoiser."""
    network = job.config.diffusion.network
    with seeded(job.config.seed, "diffusion"):
        method = Diffusion(DiffusionModelConfig(network), network.size, {})
    if FILE in job.files(ORIGIN):
        method.load_state_dict(load_file(job.input(ORIGIN) / FILE))
    else:
        method.encoder.load_pretrained(job.weights("dinov2"))
    method.encoder.requires_grad_(False)
    job.compute.place(method.eval())
    return method


def _measured_freedom(data: TrainingImages, seed: int) -> float:
    items = shuffled(torch.arange(len(data.rows)), seed, "freedom")[:MEASURED_IMAGES]
    pixels = torch.cat([data.pixels(part) for part in items.split(64)])
    return round(looseness(pixels, LOOSE, REGISTERED), 2)


def _picture(method: Diffusion, data: TrainingImages, seed: int) -> Image.Image:
    references = data.pixels(pictured_items(data))
    rows = [references]
    for variation in VARIATION.choices:
        options = DEFAULTS | {"variation": variation}
        draws = [stream(seed, "picture", variation)] * len(references)
        rows.append(torch.cat(method.generate_each(references, [1] * len(references), draws, options)))
    return grid(torch.stack(rows))


def train(job: Job[TrainingSettings]) -> Training:
    config = job.config.diffusion
    seed = job.config.seed
    data = replace(training_images(job), side=config.network.size)
    examples = pairs.examples(data, neighbours.stored_neighbours(job))
    freedom = _measured_freedom(data, seed) if config.freedom is None else config.freedom
    make_pairs = pairs.PairMaker(freedom, data.mirror, config.disguise)
    method = _first_weights(job)
    state = training.start(config, method.denoiser, job.compute)

    def export(out: Path) -> None:
        save_weights(method, out / FILE)

    loop = training.loop(state, config, examples, make_pairs, method.encoder, job.compute)
    note = f"diffusion.freedom is {freedom:g}, where 0 keeps a pair's images in register and 1 moves them freely"
    return Training(loop, partial(_picture, method, data, seed), export, (note,))


def assemble(job: Job[DiffusionSettings]) -> tuple[DiffusionModelConfig, Weights]:
    return DiffusionModelConfig(job.config.diffusion.network), load_file(job.input("diffusion") / FILE)


def fixed_by_weights(config: DiffusionModelConfig) -> dict[str, Any]:
    return flatten(asdict(config.network), "diffusion.network.")


def findings(job: Job[DiffusionSettings], options: Options) -> Findings:
    def measure(job: Job[DiffusionSettings]) -> Findings:
        config, weights = assemble(job)
        method = Diffusion.restored(config, job.config.data.resolution, weights, job.compute.device)
        return copies.measure(method, Dataset(job.input("data")), job.config.seed, options)

    return {"copies": job.on_worker(measure)}


STAGES = (
    neighbours.STAGE,
    Stage(
        "diffusion",
        ("data", "neighbours"),
        TrainingSettings,
        train=train,
        role="learns",
        pretrained=lambda _: {"dinov2"},
        caps_workers=True,
        skipped_by="diffusion",
        fine_tunes=True,
        main_loss="denoising",
        caption="Seen images, and below each a drawing as `photo`, as `similar` and as `class`.",
    ),
)
