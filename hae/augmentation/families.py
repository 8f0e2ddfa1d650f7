"""Images that are one picture, or were made from one. A fair test keeps each such family on one side."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hae.data.fingerprints import COPY_DISTANCE, signatures
from hae.iterables import batched, grouped

# What `hae generate` and `hae augment` add to their reference's stem.
_OUTPUT = re.compile(r"(.+)-\d{3,}(\(\d+\))?")
# Roboflow's exports name each augmented version after its original.
_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-f]+")
ROWS_AT_ONCE = 256


def _named_relatives(labels: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Pairs of one class, of which the first was made from the second, or both from one original."""
    by_stem = grouped(((label, PurePosixPath(name).stem), name) for name, label in labels.items())
    first_versions: dict[tuple[str, str], str] = {}
    for (label, stem), names in by_stem.items():
        output = _OUTPUT.fullmatch(stem)
        version = _ROBOFLOW.fullmatch(stem)
        for name in names:
            if output:
                yield from ((name, reference) for reference in by_stem.get((label, output[1]), ()))
            if version:
                yield name, first_versions.setdefault((label, version[1]), name)


def _copies(thumbnails: Mapping[str, np.ndarray], asked: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each asked image with its first copy, and each copy with the first asked image. Flips and turns count."""

    def pixels(names: Sequence[str]) -> torch.Tensor:
        return torch.from_numpy(np.stack([thumbnails[name] for name in names])).permute(0, 3, 1, 2)

    names = list(thumbnails)
    known = torch.cat([signatures(pixels(part)) for part in batched(names, ROWS_AT_ONCE)])
    for part in batched(asked, ROWS_AT_ONCE):
        close = torch.zeros(len(part), len(names), dtype=torch.bool)
        for side in (pixels(part), pixels(part).flip(3)):
            for turns in range(4):
                close |= torch.cdist(signatures(side.rot90(turns, (2, 3))), known) <= COPY_DISTANCE
        # Not every pair: a class of a thousand blank images has a million.
        yield from zip(part, (names[column] for column in close.byte().argmax(1).tolist()), strict=True)
        first_rows = close.byte().argmax(0).tolist()
        yield from ((names[column], part[first_rows[column]]) for column in close.any(0).nonzero()[:, 0].tolist())


def find_families(
    labels: Mapping[str, str], thumbnails: Mapping[str, np.ndarray], asked: Sequence[str]
) -> dict[str, int]:
    """A family's number for each image. Pixels are compared only with those of the `asked` images."""
    rows = {name: row for row, name in enumerate(labels)}
    pairs = [*_named_relatives(labels), *_copies({name: thumbnails[name] for name in labels}, asked)]
    ends = np.array([(rows[first], rows[second]) for first, second in pairs], int).reshape(-1, 2).T
    graph = coo_array((np.ones(len(pairs)), tuple(ends)), shape=(len(rows), len(rows)))
    _, families = connected_components(graph, directed=False)
    return dict(zip(labels, families.tolist(), strict=True))
