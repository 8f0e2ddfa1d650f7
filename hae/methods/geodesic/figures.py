"""The paper's figures of edits. References are uint8 [N, 3, H, W], and none is picked by its result."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor

from hae import ball
from hae.figures.sheets import sheet
from hae.methods.geodesic import USUAL_RADIUS, USUAL_STEP
from hae.methods.geodesic.method import Geodesic
from hae.methods.geodesic.perturbation import interpolate, perturb, shrink, turned, unshrunk
from hae.seeding import stream

FRAMES = 11
WALK = (ball.BOUNDARY, 5, 4, 3, 2, 1, 0)
PARENT_RADIUS = 4.5
RELATIVES = 3


def perturbations(
    method: Geodesic, reference: Tensor, radii: Sequence[float], steps: Sequence[float], seed: int
) -> Image.Image:
    """Figs. 4, 5 and 18: one reference [3, H, W] moves towards the same three seen images in every cell."""
    z = method.points(reference[None])
    partners = method.sample_partners(3, stream(seed, "partners"))

    def cell(radius: float, step: float) -> Tensor:
        return method.render(perturb(z, partners, radius, step, method.hyperbolic))

    rows = [[reference[None], *(cell(radius, step) for step in steps)] for radius in radii]
    return sheet(rows, [f"radius {r:g}" for r in radii], ["Reference", *(f"Step {step:g}" for step in steps)])


def interpolations(method: Geodesic, ends: Tensor, radii: Sequence[float]) -> Image.Image:
    """Figs. 6 and 17: between two references at fixed radii, on the geodesic itself, and straight through W+."""
    share = torch.linspace(0, 1, FRAMES)[:, None]
    start, end = method.points(ends)
    paths = {f"radius {r:g}": method.render(interpolate(start, end, FRAMES, r, method.hyperbolic)) for r in radii}
    if method.hyperbolic:
        paths["geodesic"] = method.render(ball.geodesic(start.double(), end.double(), share.double()))
    start, end = method.invert(ends)
    paths["W+"] = method.render_w_plus(torch.lerp(start, end, share[..., None]))
    return sheet([[ends[:1], path, ends[1:]] for path in paths.values()], list(paths), ["From", "In equal steps", "To"])


def walk_to_centre(method: Geodesic, references: Tensor, names: Sequence[str]) -> Image.Image:
    """Fig. 7."""
    z = method.points(references)
    columns = [method.render(shrink(z, radius, method.hyperbolic)) for radius in WALK]
    rows = list(torch.stack([references, *columns], 1)[:, :, None])
    return sheet([list(row) for row in rows], names, ["Reference", *(f"r = {radius:.3g}" for radius in WALK)])


def one_edit(
    method: Geodesic, references: Tensor, names: Sequence[str], radius: float, step: float, seed: int
) -> Image.Image:
    """Fig. 10: each column turns every reference towards one seen image, in three strengths about `step`."""
    z = method.points(references)
    partners = method.sample_partners(3, stream(seed, "partners"))
    strengths = [max(step + more, 0) for more in (-1, 0, 1)]
    edited = torch.stack([perturb(z[:, None], partners, radius, length, method.hyperbolic) for length in strengths], 2)
    rows = [[reference[None], *strips] for reference, strips in zip(references, method.render(edited), strict=True)]
    steps = ", ".join(f"{length:g}" for length in strengths)
    return sheet(rows, names, ["Reference", *(f"Edit {name}, steps {steps}" for name in "ABC")])


def children(method: Geodesic, references: Tensor, names: Sequence[str], seed: int) -> Image.Image:
    """Appendix F: shrink to a parent, perturb it into relatives, and move each back out to children on the boundary."""
    z = method.points(references)
    partners = method.sample_partners(RELATIVES * 3, stream(seed, "partners")).unflatten(0, (RELATIVES, 3))
    parents = shrink(z, PARENT_RADIUS, method.hyperbolic)
    relatives = turned(
        z[:, None], partners[:, 0], PARENT_RADIUS, ball.relatives_angle(PARENT_RADIUS), method.hyperbolic
    )
    full = unshrunk(relatives[:, :, None], PARENT_RADIUS, method.hyperbolic)
    young = perturb(full, partners[:, 1:], USUAL_RADIUS, USUAL_STEP, method.hyperbolic)
    families = method.render(torch.cat([relatives[:, :, None], young], 2))
    rows = [
        [reference[None], parent[None], *family]
        for reference, parent, family in zip(references, method.render(parents), families, strict=True)
    ]
    return sheet(rows, names, ["Reference", "Parent", *["A relative, two children"] * RELATIVES])
