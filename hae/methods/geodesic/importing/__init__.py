"""Checkpoints, as our networks' configs and weights: rosinality's StyleGAN2, NVIDIA's ADA, pSp, HAE, and our own."""

from hae.methods.geodesic.importing.checkpoint import read_checkpoint
from hae.methods.geodesic.importing.imported import Imported

__all__ = ["Imported", "read_checkpoint"]
