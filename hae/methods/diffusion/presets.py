"""The `diffusion` and `neighbours` sections of each preset. The others have the defaults, which are for a GPU."""

from hae.methods.diffusion.neighbours import NeighboursConfig
from hae.methods.diffusion.networks import DiffusionNetworkConfig
from hae.methods.diffusion.training import DiffusionConfig

TINY = {
    "neighbours": NeighboursConfig(count=2, judge_size=28),
    "diffusion": DiffusionConfig(
        steps=6,
        batch=8,
        micro_batch=4,
        warmup=0,
        decay=0.0,
        network=DiffusionNetworkConfig(32, (8, 8, 4, 4), width=64, depth=2, encoder_size=28, encoder_depth=1),
    ),
}
SMALL = {
    "neighbours": NeighboursConfig(judge_size=56),
    "diffusion": DiffusionConfig(
        steps=2800,
        batch=32,
        network=DiffusionNetworkConfig(32, (64, 32, 16, 16), width=192, depth=4, encoder_size=56, encoder_depth=6),
    ),
}
FULL = {"neighbours": NeighboursConfig(), "diffusion": DiffusionConfig()}

PRESETS = {"smoke": TINY, "demo": SMALL, "photos": SMALL, "cpu": SMALL, "paper-small": SMALL, "photos-gpu": FULL}
