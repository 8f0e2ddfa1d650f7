"""What a recipe records of the checkpoint or model that it starts from."""

from dataclasses import dataclass

from hae.methods.geodesic.networks.encoder import EncoderConfig
from hae.methods.geodesic.training.autoencoder import HaeConfig


@dataclass(frozen=True)
class Origin:
    """The command line makes it, from --from or --init.

    Attributes:
        digest: Of the files' bytes.
        networks: Those that it holds, of generator, encoder and autoencoder, and the methods that it holds whole.
        tuned: Whether training goes on from them. If not, they are kept as they are.
        encoder: Its encoder's size, if it has one.
        hae: Where the autoencoder is kept, its section, which a study must then not vary.
    """

    digest: str
    networks: tuple[str, ...]
    tuned: bool
    encoder: EncoderConfig | None = None
    hae: HaeConfig | None = None

    @property
    def kept(self) -> tuple[str, ...]:
        """The networks that are imported, and not trained."""
        return () if self.tuned else self.networks
