"""The `diffusion` method: draw a relative of the reference from noise, with a decoder that has learnt from pairs."""

from typing import TYPE_CHECKING

from hae.edits.options import Option
from hae.errors import require_between
from hae.methods.declaration import Declaration

if TYPE_CHECKING:
    from hae.methods.implementation import Implementation

GUIDANCE = Option(
    "guidance",
    3.5,
    (1, 5),
    "How closely a drawing follows the reference. Lower gives more variety, and 1 is fastest.",
    lambda guidance: require_between(0, 20, guidance=guidance),
)
VARIATION = Option(
    "variation",
    "similar",
    help="What is drawn: another view of the photo, a similar image of its class, or any image of its class.",
    kind=str,
    choices=("photo", "similar", "class"),
)
SAMPLING_STEPS = Option(
    "sampling_steps",
    8,
    (4, 32),
    "Steps from noise to an image. The time grows with them.",
    lambda steps: require_between(2, 1000, sampling_steps=steps),
    kind=int,
)
OPTIONS = (GUIDANCE, VARIATION, SAMPLING_STEPS)
DEFAULTS = {option.name: option.default for option in OPTIONS}


def _implement() -> "Implementation":
    from hae.methods.diffusion import copies, presets, stages
    from hae.methods.diffusion.method import Diffusion
    from hae.methods.implementation import Implementation

    return Implementation(
        Diffusion,
        stages.DiffusionSettings,
        stages.assemble,
        stages.STAGES,
        presets=presets.PRESETS,
        findings=stages.findings,
        report=copies.sections,
        search={"diffusion.lr": (2e-4, 4e-3), "diffusion.alignment_weight": (0.02, 1.0)},
        fixed_by_weights=stages.fixed_by_weights,
        drawings=tuple(DEFAULTS | {"variation": variation} for variation in ("similar", "class")),
    )


DECLARATION = Declaration("draws a new image of the photo's class from noise", OPTIONS, _implement)
