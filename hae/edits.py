"""Edits other than `generate`, by either method. They take and give uint8 pixels [N, 3, H, W]."""

import torch
from torch import Tensor

from hae import ball
from hae.editor import Editor
from hae.errors import require, require_at_least
from hae.methods.geodesic.perturbation import LARGEST_RADIUS, Sampling, interpolate, perturb, shrink, step_angle, turn
from hae.seeding import stream

# From a parent to its relatives. The same step turns further at a smaller radius: 43° at 4.5.
RELATIVE_STEP = 7.0


def between(model: Editor, ends: Tensor, count: int, edit: Sampling) -> Tensor:
    """`count` frames in equal steps from the first of two images to the second, with both ends."""
    require_at_least(2, n=count)
    if edit.method == "warp":
        return model.warp(edit.keep)[0].interpolate(ends, count)
    start, end = model.codes(ends)
    return model.render(interpolate(start, end, count, edit.radius, model.hyperbolic))


def transfer(model: Editor, pixels: Tensor, ends: Tensor, strength: float, edit: Sampling) -> Tensor:
    """Each image under the edit that leads from the first of two `ends` to the second.

    `geodesic` adds the ends' difference in the tangent space at the centre, which is what the decoder reads.
    """
    if edit.method == "warp":
        return model.warp(edit.keep)[0].transfer(pixels, ends, strength)
    z, z_ends = (ball.log0(codes) if model.hyperbolic else codes for codes in map(model.codes, (pixels, ends)))
    return model.render(shrink(z + strength * z_ends.diff(dim=0), edit.radius, model.hyperbolic))


def to_relatives(parent_radius: float) -> Sampling:
    """Appendix F: the edit that shrinks a code to its parent, and moves on to a relative of that."""
    require(
        0 < parent_radius <= LARGEST_RADIUS,
        f"the parent's radius must be above 0 and at most 6.2126, not {parent_radius}",
    )
    return Sampling(radius=parent_radius, step=RELATIVE_STEP)


def children_of(relatives: Tensor, partners: Tensor, parent_radius: float, edit: Sampling, hyperbolic: bool) -> Tensor:
    """Appendix F: relatives [..., dim] moved back out, and edited there."""
    # A Euclidean edit scales the length that it is given, so it must be given the full one again.
    return perturb(relatives if hyperbolic else relatives * ball.BOUNDARY / parent_radius, partners, edit, hyperbolic)


def relatives(model: Editor, reference: Tensor, n: int, seed: int, parent_radius: float, edit: Sampling) -> Tensor:
    """One child of each of n relatives of a reference [3, H, W]. `warp` takes the same path in its own ball."""
    require_at_least(1, n=n)
    pixels, wide = reference[None], to_relatives(parent_radius)
    draw = stream(seed, "relatives", pixels.numpy().tobytes())
    if edit.method == "geodesic":
        kin, seen = model.edited_codes(pixels, n, seed, wide), model.seen_codes
        partners = seen[torch.randint(len(seen), (n,), generator=draw)]
        return model.render(children_of(kin, partners, parent_radius, edit, model.hyperbolic))
    warper, strength = model.warp(edit.keep)
    code, far = warper.codes(pixels), warper.seen_codes[torch.randint(len(warper.seen_codes), (n,), generator=draw)]
    kin = code.norm() * turn(code, far, step_angle(wide.radius, wide.step))
    return warper.paint(pixels, kin - code + torch.cat([warper.edits(each, 1, strength, draw) for each in kin]))
