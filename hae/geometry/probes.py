"""How much of the class a code holds."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hae.seeding import seeded

HIDDEN = 256
BATCH = 128


def probe_accuracy(codes: Tensor, labels: Tensor, tested: Tensor, truth: Tensor, steps: int) -> float:
    """Fit two hidden layers to the codes [N, d], and score them on others.

    Each dimension is scaled to unit variance, so a code cannot hide the class in one that it barely uses.
    """
    spread, mean = torch.std_mean(codes, 0)
    codes = (codes - mean) / (spread + 1e-12)
    tested = (tested - mean) / (spread + 1e-12)
    with seeded("probe"), torch.enable_grad():
        probe = nn.Sequential(
            nn.Linear(codes.shape[1], HIDDEN),
            nn.ReLU(),
            nn.Linear(HIDDEN, HIDDEN),
            nn.ReLU(),
            nn.Linear(HIDDEN, int(labels.max()) + 1),
        )
        optimiser = torch.optim.Adam(probe.parameters(), fused=True)
        for step, items in enumerate(torch.randint(len(codes), (steps, BATCH))):
            optimiser.param_groups[0]["lr"] = 2e-3 * (1 - step / steps)
            F.cross_entropy(probe(codes[items]), labels[items]).backward()
            optimiser.step()
            optimiser.zero_grad()
    return float((probe(tested).argmax(1) == truth).float().mean())
