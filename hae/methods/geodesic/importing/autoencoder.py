"""HAE's MLPs, Möbius layer and classifier."""

import re

from torch import Tensor

from hae import ball
from hae.errors import require
from hae.methods.geodesic.importing.stored import Stored
from hae.methods.geodesic.networks.autoencoder import Autoencoder, AutoencoderConfig

ROOTS = ("mlp_encoder", "mlp_decoder", "hyperbolic_linear")
BRANCHES = ("low", "mid", "high")


def autoencoder_name(key: str) -> str:
    layer = re.fullmatch(r"(encoder|decoder)s\.(\d)\.(\d+)\.(\w+)", key)
    if layer:
        half, branch, place, leaf = layer.groups()
        return f"mlp_{half}.{half}_{BRANCHES[int(branch)]}.fc{int(place) // 2 + 1}.{leaf}"
    return key.replace("to_code.", "hyperbolic_linear.")


def read_autoencoder(stored: Stored, rows: int, width: int) -> tuple[AutoencoderConfig, dict[str, Tensor]]:
    """The Möbius layer's bias is taken as it is: training may have left it outside the ball."""
    require(
        "mlp_encoder.encoder0.fc1.weight" not in stored,
        "it is HAE's early variant, in which only 6 rows of W+ pass through the ball, and that is not supported",
    )
    layers = [stored.series(f"mlp_encoder.encoder_{branch}.fc{{}}.weight", 1) for branch in BRANCHES]
    require(all(layers), "its autoencoder lacks one of the branches low, mid and high")
    coarse, medium, fine = (tuple(map(stored.size, names)) for names in layers)
    config = AutoencoderConfig(coarse, medium, fine)
    stored.tensors.pop("hyperbolic_linear.ball.isp_c", None)  # The authors' forward pass never reads it.
    return config, stored.transfer(lambda: Autoencoder(config, rows, width), autoencoder_name)


def read_classifier(stored: Stored, dim: int) -> dict[str, Tensor]:
    classes = stored.size("p_vals")
    return stored.transfer(
        lambda: ball.HyperbolicMlr(dim, classes), {"offsets": "p_vals", "normals": "a_vals"}.__getitem__
    )
