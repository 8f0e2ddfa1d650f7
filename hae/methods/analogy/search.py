"""Find, for each part of a guide, the patch of a reference that matches it, and bend that patch to fit.

A *match* maps the whole output into one reference: by a turn, zoom and shift, and a smooth flow on top.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hae.data.same_class import labels_of
from hae.edits.fields import blur
from hae.methods.analogy.grids import half_sides, positions, read

PATCH = 7
# Patches on a lattice of so many a side, and one that is twice as wide at the centre.
LATTICE = 3
OUTSIDE_COST = 1.0
FLOW_STEPS = 3
FLOW_SIGMA = 1.5
FLOW_DAMPING = 0.1
LARGEST_STRAIN = 0.35


@dataclass(frozen=True)
class Matches:
    """K for each of N outputs. Output positions go to points of a reference, whose axes span -1 to 1.

    Attributes:
        sources: [N, K], the number of the reference.
        linear: [N, K, 2, 2], and `shift` [N, K, 2].
        flow: [N, K, 2, h, w], in the output's cells.
    """

    sources: Tensor
    linear: Tensor
    shift: Tensor
    flow: Tensor

    def points(self, fineness: int = 1) -> Tensor:
        """Where each match reads its reference, [N, K, fineness · h, fineness · w, 2]."""
        flow = F.interpolate(self.flow.flatten(0, 1), scale_factor=fineness, mode="bilinear").unflatten(
            0, self.flow.shape[:2]
        )
        moved = positions(self.flow, fineness) + flow.movedim(2, -1)
        return (moved.flatten(2, 3) @ self.linear.mT + self.shift[:, :, None]).view_as(moved)

    def read(self, references: list[Tensor], fineness: int = 1) -> Tensor:
        """What the matches read, [N, K, C, ...], from each reference's map [C, h, w]."""
        points = self.points(fineness)
        drawn = None
        for number, maps in enumerate(references):
            values = read(maps.expand(len(points), -1, -1, -1), points).transpose(1, 2)
            is_source = (self.sources == number)[..., None, None, None]
            drawn = values if drawn is None else torch.where(is_source, values, drawn)
        assert drawn is not None
        return drawn


def _patches(maps: Tensor, dilation: int) -> tuple[Tensor, Tensor]:
    """Each cell's patch [h · w, C, PATCH²] of a map [C, h, w], and which of its taps lie outside."""
    margin = [dilation * (PATCH // 2)] * 4
    values = F.unfold(F.pad(maps[None], margin, mode="replicate"), PATCH, dilation)[0]
    outside = F.unfold(F.pad(torch.zeros_like(maps[None, :1]), margin, value=1.0), PATCH, dilation)[0]
    return values.T.unflatten(1, (len(maps), -1)), outside.T


def _best(guides: Tensor, references: list[Tensor], anchors: Tensor, poses: Tensor, dilation: int) -> list[Tensor]:
    """For anchors [N, K, 2] of the guides: the source, matrix and shift of the best of poses [N, V, 2, 2]."""
    taps = positions(guides.new_empty(PATCH, PATCH)).flatten(0, 1)
    window = (-taps.square().sum(1) / 8).softmax(0)
    at = (anchors[:, :, None, None] + (dilation * taps @ poses.inverse().mT)[:, None]) / half_sides(guides)
    weights = window * (at.abs() < 1).all(-1)  # [N, K, V, taps]
    weights = weights / weights.sum(-1, keepdim=True).clamp_min(1e-6)
    wanted = read(guides, at, "border").movedim(1, 3)

    per_reference = [_patches(maps, dilation) for maps in references]
    patches = torch.cat([values for values, _ in per_reference])
    outside = torch.cat([beyond for _, beyond in per_reference])
    weighted = wanted * weights[..., None, :]
    costs = (weighted * wanted).sum((3, 4))[..., None] - 2 * weighted.flatten(3) @ patches.flatten(1).T
    costs += weights @ (patches.square().sum(1) + OUTSIDE_COST * outside).T
    best = costs.flatten(2).argmin(2)
    pose = best // len(patches)
    cell = best % len(patches)

    sources = labels_of([maps[0].flatten() for maps in references]).to(best.device)[cell]
    centre = torch.cat([positions(maps).flatten(0, 1) for maps in references])[cell]
    sides = torch.stack([half_sides(maps) for maps in references])[sources]
    linear = poses.gather(1, pose[..., None, None].expand(-1, -1, 2, 2))
    return [sources, linear / sides[..., None], (centre - (linear @ anchors[..., None])[..., 0]) / sides]


def search(guides: Tensor, references: list[Tensor], poses: Tensor, jitter: Tensor) -> Matches:
    """Guides are [N, C, h, w], and `jitter` [N, LATTICE², 2] moves the lattice. The first match is the wide one."""
    half = half_sides(guides)
    lattice = (positions(guides.new_empty(LATTICE, LATTICE)).flatten(0, 1) + jitter / 4) * (2 / LATTICE) * half
    wide = _best(guides, references[:1], 0 * lattice[:, :1], poses, 2)
    local = _best(guides, references, lattice, poses, 1)
    sources, linear, shift = (torch.cat(parts, 1) for parts in zip(wide, local, strict=True))
    return Matches(sources, linear, shift, guides.new_zeros(*sources.shape, 2, *guides.shape[2:]))


def _relaxed(flow: Tensor) -> Tensor:
    """Smoothed wherever it stretches by more than `LARGEST_STRAIN`, which would smear the pixels."""
    for _ in range(4):
        strain = torch.stack(torch.gradient(flow, dim=(3, 4))).square().sum((0, 3)).sqrt()
        excess = blur((strain / LARGEST_STRAIN - 1).clamp_min(0), 1.0)[:, :, None]
        flow = torch.lerp(flow, blur(flow, 2.0), (4 * excess).clamp_max(1))
    return flow


def align(matches: Matches, guides: Tensor, references: list[Tensor]) -> None:
    """Damped Lucas-Kanade steps. All matches then draw the guide's outlines, and so meet each other at the seams."""
    for _ in range(FLOW_STEPS):
        drawn = matches.read(references)
        error = guides[:, None] - drawn
        down, across = torch.gradient(drawn, dim=(3, 4))
        products = (across * across, down * down, across * down, across * error, down * error)
        xx, yy, xy, xe, ye = blur(torch.stack([product.sum(2) for product in products]), FLOW_SIGMA)
        xx = xx + FLOW_DAMPING
        yy = yy + FLOW_DAMPING
        step = torch.stack([yy * xe - xy * ye, xx * ye - xy * xe], 2) / (xx * yy - xy * xy)[:, :, None]
        matches.flow.copy_(_relaxed(matches.flow + blur(step.clamp(-1, 1), FLOW_SIGMA / 2)))
