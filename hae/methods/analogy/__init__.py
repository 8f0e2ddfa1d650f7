"""The `analogy` method: a new composition from the reference's own pixels, with no training."""

from typing import TYPE_CHECKING

from hae.edits.keep import PIXEL_OPTIONS
from hae.methods.declaration import Declaration

if TYPE_CHECKING:
    from hae.methods.implementation import Implementation


def _implement() -> "Implementation":
    from hae.methods.analogy import stages
    from hae.methods.analogy.guides import AnalogyConfig
    from hae.methods.analogy.method import Analogy
    from hae.methods.calibrating import strength_sections
    from hae.methods.implementation import Implementation

    return Implementation(
        Analogy,
        stages.AnalogySettings,
        stages.assemble,
        stages.STAGES,
        presets={"photos": {"analogy": AnalogyConfig(guides=512)}},
        findings=stages.findings,
        report=strength_sections,
    )


DECLARATION = Declaration("rearranges the photo's own pixels into a new composition", PIXEL_OPTIONS, _implement)
