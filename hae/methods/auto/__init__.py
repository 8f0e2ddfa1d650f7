"""The `auto` method: a mixture of the model's other edits, in the shares that scored best on held-out images."""

from typing import TYPE_CHECKING

from hae.edits.keep import PIXEL_OPTIONS
from hae.edits.options import Option
from hae.errors import require_between
from hae.methods.declaration import Declaration

if TYPE_CHECKING:
    from hae.methods.implementation import Implementation

DRAWN = Option(
    "drawn",
    None,
    (0, 1),
    "The share of outputs that a model with diffusion draws anew, and which keep does not cover. By default none, "
    "but in augment and the transform the share that taught a classifier most.",
    lambda drawn: require_between(0, 1, drawn=drawn),
)


def _implement() -> "Implementation":
    from hae.methods.auto import report, stages
    from hae.methods.auto.calibration import AutoConfig
    from hae.methods.auto.method import Auto
    from hae.methods.implementation import Implementation

    return Implementation(
        Auto,
        stages.AutoSettings,
        stages.assemble,
        (stages.STAGE,),
        presets={"smoke": {"auto": AutoConfig(references=4, classes=3, real_images=8, judge_size=28)}},
        findings=stages.findings,
        report=report.sections,
    )


DECLARATION = Declaration("mixes the edits that suit the model's data", (*PIXEL_OPTIONS, DRAWN), _implement)
