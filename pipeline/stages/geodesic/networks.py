"""Load the networks that earlier stages trained."""

from collections.abc import Callable

from safetensors.torch import load_file
from torch import Tensor

from hae.data.images import to_signed
from hae.methods.geodesic.networks.encoder import Encoder, EncoderConfig
from hae.methods.geodesic.networks.generator import Generator
from pipeline.execution.job import Job
from pipeline.stages.parts import training_images


def network_in(job: Job, name: str, network: str) -> dict[str, Tensor] | None:
    """A network's weights, if the job has that input and it holds them."""
    file = f"{network}.safetensors"
    return load_file(job.input(name) / file) if job.holds(name, file) else None


def generator_from(job: Job, stage: str) -> Generator:
    generator = Generator(job.recipe.stylegan2.generator, job.recipe.data.resolution)
    generator.load_state_dict(load_file(job.input(stage) / "generator.safetensors"))
    return generator


def inverter(job: Job, config: EncoderConfig) -> Callable[[Tensor], Tensor]:
    """From training items to their W+, on the device. In float32, as the finished model inverts."""
    weights = load_file(job.input("psp") / "encoder.safetensors")
    encoder = Encoder(config, job.recipe.data.resolution, *weights["w_mean"].shape).eval()
    encoder.load_state_dict(weights)
    data, compute = training_images(job), job.compute
    compute.place(encoder.requires_grad_(False))
    return lambda items: encoder(to_signed(data.pixels(items).to(compute.device)))
