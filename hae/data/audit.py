"""A look at every image before any training, and the problems that it shows."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from hae.data.depth import BYTES, LITTLE, WORDS, Depth
from hae.data.images import depth_of, fit_image, open_image
from hae.data.records import PLACEHOLDER
from hae.data.source_config import Range
from hae.data.sources import Listing
from hae.data.splits import BY_IMAGE, Role, class_of
from hae.iterables import grouped
from hae.text import some

SIDE = 16
COARSE_SIDE = 4
NEIGHBOURS = 8
# Thumbnails are of one picture if they differ, as a root mean square, by less than both: so many grey levels, and
# this share of their contrast. A resized or recompressed copy does, and the next frame of a turntable does not.
SAME_LEVELS = 3.0
SAME_SHARE = 0.04
BLANK_RANGE = 3


def read_thumbnail(levels: Range | None, file: IO[bytes], title: str) -> tuple[np.ndarray, int, Depth | None]:
    """The thumbnail [SIDE, SIDE, 3], the image's shorter side, and its depth if it has over 8 bits."""
    with open_image(file, title, levels) as image:
        side = min(image.size)
        image.draft(None, (8 * SIDE, 8 * SIDE))  # A JPEG is then decoded at an eighth of its size.
        return np.asarray(fit_image(image, SIDE, "squash", levels)), side, depth_of(image, levels)


@dataclass(frozen=True)
class Audit:
    """What a listing's images look like.

    Attributes:
        ids: The images that can be read.
        thumbnails: One for each id, uint8 [N, 16, 16, 3].
        sides: The shorter side of each.
        skipped: Why each other one cannot be read.
        depths: The ranges of the images that have more than 8 bits.
    """

    ids: list[str]
    thumbnails: np.ndarray
    sides: list[int]
    skipped: dict[str, str]
    depths: list[Depth]

    @classmethod
    def of(cls, listing: Listing, watch: Callable[[Iterable[Any]], Iterable[Any]] = iter) -> "Audit":
        """Read every image of a listing. `watch` may wrap the work in a progress bar."""
        reader = partial(read_thumbnail, listing.config.range)
        results = dict(watch(listing.each(lambda name: listing.read(name, reader))))
        thumbnails, sides, depths = zip(*results.values(), strict=True)
        skipped = dict(sorted(listing.skipped.items()))
        return cls(list(results), np.stack(thumbnails), list(sides), skipped, [depth for depth in depths if depth])

    def save(self, file: IO[bytes]) -> None:
        facts = json.dumps([self.ids, self.sides, self.skipped, list(map(astuple, self.depths))]).encode()
        np.savez(file, thumbnails=self.thumbnails, facts=np.frombuffer(facts, np.uint8))

    @classmethod
    def load(cls, file: Path) -> "Audit":
        with np.load(file) as stored:
            ids, sides, skipped, depths = json.loads(stored["facts"].tobytes())
            return cls(ids, stored["thumbnails"], sides, skipped, [Depth(*depth) for depth in depths])

    @property
    def counts(self) -> Counter[str]:
        return Counter(map(class_of, self.ids))

    @property
    def rescaled(self) -> bool:
        """Whether any image has another range than its type suggests."""
        return any(depth.range != (BYTES if depth.mode == "F" else WORDS) for depth in self.depths)

    def range_problems(self) -> list[str]:
        ranges = sorted({f"{depth.black:g} to {depth.white:g}" for depth in self.depths})
        cure = "give the values of black and white, as in --data.range '[0, 4095]'"
        if len(ranges) > 1:
            return [f"images of over 8 bits are scaled from different ranges ({some(ranges)}): {cure}"]
        used = max((depth.used for depth in self.depths), default=1)
        if used < LITTLE:
            return [f"images of over 8 bits use at most {used:.0%} of the range {ranges[0]}, and look flat: {cure}"]
        return []

    @property
    def _blank(self) -> np.ndarray:
        return np.ptp(self.thumbnails, axis=(1, 2)).max(1) <= BLANK_RANGE

    def leaks(self, roles: Mapping[str, Role]) -> list[tuple[str, str]]:
        """Pairs of a held-out class's image and a seen class's that are the same picture."""
        from scipy.spatial import KDTree

        is_seen = np.array([roles[class_of(image_id)] in ("seen", BY_IMAGE) for image_id in self.ids])
        seen_rows = np.flatnonzero(is_seen & ~self._blank)
        held_rows = np.flatnonzero(~is_seen & ~self._blank)
        if not len(seen_rows) or not len(held_rows):
            return []
        block = SIDE // COARSE_SIDE
        coarse = self.thumbnails.reshape(-1, COARSE_SIDE, block, COARSE_SIDE, block, 3).mean((2, 4, 5))
        coarse = coarse.reshape(len(self.ids), -1)
        reach = SAME_LEVELS * COARSE_SIDE
        _, nearest = KDTree(coarse[seen_rows]).query(coarse[held_rows], NEIGHBOURS, distance_upper_bound=reach)
        pairs = []
        for row, places in zip(held_rows, nearest, strict=True):
            candidates = seen_rows[places[places < len(seen_rows)]]
            if not len(candidates):
                continue
            thumbnail = self.thumbnails[row].astype(np.float32)
            gaps = np.sqrt(((self.thumbnails[candidates] - thumbnail) ** 2).mean((1, 2, 3)))
            if gaps.min() <= min(SAME_LEVELS, SAME_SHARE * thumbnail.std((0, 1)).mean()):
                pairs.append((self.ids[row], self.ids[candidates[gaps.argmin()]]))
        return pairs

    def copied_classes(self) -> list[str]:
        """The classes whose several images all have the same thumbnail."""
        first: dict[str, np.ndarray] = {}
        varied = set()
        for name, thumbnail in zip(map(class_of, self.ids), self.thumbnails, strict=True):
            if name not in varied and not np.array_equal(first.setdefault(name, thumbnail), thumbnail):
                varied.add(name)
        return [name for name, count in self.counts.items() if count > 1 and name not in varied]

    def file_problems(self) -> list[str]:
        """Every skipped file by name, their count, and what looks like a mistake."""
        problems = [f"skipped: {reason}" for reason in self.skipped.values()]
        if self.skipped:
            total = len(self.ids) + len(self.skipped)
            problems.append(f"{len(self.skipped)} of {total} images could not be read, and are skipped")
        blank = [self.ids[row] for row in np.flatnonzero(self._blank)]
        if blank:
            problems.append(f"images of one flat colour, as a viewer shows them: {some(blank)}")
        problems += self.range_problems()
        placeholders = list(filter(PLACEHOLDER.fullmatch, self.counts))
        if placeholders:
            problems.append(f"labels that may stand for no label, and are taken as classes: {some(placeholders)}")
        copied = self.copied_classes()
        if copied:
            problems.append(f"classes that hold only copies of one image, too few to learn or score: {some(copied)}")
        spellings = grouped((name.casefold().strip(), repr(name)) for name in self.counts)
        alike = [" and ".join(names) for key, names in spellings.items() if len(names) > 1 and len(key) > 1]
        if alike:
            problems.append(f"classes that differ only in capitals or spaces, and are kept apart: {some(alike)}")
        return problems

    def class_problems(self, roles: Mapping[str, Role] | None, rare_below: int) -> list[str]:
        problems = []
        rare = [f"{name} ({count})" for name, count in self.counts.items() if name and count < rare_below]
        if rare:
            problems.append(
                f"{len(rare)} of {len(self.counts)} classes are rare, with under {rare_below} images, "
                f"and are not scored: {some(rare, 20)}"
            )
        leaks = self.leaks(roles) if roles else []
        if roles and leaks:
            pairs = [f"{held} ({roles[class_of(held)]}) = {seen} (seen)" for held, seen in leaks]
            problems.append(
                f"the same image is in a seen and a held-out class, which flatters the scores, in {len(leaks)} "
                f"{'cases' if len(leaks) > 1 else 'case'}: {some(pairs, 20)}"
            )
        return problems
