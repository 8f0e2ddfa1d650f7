"""A whole method, for the test that adds it: shift the photo's colours by as much as seen images' colours vary."""

from hae.edits.options import Option
from hae.errors import require_between
from hae.methods.declaration import Declaration

REACH = Option(
    "reach", 1.0, (0, 4), "How far the colours move.", check=lambda reach: require_between(0, 4, reach=reach)
)


def _implement():
    from hae.methods.implementation import Implementation

    from . import method, stages

    return Implementation(
        method.Tint,
        stages.TintSettings,
        stages.assemble,
        (stages.STAGE,),
        presets={"smoke": {"tint": stages.TintConfig(steps=2, batch=4)}},
        report=method.sections,
    )


DECLARATION = Declaration("shifts the photo's colours", (REACH,), _implement)
