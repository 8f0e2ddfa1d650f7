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

HELD_SHARE = 0.2
MOST_HELD = 100
MOST_PEERS = 200
MOST_CLUSTERS = 32
IMAGES_PER_SQUARED_CLUSTER = 15
KMEANS_STEPS = 20

Groups = dict[str, list[int]]


def _bisect(features: Tensor, rows: Tensor, least: int) -> list[Tensor]:
    """2-means, with the cut moved as far as it takes to leave `least` rows on both sides."""
    from sklearn.cluster import kmeans_plusplus

    points = features[rows]
    centres = torch.from_numpy(kmeans_plusplus(points.numpy(), 2, random_state=0)[0])
    for _ in range(KMEANS_STEPS):
        nearer = torch.cdist(points, centres).diff(dim=1)[:, 0]
        cut = min(max(int((nearer < 0).sum()), least), len(rows) - least)
        sides = nearer.argsort(stable=True).tensor_split([cut])
        centres = torch.stack([points[side].mean(0) for side in sides])
    return [rows[side].sort().values for side in sides]


def clusters(features: Tensor, least: int) -> list[Tensor]:
    """The rows of each cluster, by bisecting k-means. None has fewer than `least`."""
    wanted = min(max(round((len(features) / IMAGES_PER_SQUARED_CLUSTER) ** 0.5), LEAST_CLASSES), MOST_CLUSTERS)
    parts = [torch.arange(len(features))]
    while len(parts) < wanted:
        scatter = {
            index: float(features[rows].var(0).sum()) * len(rows)
            for index, rows in enumerate(parts)
            if len(rows) >= 2 * least
        }
        if not scatter:
            break
        widest = parts.pop(max(scatter, key=scatter.__getitem__))
        parts += _bisect(features, widest, least)
    return parts


def _hold_out(scored: Groups, roles: Sequence[str], seed: int) -> tuple[Groups, Groups]:
    """For each group and role, under the name `group/role`: its held-out rows, and their peers that are trained on."""
    held = {}
    peers = {}
    for name, rows in scored.items():
        order = [rows[place] for place in torch.randperm(len(rows), generator=stream(seed, "hold out", name))]
        count = min(max(round(HELD_SHARE * len(rows)), min(4, len(rows) // 4)), MOST_HELD)
        for number, role in enumerate(roles):
            held[f"{name}/{role}"] = sorted(order[number * count :][:count])
            peers[f"{name}/{role}"] = order[len(roles) * count :][:MOST_PEERS]
    return held, peers


def form_groups(
    ids: Sequence[str], roles: Mapping[str, Role], rare_below: int, features: Callable[[Tensor], Tensor], seed: int
) -> dict[str, Any]:
    """The entries of classes.json that describe the groups, or none if the classes serve as they are.

    `features` gives unit vectors for rows of the data.
    """
    if "" not in roles and BY_IMAGE not in roles.values():
        return {}
    rows = defaultdict(list, rows_by_class(ids))
    rare = [name for name in roles if name and len(rows[name]) < rare_below]
    trained = [name for name, role in roles.items() if role in ("seen", BY_IMAGE)]
    scored = {name: rows[name] for name in trained if name and roles[name] == BY_IMAGE and name not in rare}
    by_cluster = BY_IMAGE in roles.values() and len(scored) < LEAST_CLASSES
    # A lone image has no partner, and a lone class may be only the folder that the images came in.
    loose = [name for name in trained if not name or len(trained) == 1 or (by_cluster and len(rows[name]) == 1)]

    clustered = torch.tensor([row for name in (trained if by_cluster else loose) for row in rows[name]])
    members = [clustered[part].tolist() for part in clusters(features(clustered), rare_below)] if len(clustered) else []
    regrouped = {row for name in loose for row in rows[name]}
    groups = {name: rows[name] for name in roles if name not in loose}
    for number, cluster in enumerate(members, 1):
        groups[f"cluster/{number}"] = [row for row in cluster if row in regrouped]
    if by_cluster:
        scored = {f"cluster {number}": cluster for number, cluster in enumerate(members, 1)}

    lacking = [
        role
        for role in ("validation", "unseen")
        if sum(roles[name] == role and name not in rare for name in roles) < LEAST_CLASSES
    ]
    held, peers = _hold_out(scored, lacking, seed)
    held_rows = {row for group in held.values() for row in group}
    groups = {name: [row for row in group if row not in held_rows] for name, group in groups.items()}
    groups = {name: group for name, group in groups.items() if group}
    group_roles: dict[str, str] = {
        name: "seen" if roles.get(name, BY_IMAGE) == BY_IMAGE else roles[name] for name in groups
    }
    group_roles |= {name: name.rpartition("/")[2] for name in held}
    held_out = "images" if held else "classes"
    return {
        "roles": group_roles,
        "groups": groups | held,
        "peers": peers,
        "rare": [name for name in rare if name in groups],
        "held_out": "clusters" if by_cluster else held_out,
    }
