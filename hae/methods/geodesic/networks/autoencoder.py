"""The hyperbolic autoencoder: W+ to the ball and back (Eqs. 4 and 5)."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from hae import ball
from hae.configs import MOST_LAYERS
from hae.errors import require, require_at_least, require_between
from hae.methods.geodesic.networks.encoder import row_groups

SLOPE = 0.2


@dataclass(frozen=True)
class AutoencoderConfig:
    """The widths of the three MLP branches, after their input. The defaults are those of the authors' code.

    Each branch's last width is its share of the ball. The decoder's branches are the reverse.

    Args:
        coarse: The branch for rows 0 to 2 of W+.
        medium: The branch for rows 3 to 6.
        fine: The branch for the other rows.
        geometry: `euclidean` is the paper's ablation, with a linear layer and a linear classifier.
        curvature: The ball's curvature is minus this. Codes, radii and steps stay in the unit ball's measure.
    """

    coarse: tuple[int, ...] = (1024, 1024, 512, 512, 256, 128)
    medium: tuple[int, ...] = (1536, 1024, 512, 512, 256, 128)
    fine: tuple[int, ...] = (4096, 3072, 2048, 1024, 512, 512, 512, 256)
    geometry: Literal["hyperbolic", "euclidean"] = "hyperbolic"
    curvature: float = 1.0

    def __post_init__(self) -> None:
        require_between(0.001, 1000, curvature=self.curvature)
        require(max(map(len, self.branches)) <= MOST_LAYERS, f"a branch may have at most {MOST_LAYERS} layers")
        require_at_least(
            1,
            coarse=min(self.coarse, default=0),
            medium=min(self.medium, default=0),
            fine=min(self.fine, default=0),
        )

    @property
    def branches(self) -> tuple[tuple[int, ...], ...]:
        return self.coarse, self.medium, self.fine

    @property
    def dim(self) -> int:
        return sum(widths[-1] for widths in self.branches)


def mlp(widths: tuple[int, ...]) -> nn.Sequential:
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.LeakyReLU(SLOPE))]
    return nn.Sequential(*layers[:-1])


class Autoencoder(nn.Module):
    """W+ [N, rows, width] to codes [N, dim], and back. Run it outside autocast.

    A ball of curvature -c is the unit ball with every length divided by `scale`, the root of c.
    """

    def __init__(self, config: AutoencoderConfig, rows: int, width: int) -> None:
        super().__init__()
        self.hyperbolic = config.geometry == "hyperbolic"
        self.scale = config.curvature**0.5 if self.hyperbolic else 1.0
        self.shape = rows, width
        self.inputs = [count * width for count in row_groups(rows)]
        self.shares = [widths[-1] for widths in config.branches]
        widths = [(first, *rest) for first, rest in zip(self.inputs, config.branches, strict=True)]
        self.encoders = nn.ModuleList(mlp(branch) for branch in widths)
        self.decoders = nn.ModuleList(mlp(branch[::-1]) for branch in widths)
        self.to_code = ball.MobiusLinear(config.dim) if self.hyperbolic else nn.Linear(config.dim, config.dim)

    def encode(self, w_plus: Tensor) -> Tensor:
        parts = zip(self.encoders, w_plus.flatten(1).split(self.inputs, 1), strict=True)
        return self.to_code(self.scale * torch.cat([branch(part) for branch, part in parts], 1))

    def decode(self, z: Tensor) -> Tensor:
        return self.decode_tangent(ball.log0(z) if self.hyperbolic else z)

    def decode_tangent(self, tangent: Tensor) -> Tensor:
        """W+ from log0 of a point of the ball, or from a Euclidean code."""
        parts = zip(self.decoders, (tangent / self.scale).split(self.shares, 1), strict=True)
        return torch.cat([branch(part) for branch, part in parts], 1).unflatten(1, self.shape)
