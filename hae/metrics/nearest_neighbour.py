"""How well a method's latent spaces group the held-out classes."""

import torch
import torch.nn.functional as F

from hae.data.dataset import Dataset
from hae.data.splits import Role
from hae.edits.method import Inverter
from hae.intervals import share_of
from hae.seeding import shuffled

MOST_CLASSES = 200
MOST_EMBEDDED = 48


def nearest_neighbour_scores(method: Inverter, data: Dataset, role: Role, seed: int) -> dict[str, float]:
    """How often, in each of the method's spaces, an image's nearest among one of each class is of its own class.

    Nearness is the cosine about the mean of all, and each score comes with its interval's ends.
    """
    names = data.scored(role)[:MOST_CLASSES]
    count = min(MOST_EMBEDDED, *(len(data.rows[name]) for name in names))
    rows = [shuffled(data.rows[name], seed, "nearest", name)[:count] for name in names]
    classes = [method.codes_by_space(data.pixels(class_rows)) for class_rows in rows]
    scores: dict[str, float] = {}
    for space in classes[0]:
        codes = torch.stack([by_space[space] for by_space in classes])
        codes = F.normalize(codes - codes.mean((0, 1)), dim=2)
        hits = torch.zeros(len(names))
        for shot in range(count):
            right = (codes @ codes[:, shot].T).argmax(2) == torch.arange(len(names))[:, None]
            hits += right.sum(1) - right[:, shot].long()
        share = share_of((hits / count).tolist(), [count - 1] * len(names))
        name = f"nearest_neighbour_{space}"
        scores |= {name: share.value, f"{name}_low": share.low or 0.0, f"{name}_high": share.high or 0.0}
    return scores
