"""The paper's figures of edits. References are uint8 [N, 3, H, W], and none is picked by its result."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor

from hae import ball
from hae.editor import Editor
from hae.edits import between, children_of, to_relatives
from hae.figures.sheets import sheet
from hae.methods.geodesic.perturbation import Sampling, perturb, shrink

FRAMES = 11
WALK = (ball.BOUNDARY, 5, 4, 3, 2, 1, 0)
PARENT_RADIUS, RELATIVES = 4.5, 3


def perturbations(
    model: Editor, reference: Tensor, radii: Sequence[float], steps: Sequence[float], seed: int
) -> Image.Image:
    """Figs. 4, 5 and 18: one reference [3, H, W] moves towards the same three seen images in every cell."""
    z, partners = model.codes(reference[None]), model.partners(3, seed)

    def cell(radius: float, step: float) -> Tensor:
        return model.render(perturb(z, partners, Sampling(radius=radius, step=step), model.hyperbolic))

    rows = [[reference[None], *(cell(radius, step) for step in steps)] for radius in radii]
    return sheet(rows, [f"radius {r:g}" for r in radii], ["Reference", *(f"Step {step:g}" for step in steps)])


def interpolations(model: Editor, ends: Tensor, radii: Sequence[float]) -> Image.Image:
    """Figs. 6 and 17: between two references at fixed radii, on the geodesic itself, and straight through W+."""
    share = torch.linspace(0, 1, FRAMES)[:, None]
    paths = {f"radius {radius:g}": between(model, ends, FRAMES, Sampling(radius=radius)) for radius in radii}
    if model.hyperbolic:
        start, end = model.codes(ends).double()
        paths["geodesic"] = model.render(ball.geodesic(start, end, share.double()))
    start, end = model.w_plus(ends)
    paths["W+"] = model.pictures(torch.lerp(start, end, share[..., None]))
    return sheet([[ends[:1], path, ends[1:]] for path in paths.values()], list(paths), ["From", "In equal steps", "To"])


def walk_to_centre(model: Editor, references: Tensor, names: Sequence[str]) -> Image.Image:
    """Fig. 7."""
    z = model.codes(references)
    columns = [model.render(shrink(z, radius, model.hyperbolic)) for radius in WALK]
    rows = list(torch.stack([references, *columns], 1)[:, :, None])
    return sheet([list(row) for row in rows], names, ["Reference", *(f"r = {radius:.3g}" for radius in WALK)])


def one_edit(model: Editor, references: Tensor, names: Sequence[str], edit: Sampling, seed: int) -> Image.Image:
    """Fig. 10: each column turns every reference towards one seen image, in three strengths that end past `edit`'s."""
    z, partners = model.codes(references), model.partners(3, seed)
    strengths = [Sampling(radius=edit.radius, step=max(edit.step + more, 0)) for more in (-1, 0, 1)]
    made = model.render(torch.stack([perturb(z[:, None], partners, s, model.hyperbolic) for s in strengths], 2))
    rows = [[reference[None], *strips] for reference, strips in zip(references, made, strict=True)]
    steps = ", ".join(f"{each.step:g}" for each in strengths)
    return sheet(rows, names, ["Reference", *(f"Edit {name}, steps {steps}" for name in "ABC")])


def children(model: Editor, references: Tensor, names: Sequence[str], seed: int) -> Image.Image:
    """Appendix F: shrink to a parent, perturb it into relatives, and move each back out to children on the boundary."""
    z, partners = model.codes(references), model.partners(RELATIVES * 3, seed).unflatten(0, (RELATIVES, 3))
    parents = shrink(z, PARENT_RADIUS, model.hyperbolic)
    relatives = perturb(z[:, None], partners[:, 0], to_relatives(PARENT_RADIUS), model.hyperbolic)
    young = children_of(relatives[:, :, None], partners[:, 1:], PARENT_RADIUS, Sampling(), model.hyperbolic)
    families = model.render(torch.cat([relatives[:, :, None], young], 2))
    rows = [
        [reference[None], parent[None], *family]
        for reference, parent, family in zip(references, model.render(parents), families, strict=True)
    ]
    return sheet(rows, names, ["Reference", "Parent", *["A relative, two children"] * RELATIVES])
