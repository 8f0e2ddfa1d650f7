"""The `warp` section of each preset."""

from dataclasses import replace

from hae.methods.warp.networks import WarpNetworkConfig
from hae.methods.warp.training import WarpConfig

CPU = WarpConfig(steps=3000, batch=8, micro_batch=8)

PRESETS = {
    "smoke": WarpConfig(
        steps=6,
        batch=8,
        micro_batch=4,
        warmup=0,
        decay=0.0,
        network=WarpNetworkConfig(dim=8, channels=(8, 8, 4, 4), width=16),
        judged_size=32,
    ),
    "demo": replace(CPU, steps=600),
    "photos": replace(CPU, steps=1200, network=WarpNetworkConfig(resolution=32)),
    "cpu": CPU,
    "gpu": WarpConfig(
        lr=5e-4, warmup=500, network=WarpNetworkConfig(channels=(256, 256, 128, 64, 32)), judged_size=128
    ),
    "paper-small": CPU,
}
