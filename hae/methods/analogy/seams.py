"""Choose one match for each place of the output, so that the seams between them run where they look alike."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hae.edits.fields import Field, Layer, blur
from hae.methods.analogy.grids import half_sides, upsample
from hae.methods.analogy.search import Matches

# Regions are chosen on points of a cell's half, and their seams refined on points of its sixth.
COARSE = 2
FINE = 6
OUTSIDE_COST = 1.0
SEAM_WEIGHT = 8.0
SEAM_LENGTH_COST = 0.1
WIDE_BONUS = 0.05
TEMPERATURES = (0.5, 0.4, 0.3, 0.2, 0.15, 0.1, 0.07, 0.05)
MOST_LAYERS = 5
LEVELLING_SIGMA = 6.0
FEATHER_SIGMA = 4.0
# The root mean square difference of colours, in [-1, 1], across a seam.
VISIBLE_SEAM = 0.2


def _regions(matches: Matches, guides: Tensor, features: list[Tensor], colours: list[Tensor]) -> Tensor:
    """Each match's share [N, K, h, w] of each place, by annealed mean-field inference in a Markov random field."""
    misfit = (matches.read(features) - guides[:, None]).square().sum(2)
    outside = ((matches.points().abs() - 1).clamp_min(0) * half_sides(guides)).amax(-1).clamp_max(2)
    unary = upsample(blur(misfit + OUTSIDE_COST * outside, 0.7), COARSE)
    unary[:, 0] -= WIDE_BONUS
    drawn = matches.read([F.avg_pool2d(image, FINE // COARSE) for image in colours], COARSE).permute(0, 3, 4, 1, 2)
    seam = torch.cdist(drawn, drawn) + SEAM_LENGTH_COST * (1 - torch.eye(unary.shape[1], device=unary.device))
    shares = (-blur(unary, 2.0) / TEMPERATURES[0]).softmax(1)
    for temperature in TEMPERATURES:
        disagreement = (seam * shares.permute(0, 2, 3, 1)[..., None, :]).sum(-1).permute(0, 3, 1, 2)
        shares = (-(unary + SEAM_WEIGHT * blur(disagreement, 2.0)) / temperature).softmax(1)
    return shares


def _refined(shares: Tensor, drawn: Tensor) -> Tensor:
    """Move each seam to where the colours [N, K, 3, h, w] on its two sides agree, or to an edge that hides it."""
    prior = blur(upsample(shares, FINE // COARSE), 2.0)
    shares = (prior * 8).softmax(1)
    for _ in range(4):
        blend = (shares[:, :, None] * drawn).sum(1, keepdim=True)
        shares = (8 * prior - 40 * blur((drawn - blend).abs().mean(2), 2.0)).softmax(1)
    return shares


def _without_visible_seams(shares: Tensor, drawn: Tensor) -> Tensor:
    """Give the regions whose seams still show, one by one, to the first match, which can fill the frame by itself."""
    smooth = blur(drawn, 1.0)
    numbers = torch.arange(shares.shape[1], device=shares.device)
    differences = (smooth[:, :, None] - smooth[:, None]).square().mean(3)
    for _ in numbers[1:]:
        near = blur(shares, 1.5)
        borders = near[:, :, None] * near[:, None] * (numbers[:, None] != numbers)[..., None, None]
        errors = (borders * differences).sum((2, 3, 4)) / (borders.sum((2, 3, 4)) + 1)
        worst, which = errors[:, 1:].max(1, keepdim=True)
        dropped = shares * ((numbers == which + 1) & (worst > VISIBLE_SEAM**2))[..., None, None]
        shares = shares - dropped
        shares[:, 0] += dropped.sum(1)
    return shares


def _levelled(shares: Tensor, drawn: Tensor) -> Tensor:
    """Smooth offsets [N, K, 3, h, w] that bring the colours on both sides of each seam to their mean."""
    near = blur(shares, 1.5)[:, :, None]
    border = near * (1 - near)
    gap = ((near * drawn).sum(1, keepdim=True) - drawn).clamp(-VISIBLE_SEAM, VISIBLE_SEAM)
    return blur(border * gap, LEVELLING_SIGMA) / (blur(border, LEVELLING_SIGMA) + 0.003)


def _feathered(shares: Tensor, drawn: Tensor) -> Tensor:
    """Widen the seams where both sides are nearly alike: a sharp one would show, and a wide one doubles nothing."""
    wide = blur(shares, FEATHER_SIGMA)
    gaps = (drawn - (wide[:, :, None] * drawn).sum(1, keepdim=True)).abs().mean(2)
    return torch.lerp(shares, wide, (2 - blur((wide * gaps).sum(1, keepdim=True), 1.0) / 0.06).clamp(0, 1))


def compose(matches: Matches, guides: Tensor, features: list[Tensor], colours: list[Tensor]) -> list[Field]:
    """Each guide's field, from its matches. `colours` has each reference in [-1, 1], with FINE² pixels to a cell."""
    shares = _regions(matches, guides, features, colours)
    largest = F.pad(shares[:, 1:].sum((2, 3)).topk(MOST_LAYERS - 1).indices + 1, (1, 0))  # After the wide match.
    picked = torch.arange(len(shares), device=shares.device)[:, None], largest
    matches = Matches(*(part[picked] for part in vars(matches).values()))
    drawn = matches.read(colours, FINE)
    shares = _without_visible_seams(_refined(shares[picked], drawn), drawn)

    offsets = _levelled(shares, drawn)
    scores = _feathered(shares, drawn + offsets)
    affines = torch.cat([matches.linear * half_sides(guides), matches.shift[..., None]], -1)
    flows = (matches.linear @ matches.flow.flatten(3)).view_as(matches.flow)
    shown = (shares.amax((2, 3)) > 0.4).tolist()
    sources = matches.sources.tolist()
    fields = []
    nothing = offsets.new_zeros(3, 2, 2)
    for index, visible in enumerate(shown):
        used = [k for k in range(MOST_LAYERS) if visible[k] or k == 0]
        layers = [Layer(affines[index, k], flows[index, k], sources[index][k], offsets[index, k]) for k in used]
        fields.append(Field(layers, nothing, nothing, scores[index, used]))
    return fields
