"""Whether the ball is hierarchical: ambiguous images lie inwards, related classes together."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hae import ball
from hae.data.dataset import Dataset
from hae.methods.warp.method import Warp
from hae.methods.warp.networks import to_ball
from hae.metrics.hierarchy import clustering_agreement
from hae.metrics.intervals import mean_of
from hae.seeding import shuffled

PER_CLASS, MOST_CLASSES = 32, 400


def _blurred(pixels: Tensor) -> Tensor:
    return F.interpolate(F.adaptive_avg_pool2d(pixels.float(), 6), pixels.shape[-1], mode="bilinear").round().byte()


def radii(method: Warp, pixels: Tensor, other_class: Tensor) -> dict[str, Any]:
    """The codes' radii, and their change when an image is blurred to 6 px, or mixed with one of another class."""
    plain = method.codes(pixels).norm(dim=1)
    found: dict[str, Any] = {"images": len(pixels), "mean": float(plain.mean()), "std": float(plain.std())}
    for name, altered in (("blurred", _blurred(pixels)), ("mixed", ((pixels.int() + other_class) // 2).byte())):
        change = method.codes(altered).norm(dim=1) - plain
        found[name] = vars(mean_of(change.tolist())) | {"further_in": float((change < 0).float().mean())}
    return found


def families(names: list[str], codes: Tensor, pixels: Tensor) -> dict[str, float] | None:
    """Where classes are named `family-member`: how well clusters of their mean codes, and of their mean images, match.

    The score is the adjusted Rand index, which is 0 by chance and 1 at best. Training never sees the names.
    """
    truth = [name.rpartition("-")[0] for name in names]
    if not (all(truth) and 1 < len(set(truth)) <= len(names) // 2):
        return None
    flat, parents = pixels.flatten(1).double(), torch.tensor(list(map(truth.index, truth)))
    distances = {"ball": ball.distances(to_ball(codes.double())), "pixels": torch.cdist(flat, flat)}
    scores = {name: clustering_agreement(each, torch.arange(len(names)), parents) for name, each in distances.items()}
    return scores | {"families": len(set(truth)), "classes": len(names)}


def hierarchy(method: Warp, data: Dataset, seed: int) -> dict[str, Any]:
    """The radii are of validation images. The families are of the seen and the validation classes."""

    def some(name: str) -> Tensor:
        return data.pixels(shuffled(data.rows[name], seed, "hierarchy", name)[:PER_CLASS])

    held = torch.cat([some(name) for name in data.scored("validation")[: MOST_CLASSES // 10]])
    names, codes, means = (data.scored("validation") + data.distractors())[:MOST_CLASSES], [], []
    for pixels in map(some, names):
        codes.append(method.codes(pixels).mean(0).cpu())
        means.append(F.adaptive_avg_pool2d(pixels.float().mean(0), 32))
    return {
        "radius": radii(method, held, held.roll(len(held) // 2, 0)),
        "families": families(names, torch.stack(codes), torch.stack(means)),
    }
