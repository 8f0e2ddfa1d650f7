"""`hae`: train the hyperbolic autoencoder, and embed the seen images that edits move towards."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor

from hae.data.images import quantise
from hae.data.table import Shards
from hae.figures.grids import grid
from hae.methods.geodesic.networks.autoencoder import Autoencoder
from hae.methods.geodesic.networks.encoder import EncoderConfig
from hae.methods.geodesic.networks.generator import Generator
from hae.methods.geodesic.training import autoencoder
from hae.methods.geodesic.training.autoencoder import partner_items
from hae.saving.folder import save_weights
from hae.training.failures import near_chance
from hae.training.loop import Examples, Loop
from hae.training.state import State
from pipeline.execution.job import Job, Training
from pipeline.stages import parts
from pipeline.stages.geodesic import networks

ENCODED_TOGETHER = 32


def _outputs(
    job: Job, network: Autoencoder, generator: Generator, w_plus: Callable[[Tensor], Tensor]
) -> tuple[Callable[[], Image.Image], Callable[[Path], None]]:
    """A `Training`'s picture and export. `w_plus` takes training items."""
    data = parts.training_images(job)

    def picture() -> Image.Image:
        items = parts.pictured_items(data)
        drawn = generator(network.decode(network.encode(w_plus(items))))
        return grid(torch.stack([data.pixels(items), quantise(drawn).cpu()]))

    def export(out: Path) -> None:
        save_weights(network, out / "autoencoder.safetensors")
        items = partner_items(len(data), job.recipe.seed)
        codes = torch.cat([network.encode(w_plus(part)) for part in items.split(256)])
        save_file({"seen_codes": codes}, out / "seen_codes.safetensors")

    return picture, export


def _kept(job: Job, generator: Generator, weights: dict[str, Tensor], encoder: EncoderConfig) -> Training:
    """An imported autoencoder takes no step, and `latents` has not run."""
    network = Autoencoder(job.recipe.hae.network, generator.rows, generator.width)
    network.load_state_dict(weights)
    job.compute.place(network)
    invert = networks.inverter(job, encoder)
    outputs = _outputs(job, network, generator, lambda items: torch.cat([*map(invert, items.split(ENCODED_TOGETHER))]))
    finished = State(network, {}, job.recipe.hae.steps)
    return Training(Loop(finished, job.recipe.hae, Examples(0, {}), phases=()), *outputs)


def train(job: Job) -> Training:
    config, seed, compute, data = job.recipe.hae, job.recipe.seed, job.compute, parts.training_images(job)
    generator, weights = networks.generator_from(job, "psp"), networks.network_in(job, "psp", "autoencoder")
    compute.place(generator)
    if job.recipe.keeps("autoencoder"):
        assert weights and job.recipe.origin and job.recipe.origin.encoder
        return _kept(job, generator, weights, job.recipe.origin.encoder)

    latents = Shards(job.input("latents") / "w_plus")
    state = autoencoder.start(config, data, latents, seed, compute)
    network = state.networks.autoencoder
    if weights:
        network.load_state_dict(weights)
    perceptual = parts.perceptual(job, config.perceptual)
    loop = autoencoder.loop(state, config, data, latents, generator, perceptual, compute)
    outputs = _outputs(job, network, generator, lambda items: latents.read(items).to(compute.device))
    cure = "raise --hae.classifier_lr, --hae.lambda3 or --hae.steps"
    warnings = partial(near_chance, classes=int(data.labels.max()) + 1, cure=cure)
    return Training(loop, *outputs, warnings=warnings if config.lambda3 else lambda _: [])
