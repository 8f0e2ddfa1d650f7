"""The networks of a checkpoint, as our configs and weights."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from torch import Tensor

from hae.configs import flatten
from hae.data.images import Fit
from hae.errors import require
from hae.methods.geodesic.importing.stored import Stored
from hae.methods.geodesic.networks.autoencoder import AutoencoderConfig
from hae.methods.geodesic.networks.encoder import EncoderConfig
from hae.methods.geodesic.networks.generator import GeneratorConfig

Part = Literal["generator", "encoder", "autoencoder", "discriminator", "classifier"]


@dataclass(frozen=True)
class Imported:
    """What a checkpoint holds. A network that it lacks is None.

    Attributes:
        resolution: Side of the images: those that the encoder reads, or else those that the generator draws.
        weights: A model's, under `generator.`, `encoder.` and `autoencoder.`.
        discriminator: The discriminator's feature maps at 4, 8, 16... px, as `AdversaryConfig.channels` has them.
        training_weights: Those that a model does not hold, under `discriminator.` and `classifier.`.
        fit: How the encoder's images were made square. The code of pSp and of HAE squashes them.
        seen_codes: The codes that edits move towards, which only the outputs of our own `hae` stage hold.
    """

    kind: Literal["rosinality", "nvidia", "psp", "hae", "model", "stage"]
    resolution: int
    generator: GeneratorConfig
    weights: dict[str, Tensor] = field(repr=False)
    encoder: EncoderConfig | None = None
    autoencoder: AutoencoderConfig | None = None
    discriminator: tuple[int, ...] | None = None
    training_weights: dict[str, Tensor] = field(default_factory=dict, repr=False)
    fit: Fit = "crop"
    seen_codes: Tensor | None = field(default=None, repr=False)

    @property
    def networks(self) -> tuple[Part, ...]:
        """The names of those of a model's networks that the file holds."""
        names: tuple[Part, ...] = ("generator", "encoder", "autoencoder")
        return tuple(name for name in names if getattr(self, name))

    @property
    def sizes(self) -> dict[str, Any]:
        """The dotted settings of its networks."""
        sections = {"stylegan2.generator": self.generator, "psp.encoder": self.encoder, "hae.network": self.autoencoder}
        sizes = flatten({name: asdict(section) for name, section in sections.items() if section})
        if self.discriminator:
            sizes["stylegan2.adversary.channels"] = list(self.discriminator)
        return sizes

    def part(self, name: Part) -> dict[str, Tensor]:
        """One network's state dict, which is empty if the file lacks that network."""
        return Stored(name, self.weights | self.training_weights).inside(name, name).tensors

    def for_images(self, resolution: int) -> "Imported":
        """The same networks for images of another side. The generator draws at its own size, and is pooled."""
        if resolution == self.resolution:
            return self
        require(self.encoder is None, f"the imported encoder reads images of {self.resolution} px, not {resolution}")
        size = self.generator.size or self.resolution
        require(size >= 32, f"the imported generator draws {size} px, and the least that pSp can work with is 32")
        generator = replace(self.generator, size=None if size == resolution else size)
        return replace(self, resolution=resolution, generator=generator)
