"""Start the autoencoder as a projection onto W+'s principal components.

From a random start, deep plain MLPs spend most of a short run learning to pass their input
through. They can do so exactly from the first step, since LeakyReLU(x) - LeakyReLU(-x) is linear.
"""

import torch
from torch import Tensor, nn

from hae import ball
from hae.methods.geodesic.networks.autoencoder import SLOPE, Autoencoder


def _act_as_linear(branch: nn.Module, first: Tensor, last: Tensor) -> tuple[nn.Linear, nn.Linear]:
    """Make an MLP compute `last @ first @ x`, each value carried by a pair of units of opposite sign.

    Spare units keep their random inputs, so that they can learn, but feed nothing yet. Returns the
    first and the last layer.
    """
    layers = [layer for layer in branch.children() if isinstance(layer, nn.Linear)]
    identity = torch.eye(len(first))
    pair = torch.cat([identity, -identity])
    unpair = torch.cat([identity, -identity], 1) / (1 + SLOPE)
    for layer in layers:
        weight = (last if layer is layers[-1] else pair) @ (first if layer is layers[0] else unpair)
        used = len(layer.weight) if layer is layers[-1] else len(weight)
        layer.weight[:used] = 0
        layer.bias[:used] = 0
        layer.weight[: len(weight), : weight.shape[1]] = weight
    return layers[0], layers[-1]


@torch.no_grad()
def start_from_principal_components(autoencoder: Autoencoder, w_plus: Tensor) -> None:
    """Fit to a sample [N, rows, width]. Each hidden layer must be twice as wide as its branch's share."""
    parts = w_plus.flatten(1).split(autoencoder.inputs, 1)
    axes = [
        torch.linalg.eigh(part.double().T.cov().reshape(part.shape[1], -1)).eigenvectors.T.flip(0)[:share].float()
        for part, share in zip(parts, autoencoder.shares, strict=True)
    ]
    scores = torch.cat([(part - part.mean(0)) @ rows.T for part, rows in zip(parts, axes, strict=True)], 1)
    length = float(scores.norm(dim=1).mean().clamp_min(1e-6))
    # A typical code lands beyond the boundary, and comes back from it with a tangent of half the boundary's radius.
    tangent = ball.BOUNDARY / 2 / autoencoder.scale
    autoencoder.to_code.weight.copy_(torch.eye(len(autoencoder.to_code.weight)) * tangent / length)
    autoencoder.to_code.weight.mul_(2 if autoencoder.hyperbolic else 1)
    autoencoder.to_code.bias.zero_()
    for encoder, decoder, part, rows in zip(autoencoder.encoders, autoencoder.decoders, parts, axes, strict=True):
        identity = torch.eye(len(rows))
        mean = part.mean(0)
        entry, _ = _act_as_linear(encoder, rows, identity)
        entry.bias.sub_(entry.weight @ mean)
        _, out = _act_as_linear(decoder, identity * length / tangent, rows.T)
        out.bias.add_(mean)
