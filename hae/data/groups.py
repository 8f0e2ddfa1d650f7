"""Groups of images that stand in for classes, where the data has too few classes, or images with no label.

No class's name holds a slash, so these groups' names do.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from hae.data.splits import BY_IMAGE, LEAST_CLASSES, Role, rows_by_class
from hae.seeding import stream

HELD_SHARE, MOST_HELD, MOST_PEERS = 0.2, 100, 200
MOST_CLUSTERS, IMAGES_PER_SQUARED_CLUSTER = 32, 15


def clusters(features: Tensor, least: int) -> list[Tensor]:
    """The rows of each. Bisecting k-means, with each cut moved as far as it takes to leave `least` on both sides."""
    from sklearn.cluster import kmeans_plusplus

    wanted = min(max(round((len(features) / IMAGES_PER_SQUARED_CLUSTER) ** 0.5), LEAST_CLASSES), MOST_CLUSTERS)
    found = [torch.arange(len(features))]
    while len(found) < wanted and (large := [n for n, rows in enumerate(found) if len(rows) >= 2 * least]):
        rows = found.pop(max(large, key=lambda n: float(features[found[n]].var(0).sum()) * len(found[n])))
        points = features[rows]
        centres = torch.from_numpy(kmeans_plusplus(points.numpy(), 2, random_state=0)[0])
        for _ in range(20):
            nearer = torch.cdist(points, centres).diff(dim=1)[:, 0]
            cut = min(max(int((nearer < 0).sum()), least), len(rows) - least)
            sides = nearer.argsort(stable=True).tensor_split([cut])
            centres = torch.stack([points[side].mean(0) for side in sides])
        found += [rows[side].sort().values for side in sides]
    return found


def form_groups(
    ids: Sequence[str], roles: Mapping[str, Role], rare_below: int, features: Callable[[Tensor], Tensor], seed: int
) -> dict[str, Any]:
    """The entries of classes.json that say so, or none if the classes serve as they are.

    `features` gives unit vectors for rows of the data.
    """
    if "" not in roles and BY_IMAGE not in roles.values():
        return {}
    rows = defaultdict(list, rows_by_class(ids))
    rare = [name for name in roles if name and len(rows[name]) < rare_below]
    free = [name for name, role in roles.items() if role in ("seen", BY_IMAGE)]
    scored = {name: rows[name] for name in free if name and roles[name] == BY_IMAGE and name not in rare}
    by_cluster = BY_IMAGE in roles.values() and len(scored) < LEAST_CLASSES
    # A lone image has no partner, and a lone class may be only the folder that the images came in.
    loose = [name for name in free if not name or len(free) == 1 or (by_cluster and len(rows[name]) == 1)]

    clustered = torch.tensor([row for name in (free if by_cluster else loose) for row in rows[name]], dtype=torch.long)
    found = [clustered[each].tolist() for each in clusters(features(clustered), rare_below)] if len(clustered) else []
    regrouped = {row for name in loose for row in rows[name]}
    groups = {name: rows[name] for name in roles if name not in loose}
    groups |= {f"cluster/{n}": [row for row in each if row in regrouped] for n, each in enumerate(found, 1)}
    given: dict[str, str] = {name: "seen" if roles.get(name, BY_IMAGE) == BY_IMAGE else roles[name] for name in groups}
    if by_cluster:
        scored = {f"cluster {n}": each for n, each in enumerate(found, 1)}

    lacking = [
        role
        for role in ("validation", "unseen")
        if sum(roles[name] == role and name not in rare for name in roles) < LEAST_CLASSES
    ]
    held, peers = dict[str, list[int]](), {}
    for name, own in scored.items():
        order = [own[place] for place in torch.randperm(len(own), generator=stream(seed, "hold out", name))]
        count = min(max(round(HELD_SHARE * len(own)), min(4, len(own) // 4)), MOST_HELD)
        for number, role in enumerate(lacking):
            held[f"{name}/{role}"], given[f"{name}/{role}"] = sorted(order[number * count :][:count]), role
            peers[f"{name}/{role}"] = order[len(lacking) * count :][:MOST_PEERS]
    taken = {row for each in held.values() for row in each}
    groups = {name: kept for name, own in groups.items() if (kept := [row for row in own if row not in taken])} | held
    return {
        "roles": {name: given[name] for name in groups},
        "groups": groups,
        "peers": peers,
        "rare": [name for name in rare if name in groups],
        "held_out": "clusters" if by_cluster else "images" if held else "classes",
    }
