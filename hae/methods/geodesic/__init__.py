"""The paper's method: edit a code in a Poincaré ball between a pSp encoder and StyleGAN2."""

from hae.errors import require, require_at_least
from hae.methods.declaration import Declaration, Option

# The ball's boundary lies at 6.212606, which the paper rounds to four decimals at most.
LARGEST_RADIUS = 6.2127
USUAL_RADIUS, USUAL_STEP = 6.21, 8.0


def require_radius(radius: float, name: str = "radius") -> None:
    require(0 < radius <= LARGEST_RADIUS, f"{name} must be above 0 and at most 6.2126, not {radius}")


RADIUS = Option(
    "radius",
    USUAL_RADIUS,
    (0.01, 6.21),
    "Distance from the ball's centre. Smaller gives more variety.",
    require_radius,
    True,
)
STEP = Option(
    "step",
    USUAL_STEP,
    (0, 12.5),
    "Distance that the code moves. Longer gives more variety.",
    lambda x: require_at_least(0, step=x),
)
DECLARATION = Declaration(
    "draws a new image from an edited code, as the paper does",
    (RADIUS, STEP),
    "hae.methods.geodesic.method:Geodesic",
    True,
)
