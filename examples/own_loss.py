"""Train the paper's autoencoder with two losses of your own. It takes every argument of `pipeline.run`.

python examples/own_loss.py all --preset paper-small --data FOLDER

The run shares the GAN and pSp with an ordinary run in the same store, and keeps its own autoencoder beside that run's.
Any change to this file trains the autoencoder again.
"""

import sys

import torch.nn.functional as F
from torch import Tensor

import hae
from pipeline.run import main


def absolute_error(drawn: Tensor, real: Tensor) -> Tensor:
    """In place of Eq. 8. Both are images [N, 3, H, W] in [-1, 1]."""
    return F.l1_loss(drawn, real)


def margin_loss(z_ball: Tensor, logits: Tensor, labels: Tensor, margin: float) -> Tensor:
    """In place of Eq. 7: the right class must win by a margin. `z_ball` has the codes [N, dim]."""
    handicap = margin * F.one_hot(labels, logits.shape[1])
    return F.cross_entropy(logits - handicap, labels)


if __name__ == "__main__":
    losses = {
        "hae.own_pixel_loss": hae.own_loss(absolute_error),
        "hae.own_class_loss": hae.own_loss(margin_loss, margin=2.0),
    }
    sys.exit(main(sys.argv[1:], losses))
