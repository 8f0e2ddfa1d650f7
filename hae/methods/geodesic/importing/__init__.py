"""Public checkpoints, as our networks' configs and weights: rosinality's StyleGAN2, NVIDIA's ADA, pSp and HAE."""

from hae.methods.geodesic.importing.checkpoint import Imported, read_checkpoint

__all__ = ["Imported", "read_checkpoint"]
