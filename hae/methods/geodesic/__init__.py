"""The paper's method: edit a code in a Poincaré ball between a pSp encoder and StyleGAN2."""

from functools import partial
from typing import TYPE_CHECKING

from hae.edits.options import Option
from hae.errors import require, require_at_least, require_between
from hae.methods.declaration import Declaration

if TYPE_CHECKING:
    from hae.methods.implementation import Implementation

# The ball's boundary lies at 6.212606, which the paper rounds to four decimals at most.
LARGEST_RADIUS = 6.2127
USUAL_RADIUS = 6.21
USUAL_STEP = 8.0
USUAL_REFINE = 150


def require_radius(radius: float, name: str = "radius") -> None:
    require(0 < radius <= LARGEST_RADIUS, f"{name} must be above 0 and at most 6.2126, not {radius}")


RADIUS = Option(
    "radius",
    USUAL_RADIUS,
    (0.01, 6.21),
    "Distance from the ball's centre, up to 6.2126. Smaller gives more variety.",
    require_radius,
    interpolates=True,
)
STEP = Option(
    "step",
    USUAL_STEP,
    (0, 12.5),
    "Distance that the code moves. Longer gives more variety.",
    lambda x: require_at_least(0, step=x),
    # No two points of one radius are further apart than twice that.
    narrowed=lambda options: (0, round(2 * options["radius"], 2)),
)
REFINE = Option(
    "refine",
    None,
    (0, 300),
    "Steps that fit the inversion to the photo, so that outputs keep its class. 0 is the paper's method, and fastest.",
    lambda steps: require_between(0, 5000, refine=steps),
    interpolates=True,
    kind=int,
)


def _implement() -> "Implementation":
    from hae.methods.geodesic import presets, report
    from hae.methods.geodesic.method import Geodesic
    from hae.methods.geodesic.networks.identity import IdentityDistance
    from hae.methods.geodesic.stages import assembly, autoencoder, latents, psp, stylegan2
    from hae.methods.geodesic.survey import stage as survey
    from hae.methods.implementation import Implementation

    return Implementation(
        Geodesic,
        assembly.GeodesicSettings,
        assembly.assemble,
        (stylegan2.STAGE, psp.STAGE, latents.STAGE, autoencoder.STAGE, survey.STAGE),
        also_reads=("psp",),
        presets=presets.PRESETS,
        report=report.sections,
        search={
            "hae.adaptive_lambda2": (True, False),
            "hae.lambda1": (0.1, 10.0),
            "hae.lambda2": (1.0, 300.0),
            "hae.lambda2_band": (0.15, 2.4),
            "hae.lambda3": (0.01, 3.0),
            "hae.lr": (3e-5, 2e-3),
        },
        searched_if={
            "hae.lambda2": ("hae.adaptive_lambda2", False),
            "hae.lambda2_band": ("hae.adaptive_lambda2", True),
        },
        loaders={"arcface": partial(IdentityDistance, "arcface"), "moco": partial(IdentityDistance, "moco")},
        bench={"psp.arcface_start": False, "hae.principal_start": False},
        inversion_cure="raise --stylegan2.steps and --psp.steps",
    )


DECLARATION = Declaration(
    "draws a new image from an edited code, as the paper does", (RADIUS, STEP, REFINE), _implement
)
