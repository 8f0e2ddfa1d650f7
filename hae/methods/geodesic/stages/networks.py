"""Load the networks that earlier stages trained."""

from collections.abc import Callable
from typing import Any

from safetensors.torch import load_file
from torch import Tensor

from hae.data.images import to_signed
from hae.methods.geodesic.networks.encoder import Encoder, EncoderConfig
from hae.methods.geodesic.networks.generator import Generator
from hae.training.inputs import training_images
from hae.training.job import Job


def network_in(job: Job[Any], name: str, network: str) -> dict[str, Tensor] | None:
    """A network's weights, if the job has that input and it holds them."""
    file = f"{network}.safetensors"
    return load_file(job.input(name) / file) if file in job.files(name) else None


def generator_from(job: Job[Any], stage: str) -> Generator:
    generator = Generator(job.config.stylegan2.generator, job.config.data.resolution)
    generator.load_state_dict(load_file(job.input(stage) / "generator.safetensors"))
    return generator


def encoder_from(job: Job[Any], config: EncoderConfig) -> Encoder:
    """`psp`'s encoder, frozen and on the device."""
    weights = load_file(job.input("psp") / "encoder.safetensors")
    encoder = Encoder(config, job.config.data.resolution, *weights["w_mean"].shape).eval()
    encoder.load_state_dict(weights)
    job.compute.place(encoder.requires_grad_(False))
    return encoder


def inverter(job: Job[Any], config: EncoderConfig) -> Callable[[Tensor], Tensor]:
    """A function from training items to their W+, on the device. It works in float32, as the finished model does."""
    encoder = encoder_from(job, config)
    data = training_images(job)
    device = job.compute.device
    return lambda items: encoder(to_signed(data.pixels(items).to(device)))
