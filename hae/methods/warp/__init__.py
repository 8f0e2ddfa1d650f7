"""The `warp` method: move and relight the reference's own pixels, as similar seen images vary within their class."""

from typing import TYPE_CHECKING

from hae.edits.keep import PIXEL_OPTIONS
from hae.methods.declaration import Declaration

if TYPE_CHECKING:
    from hae.methods.implementation import Implementation


def _implement() -> "Implementation":
    from hae.methods.implementation import Implementation
    from hae.methods.warp import presets, report, stages
    from hae.methods.warp.method import Warp

    return Implementation(
        Warp,
        stages.CalibratedSettings,
        stages.assemble,
        stages.STAGES,
        presets={name: {"warp": section} for name, section in presets.PRESETS.items()},
        findings=stages.findings,
        report=report.sections,
        search={
            "warp.pixel_weight": (0.3, 10.0),
            "warp.adversarial_weight": (0.03, 1.5),
            "warp.class_weight": (0.01, 1.0),
            "warp.stray_weight": (0.3, 10.0),
            "warp.smooth_weight": (0.3, 20.0),
            "warp.lr": (2e-4, 5e-3),
        },
        ablations={
            "warp.adversarial_weight": "No discriminator",
            "warp.class_weight": "No hyperbolic loss",
            "warp.stray_weight": "No diversity loss",
            "warp.smooth_weight": "No smoothing",
            "warp.disguise": "No paired augmentation",
        },
    )


DECLARATION = Declaration("moves and relights the photo's own pixels", PIXEL_OPTIONS, _implement)
