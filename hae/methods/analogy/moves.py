"""Edits that need no guide: the subject in a new place, pose and light, and twice where two fit apart."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from hae.edits.fields import Field, Layer, blur, centres
from hae.edits.subjects import RIM, VIEW, WHOLE, Subject, first_passing
from hae.methods.analogy.grids import similarity, uniform
from hae.methods.analogy.variation import Variation

# At strength 1. Turns are in radians, and the shift and the bend are shares of half the frame.
TURN = 0.45
RIGID_TURN = 0.1
LOG_ZOOM = 0.22
LOG_STRETCH = 0.08
SHIFT = 0.3
BEND = 0.12
# A frame with a longer aspect than this turns less, or its ends would leave it.
LONGEST_TURNED = 1.5
# How far an edit may read past the frame, across and down. A mirror image is plausible beside a scene, not above it.
OVERHANG = (0.4, 0.2)
# The share of the subject that may lie in the strip which is mirrored past one edge.
MIRRORED_SHARE = 0.005
KNOTS = 4
MAP_CELLS = 16
# The standard deviation of a photo, from 0 to 1, below which it shows too little light to be relit in full.
FLAT = 0.04
# Each half of a pair holds its subject but for this share at each side.
PAIR_TRIM = 0.02
# The widest subject that is paired, as a share of its half. A supple one may shrink to fit. A rigid one needs room to
# spare, as it may be only the features of something larger, such as a face.
SUPPLE_PAIR = 1.25
RIGID_PAIR = 0.8
# In shares of half the frame: half the width of a pair's seam. Then the most that colours may differ across it.
SEAM_WIDTH = 0.08
VISIBLE_SEAM = 0.06


def _field(layers: list[Layer], scores: Tensor | None = None) -> Field:
    """These edits shrink little. A filter would cost more, as a classifier can tell an edit by its softer grain."""
    nothing = torch.zeros(3, 2, 2)
    return Field(layers, nothing, nothing, scores, filtered=False)


@dataclass(frozen=True)
class Mover:
    """Draws edits of one photo, on the CPU. Points are (x, y), where both axes span -1 to 1."""

    subject: Subject
    variation: Variation

    @cached_property
    def _bounds(self) -> tuple[Tensor, Tensor]:
        """The lowest and the highest point that an edit may read."""
        overhang = self.subject.margins(MIRRORED_SHARE).clamp_min(RIM)
        overhang = torch.minimum(overhang, torch.tensor(OVERHANG)[:, None])
        return -1 - overhang[:, 0], 1 + overhang[:, 1]

    def _pose(self, strength: float, draw: torch.Generator) -> Tensor:
        """A matrix [2, 2] from the output's points to the photo's."""
        turn, zoom, stretch = strength * self.variation.movement * uniform(draw, 3)
        largest_turn = RIGID_TURN + (TURN - RIGID_TURN) * self.subject.suppleness
        largest_turn *= min(LONGEST_TURNED / max(self.subject.extent), 1)
        log_scale = LOG_ZOOM * zoom + self.variation.step_back * min(strength, 1)
        pose = similarity(largest_turn * turn, log_scale, torch.tensor(False))
        pose = pose * (LOG_STRETCH * stretch * torch.tensor([1, -1])).exp()
        extent = torch.tensor(self.subject.extent)
        return pose * extent / extent[:, None]

    def _bend(self, strength: float, draw: torch.Generator) -> Tensor:
        """A smooth flow [2, h, w] that fades towards the frame's edges."""
        knots = uniform(draw, 1, 2, KNOTS, KNOTS)
        flow = F.interpolate(knots, (MAP_CELLS, MAP_CELLS), mode="bicubic")[0]
        fade = 1 - centres(MAP_CELLS, flow.device) ** 4
        size = BEND * min(strength, 1.5) * self.variation.movement * self.variation.bend * self.subject.suppleness
        return size * flow * fade * fade[:, None] / torch.tensor(self.subject.extent)[:, None, None]

    def _moved(self, strength: float, draw: torch.Generator) -> Field:
        pose = self._pose(strength, draw)
        low, high = self._bounds
        # A turn's corners may pass the bounds, as they are small.
        reach = (pose.abs() * torch.tensor([[1, 0.5], [0.5, 1]])).sum(1)
        excess = (2 * reach / (high - low)).amax().clamp_min(1)
        pose = pose / excess
        reach = reach / excess
        # The subject stays in place under the pose, and is then shifted.
        centre = self.subject.centre
        shift = centre - pose @ centre + strength * self.variation.movement * SHIFT * uniform(draw, 2)
        affine = torch.cat([pose, shift.clamp(low + reach, high - reach)[:, None]], 1)
        return _field([Layer(affine, self._bend(strength, draw))])

    @cached_property
    def _headroom(self) -> Tensor:
        """The log gain [MAP_CELLS, MAP_CELLS] that each part of the photo bears before it clips."""
        brightest = F.max_pool2d(self.subject.view.amax(0, keepdim=True), VIEW // MAP_CELLS)
        nearby = F.max_pool2d(brightest, 7, stride=1, padding=3)[0]
        return 0.05 - blur(nearby.clamp_min(0.05).log(), 2.0)

    def _relit(self, field: Field, strength: float, draw: torch.Generator) -> Field:
        """The field, lit from one side. Hues do not change."""
        contrast = float(self.subject.view.std((1, 2)).mean())
        exposure, across, down = strength * self.variation.light * min(contrast / FLAT, 1) * uniform(draw, 3)
        line = centres(MAP_CELLS, exposure.device)
        log_gain = exposure / 2 + across * line + down * line[:, None] / 2
        return replace(field, log_gain=torch.minimum(log_gain, self._headroom).expand(3, -1, -1))

    def single(self, strength: float, draw: torch.Generator) -> Field:
        """An edit of one layer, which can carry boxes."""
        field = first_passing(self.subject, WHOLE, lambda share: self._moved(share * strength, draw))
        return self._relit(field, strength, draw)

    def _half(self, side: int, extent: tuple[float, float], draw: torch.Generator) -> Layer | None:
        """The subject in the left (-1) or the right (1) half of a frame of that extent, if it fits there."""
        margins = self.subject.margins(PAIR_TRIM, strongest=True)
        middle = (margins[:, 0] - margins[:, 1]) / 2
        unit = torch.tensor(extent) / torch.tensor(self.subject.extent)
        width = float((2 - margins[0].sum()) / unit[0])
        least = width / (1 - SEAM_WIDTH)
        if least > RIGID_PAIR + (SUPPLE_PAIR - RIGID_PAIR) * self.subject.suppleness:
            return None
        zoom, across, down = uniform(draw, 3).tolist()
        scale = max(least, math.exp(LOG_ZOOM * zoom / 2))
        room = (1 - SEAM_WIDTH - width / scale) / 2
        place = side * (1 + SEAM_WIDTH) / 2 + across * room
        scales = scale * unit
        shift = torch.stack([middle[0] - scales[0] * place, down * (1 + RIM - scales[1]).clamp_min(0)])
        return Layer(torch.cat([scales.diag(), shift[:, None]], 1), self._bend(1.0, draw) / 2)

    def _seam(self, layer: Layer) -> Tensor:
        """The colours [3, n] that a layer shows down the middle of the frame."""
        line = centres(MAP_CELLS, layer.affine.device)
        points = line[:, None] * layer.affine[:, 1] + layer.affine[:, 2]
        colours = blur(self.subject.view, 2.0)[None]
        return F.grid_sample(colours, points[None, None], padding_mode="reflection", align_corners=False)[0, :, 0]

    def pair(self, other: "Mover", source: int, strength: float, draw: torch.Generator) -> Field | None:
        """This subject beside that of the frame numbered `source`. None unless both are whole and the seam is faint."""
        first = self._half(-1, self.subject.extent, draw)
        second = other._half(1, self.subject.extent, draw)
        if first is None or second is None or (self._seam(first) - other._seam(second)).abs().mean() > VISIBLE_SEAM:
            return None
        right = (centres(4 * MAP_CELLS, first.affine.device) / SEAM_WIDTH + 1).clamp(0, 2).expand(2, -1) / 2
        scores = torch.stack([1 - right, right])
        apart = _field([first, replace(second, source=1)], scores)
        if not (self.subject.is_shown_by(apart, WHOLE) and other.subject.is_shown_by(apart, WHOLE, source=1)):
            return None
        # Another photo may be far larger than this one.
        both = replace(_field([first, replace(second, source=source)], scores), filtered=source != 0)
        return self._relit(both, strength, draw)
