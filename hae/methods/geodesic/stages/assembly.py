"""The settings of the paper's method, and its part of a model."""

from dataclasses import dataclass

from safetensors.torch import load_file

from hae.edits.method import Weights
from hae.errors import require
from hae.methods.geodesic.method import GeodesicConfig
from hae.methods.geodesic.networks.encoder import row_groups
from hae.methods.geodesic.training.autoencoder import HaeConfig
from hae.methods.geodesic.training.psp import PspConfig
from hae.methods.geodesic.training.stylegan2 import StyleGan2Config
from hae.methods.implementation import MethodSettings
from hae.training.job import Job


@dataclass(frozen=True)
class GeodesicSettings(MethodSettings):
    stylegan2: StyleGan2Config
    psp: PspConfig
    hae: HaeConfig

    def __post_init__(self) -> None:
        generator = self.stylegan2.generator
        size = generator.size or self.data.resolution
        require(
            not self.psp.encoder.shortcut
            or (generator.width == generator.channels[0] and generator.width in range(16, 3073, 16)),
            "psp.encoder.shortcut needs stylegan2.generator.width to equal its first channels, "
            "and to be a multiple of 16 up to 3072",
        )
        inputs = [count * generator.width for count in row_groups(2 * size.bit_length() - 4)]
        require(
            not self.hae.principal_start
            or all(widths[-1] <= most for widths, most in zip(self.hae.network.branches, inputs, strict=True)),
            f"hae.principal_start needs the branches' last widths to be at most their inputs', {inputs}",
        )


def assemble(job: Job[GeodesicSettings]) -> tuple[GeodesicConfig, Weights]:
    settings = job.config
    weights = load_file(job.input("hae") / "seen_codes.safetensors")
    for network, stage in (("generator", "psp"), ("encoder", "psp"), ("autoencoder", "hae")):
        stored = load_file(job.input(stage) / f"{network}.safetensors")
        weights |= {f"{network}.{key}": tensor for key, tensor in stored.items()}
    return GeodesicConfig(settings.stylegan2.generator, settings.psp.encoder, settings.hae.network), weights
