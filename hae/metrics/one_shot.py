"""Accuracy on real images, from one reference of each class."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hae.metrics.probe import LinearProbe

SHOTS = 5
STRENGTH = 10.0
# A class's images weigh as much as a reference and eight outputs, however many they are.
CLASS_WEIGHT = 9


def one_shot_hits(references: Sequence[Tensor], outputs: Sequence[Sequence[Tensor]], real: Sequence[Tensor]) -> Tensor:
    """Each class's accuracy, for linear probes on a reference of each class and its outputs. All are unit vectors."""
    accuracies = []
    for shot in range(min(SHOTS, *map(len, references))):
        rows = [
            torch.cat([sources[shot, None], edited[shot]]) for sources, edited in zip(references, outputs, strict=True)
        ]
        counts = torch.tensor(list(map(len, rows)))
        labels = torch.repeat_interleave(counts)
        probe = LinearProbe(torch.cat(rows), labels, STRENGTH, CLASS_WEIGHT / counts[labels])
        accuracies.append([float(probe.kept(tests, label).float().mean()) for label, tests in enumerate(real)])
    return torch.tensor(accuracies).mean(0)
