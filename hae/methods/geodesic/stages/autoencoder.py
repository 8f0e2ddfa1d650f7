"""`hae`: train the hyperbolic autoencoder, and embed the seen images that edits move towards."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor

from hae.data.dataset import DataConfig
from hae.data.images import quantise
from hae.data.table import Shards
from hae.figures.grids import grid
from hae.methods.geodesic.importing.origin import Origin
from hae.methods.geodesic.networks.autoencoder import Autoencoder
from hae.methods.geodesic.networks.encoder import EncoderConfig
from hae.methods.geodesic.networks.generator import Generator
from hae.methods.geodesic.stages import networks
from hae.methods.geodesic.training import autoencoder
from hae.methods.geodesic.training.autoencoder import HaeConfig, partner_items
from hae.methods.geodesic.training.psp import PspConfig
from hae.methods.geodesic.training.stylegan2 import StyleGan2Config
from hae.methods.geodesic.training.validation import autoencoder_loss, validated
from hae.networks.pretrained import save_weights
from hae.training.failures import near_chance
from hae.training.inputs import load_perceptual, pictured_items, training_images
from hae.training.job import Job
from hae.training.loop import Examples, Loop
from hae.training.stage import Stage, StageConfig, Training
from hae.training.state import State

ENCODED_TOGETHER = 32


@dataclass(frozen=True)
class HaeSettings(StageConfig):
    described_by_inputs = ("psp",)

    data: DataConfig
    stylegan2: StyleGan2Config
    psp: PspConfig
    hae: HaeConfig
    origin: Origin | None


def _outputs(
    job: Job[HaeSettings], current: Callable[[], Autoencoder], generator: Generator, w_plus: Callable[[Tensor], Tensor]
) -> tuple[Callable[[], Image.Image], Callable[[Path], None]]:
    """A `Training`'s picture and export. `current` gives the network, and `w_plus` takes training items."""
    data = training_images(job)

    def picture() -> Image.Image:
        network = current()
        items = pictured_items(data)
        drawn = generator(network.decode(network.encode(w_plus(items))))
        return grid(torch.stack([data.pixels(items), quantise(drawn).cpu()]))

    def export(out: Path) -> None:
        network = current()
        save_weights(network, out / "autoencoder.safetensors")
        items = partner_items(len(data), job.config.seed)
        codes = torch.cat([network.encode(w_plus(part)) for part in items.split(256)])
        save_file({"seen_codes": codes}, out / "seen_codes.safetensors")

    return picture, export


def _kept(job: Job[HaeSettings], generator: Generator, weights: dict[str, Tensor], encoder: EncoderConfig) -> Training:
    """An imported autoencoder takes no step, and `latents` has not run."""
    network = Autoencoder(job.config.hae.network, generator.rows, generator.width)
    network.load_state_dict(weights)
    job.compute.place(network)
    invert = networks.inverter(job, encoder)

    def w_plus(items: Tensor) -> Tensor:
        return torch.cat([*map(invert, items.split(ENCODED_TOGETHER))])

    outputs = _outputs(job, lambda: network, generator, w_plus)
    finished = State(network, {}, job.config.hae.steps)
    return Training(Loop(finished, job.config.hae, Examples(0, {}), phases=()), *outputs)


def train(job: Job[HaeSettings]) -> Training:
    config = job.config.hae
    seed = job.config.seed
    compute = job.compute
    data = training_images(job)
    generator = networks.generator_from(job, "psp")
    weights = networks.network_in(job, "psp", "autoencoder")
    compute.place(generator)
    origin = job.config.origin
    if origin and "autoencoder" in origin.kept:
        assert weights and origin.encoder
        return _kept(job, generator, weights, origin.encoder)

    latents = Shards(job.input("latents") / "w_plus")
    state = autoencoder.start(config, data, latents, seed, compute)
    if weights:
        state.networks.autoencoder.load_state_dict(weights)
    perceptual = load_perceptual(job, config.perceptual)
    loop = autoencoder.loop(state, config, data, latents, generator, perceptual, compute)
    current = partial(autoencoder.fully_grown, state, config)
    outputs = _outputs(job, current, generator, lambda items: latents.read(items).to(compute.device))
    cure = "raise --hae.classifier_lr, --hae.lambda3 or --hae.steps"
    warnings = partial(near_chance, classes=int(data.labels.max()) + 1, cure=cure)
    training = Training(loop, *outputs, warnings=warnings if config.lambda3 else lambda _: [])
    validation_latents: list[Tensor] = []

    def validation_loss(batches: list[Tensor]) -> float:
        if not validation_latents:  # The encoder is large, so it is loaded only this once.
            validation_latents.extend(map(networks.encoder_from(job, job.config.psp.encoder), batches))
        return autoencoder_loss(current(), config, batches, validation_latents, generator, perceptual)

    return validated(training, job, config, validation_loss)


STAGE = Stage(
    "hae",
    ("data", "psp", "latents"),
    HaeSettings,
    train=train,
    role="learns",
    pretrained=lambda settings: {settings.hae.perceptual},
    main_loss="classification",
    caption="Seen images, above what this stage makes of them.",
)
