"""Find what stands out in a photo, and check that an edit shows all of it, once."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hae.data.photos import Photo, resize
from hae.edits.fields import Array, Field, blur, centres, derivatives, layer_points, layer_shares, unchanged
from hae.seeding import stream

# Sides of the square in which contrast is measured, of the subject's map, and of the grid that probes an edit.
VIEW, CELLS, PROBES = 96, 24, 40
# In pixels of the view. Contrast is what lies between these two blurs: neither grain nor uneven lighting.
GRAIN_SIGMA, LIGHTING_SIGMA = 0.8, 10.0
# The share of the strength at each attempt.
ATTEMPTS = (1.0, 1.0, 1.0, 1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
# A subject that fills less of the frame than the first share is small, and above the second it is a texture.
SMALL, TEXTURE = 0.15, 0.55
# In shares of half the frame: a strip along its edges, which is too thin for its mirror image to be a second subject.
RIM = 0.125
# The values of `_alignment` and `_symmetry` between which a subject goes from supple to rigid. Most flowers lie under
# both ranges, cars and buildings over the first, and faces and cups over the second.
ALIGNED, SYMMETRIC = (0.14, 0.28), (0.22, 0.32)

# From a number of fields, a share of the strength and random numbers, to those fields.
FieldMaker = Callable[[int, float, torch.Generator], Iterable[Field]]


@dataclass(frozen=True)
class Standard:
    """What an output must keep of its subject, in shares of it.

    Attributes:
        of_small: The least that shows of a small subject, and `of_texture` of one that fills the frame.
        repeated: The most that shows twice, as where an edit reads past the frame and finds the mirror image.
    """

    of_small: float
    of_texture: float
    repeated: float


WHOLE = Standard(of_small=0.95, of_texture=0.6, repeated=0.04)
# For edits that were calibrated on the user's own classes, and may crop as far as those allow.
VISIBLE = Standard(of_small=0.7, of_texture=0.3, repeated=0.15)


@cache
def _slopes() -> Tensor:
    """Two orthonormal maps [2, VIEW²], which rise across and down."""
    line = centres(VIEW, torch.device("cpu")).expand(VIEW, VIEW)
    return torch.stack([line, line.T]).flatten(1) / line.norm()


def _without_trend(view: Tensor) -> Tensor:
    """Maps [C, VIEW, VIEW], less the slope of the plane that fits each best."""
    flat = view.flatten(1)
    return torch.addmm(flat, flat @ _slopes().T, _slopes(), alpha=-1).view_as(view)


@cache
def _centrality() -> Array:
    """A weight for each cell. What the frame cuts off is less likely to be the subject."""
    middle = 1 - centres(CELLS, torch.device("cpu")).numpy() ** 4 / 2
    return np.outer(middle, middle)


def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0.0), 1.0)


def _alignment(grey: Tensor, extent: tuple[float, float]) -> float:
    """Near 0 if the edges run every way, and higher the more of them are parallel or perpendicular."""
    down, across = torch.gradient(blur(grey, GRAIN_SIGMA))
    gradients = torch.complex(across / extent[0], down / extent[1])
    lengths = gradients.abs()
    harmonics = torch.stack([torch.polar(lengths, order * gradients.angle()).sum().abs() for order in (2, 4)])
    return float(harmonics.norm() / (lengths.sum() + 1e-9))


def _symmetry(grey: Tensor) -> float:
    """The best correlation of the detail with its mirror image, about an upright axis near the middle."""
    logs = (grey + 0.03).log()
    detail = blur(logs, 1.5) - blur(logs, 5.0)
    detail = detail / (blur(detail.square(), LIGHTING_SIGMA) + 1e-4).sqrt()
    mirrored = torch.stack([detail.flip(1).roll(shift, 1) for shift in range(-VIEW // 8, VIEW // 8 + 1, 2)])
    return float(F.cosine_similarity(mirrored.flatten(1), detail.flatten()[None]).amax())


@cache
def _inner_cells() -> np.ndarray:
    """[CELLS, CELLS]: where a repeat counts."""
    inner = np.abs((np.arange(CELLS) * 2 + 1) / CELLS - 1) < 1 - RIM / 2
    return inner & inner[:, None]


def _times_shown(points: Array, share: Array) -> Array:
    """[CELLS, CELLS]: how often a layer shows each cell of its photo, from its points [2, h, w] and shares [h, w]."""
    across, down = derivatives(points)
    areas = np.abs(across[0] * down[1] - across[1] * down[0]) * share * (CELLS**2 / share.size)

    # Past the frame lies its mirror image. Each point's area is shared among the four nearest cells.
    reflected = np.abs(points + 1 - 4 * np.rint((points + 1) / 4))
    places = (reflected * CELLS / 2 - 0.5).clip(0, CELLS - 1)
    first = np.minimum(np.floor(places), CELLS - 2)
    right, lower = places - first
    cells = (first[1] * CELLS + first[0]).astype(np.intp).ravel()
    times = np.zeros(CELLS**2)
    for row, row_areas in enumerate((areas * (1 - lower), areas * lower)):
        for column, weights in enumerate((row_areas * (1 - right), row_areas * right)):
            times += np.bincount(cells + (row * CELLS + column), weights.ravel(), CELLS**2)
    return times.reshape(CELLS, CELLS)


def _times_by_layer(field: Field, source: int) -> Array:
    """[layers, CELLS, CELLS], for the layers that read the photo of that number."""
    shares = layer_shares(field, PROBES, PROBES).numpy(force=True)
    times = [
        _times_shown(layer_points(layer, PROBES, PROBES).numpy(force=True).transpose(2, 0, 1).copy(), share)
        for layer, share in zip(field.layers, shares, strict=True)
        if layer.source == source
    ]
    return np.stack(times)


@dataclass(frozen=True)
class Subject:
    """The parts of a photo that differ from their surroundings. It needs no network, and so no kind of subject.

    Attributes:
        view: The photo [C, VIEW, VIEW], from 0 to 1.
        masses: [2, CELLS, CELLS], each of sum 1. The first weighs all contrast, and the second the strongest,
            so that a small defect counts on a grainy plate.
        extent: The photo's width and height over its shorter side.
    """

    view: Tensor
    masses: Tensor
    extent: tuple[float, float]

    @classmethod
    def of(cls, photo: Photo) -> "Subject":
        # The square is the same for every size of output, and so is the edit, where that square is sharp enough.
        pixels = photo.pixels if photo.pixels.shape[-1] >= VIEW else photo.unedited[None]
        view = resize(pixels.cpu(), VIEW, VIEW)[0].to(torch.float32, memory_format=torch.contiguous_format).div_(255)
        level = _without_trend(view)
        contrast = blur(level, GRAIN_SIGMA).sub_(blur(level, LIGHTING_SIGMA)).square_().mean(0, keepdim=True)
        energy = (F.avg_pool2d(contrast, VIEW // CELLS).numpy()[0] + 1e-6) * _centrality()
        masses = np.stack([energy, energy**2])
        return cls(view, torch.from_numpy(masses / masses.sum((1, 2), keepdims=True)), photo.extent)

    @cached_property
    def suppleness(self) -> float:
        """0 for a subject that must not be bent, such as a building or a face, and up to 1 for one like a flower."""
        grey = self.view.mean(0)
        # A round subject is as symmetric about a level axis, and has no shape to lose.
        roundness = max(_symmetry(grey.T) - SYMMETRIC[1], 0)
        symmetry = _symmetry(grey) - 2 * roundness
        return 1 - max(_ramp(_alignment(grey, self.extent), *ALIGNED), _ramp(symmetry, *SYMMETRIC))

    @cached_property
    def centre(self) -> Tensor:
        """(x, y), where both axes span -1 to 1."""
        line = centres(CELLS, self.masses.device)
        return torch.stack([self.masses[0].sum(0) @ line, self.masses[0].sum(1) @ line])

    @cached_property
    def _smallness(self) -> float:
        spread = 1 / float(np.square(self.masses.numpy()[0]).sum()) / CELLS**2
        return 1 - _ramp(spread, SMALL, TEXTURE)

    @cached_property
    def _clearance(self) -> float:
        margin = CELLS // 8
        return float(self.masses.numpy()[0, margin:-margin, margin:-margin].sum()) ** 2

    def least_shown(self, standard: Standard) -> float:
        """The share that an output must show. A large subject that stands clear of the frame counts as a small one."""
        by_size = standard.of_texture + (standard.of_small - standard.of_texture) * self._smallness
        return max(by_size, standard.of_small * self._clearance)

    def margins(self, share: float, strongest: bool = False) -> Tensor:
        """[2, 2]: for x and y, how far from the low and the high edge a strip reaches that holds so much of it."""
        masses = self.masses[1:] if strongest else self.masses
        profiles = torch.stack([masses.sum(1), masses.sum(2)], 1)
        from_edges = torch.stack([profiles, profiles.flip(-1)], 2).cumsum(-1).amax(0)
        before = F.pad(from_edges[..., :-1], (1, 0))
        cells = ((share - before) / (from_edges - before).clamp_min(1e-9)).clamp(0, 1)
        return cells.sum(-1) * 2 / CELLS

    def _share(self, cells: Array) -> Array:
        return self.masses.numpy().reshape(2, -1) @ cells.clip(0, 1).ravel()

    def _meets(self, standard: Standard, times: Array) -> bool:
        """`times` says how often each cell shows. The probes count that to within a fifth."""
        shown = self._share(times / 0.8).min()
        repeated = self._share(np.where(_inner_cells(), (times - 1.2) / 0.6, 0)).max()
        return bool(shown >= self.least_shown(standard) and repeated <= standard.repeated)

    def is_shown_by(self, field: Field, standard: Standard, source: int = 0) -> bool:
        """Whether the layers that read the photo of that number show its subject, and show it once."""
        return self._meets(standard, _times_by_layer(field, source).sum(0))

    def is_in_one_piece(self, field: Field) -> bool:
        """Whether one layer shows the whole subject, so that no seam runs through it."""
        times = _times_by_layer(field, 0)
        shown = np.stack([self._share(each)[0] for each in times])
        return self._meets(WHOLE, times.sum(0)) and float(shown.sum() - shown.max()) <= WHOLE.repeated


def _branch(state: Tensor) -> torch.Generator:
    return stream("redraws", state.numpy().tobytes())


def redraws(draw: torch.Generator) -> torch.Generator:
    """Random numbers for further attempts. `draw` does not advance, so one failure changes no other output."""
    return _branch(draw.get_state())


def first_passing(subject: Subject, standard: Standard, attempt: Callable[[float], Field]) -> Field:
    """The first attempt that shows the subject, or else a copy. `attempt` takes a falling share of the strength."""
    fields = map(attempt, ATTEMPTS)
    return next((field for field in fields if subject.is_shown_by(field, standard)), unchanged())


def checked(make: FieldMaker, n: int, subject: Subject, draw: torch.Generator) -> Iterator[Field]:
    """n fields, with another drawn for each in which the subject is not visible."""
    again = cache(partial(_branch, draw.get_state()))  # Most edits pass, and need none.

    def attempt(share: float) -> Field:
        return next(iter(make(1, share, again())))

    return (
        field if subject.is_shown_by(field, VISIBLE) else first_passing(subject, VISIBLE, attempt)
        for field in make(n, 1.0, draw)
    )
