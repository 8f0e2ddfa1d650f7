"""Start an encoder and a generator as an autoencoder of the image's 4 x 4 tiles.

A style scales whole channels, so a generator must learn, for every direction of W+ apart, what to draw and where.
Here the 4 x 4 constant starts as one-hot maps, so that entry 16 * k + t of row 0 controls only tile t. What the later
layers learn at one tile then holds at all sixteen.
"""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor

from hae.methods.geodesic.networks.encoder import Encoder
from hae.methods.geodesic.networks.generator import Generator, StyledConv, ToRgb

TILES = 16


@torch.no_grad()
def start_from_tiles(encoder: Encoder, generator: Generator, images: Iterable[Tensor]) -> None:
    """Fit the encoder's shortcut to batches of images, and lay out the generator's first layer to read it."""
    shortcut = encoder.shortcut
    width = generator.width
    assert shortcut is not None
    tiles = torch.cat([shortcut.tiles(batch).flatten(0, 1) for batch in images]).double()
    ascending = torch.linalg.eigh(tiles.T.cov())
    variances = ascending.eigenvalues.flip(-1)[: width // TILES]
    axes = ascending.eigenvectors.flip(-1)[:, : width // TILES]
    spreads = variances.clamp_min(1e-6).sqrt()
    shortcut.mean.copy_(tiles.mean(0))
    # Half-whitened, to unit mean square: whole whitening would magnify noise, and none would bury detail.
    shortcut.axes.copy_((axes / (spreads * spreads.mean()).sqrt()).T)

    first = cast(StyledConv, generator.convs[0])
    generator.constant.copy_(4 * torch.eye(TILES).repeat(width // TILES, 1).view(1, width, 4, 4))
    first.style.weight.copy_(torch.eye(width) / first.style.gain)
    first.style.bias.copy_(-encoder.w_mean[0])
    first.weight.zero_()
    first.weight[:, :, 1, 1] = 3 * torch.randn(width, width // TILES).repeat_interleave(TILES, 1)
    for to_rgb in generator.to_rgbs:
        cast(ToRgb, to_rgb).weight.mul_(0.1)
