"""The geometry that a decoder gives its latent space, after *Geometry of Deep Generative Models for Disentangled
Representations*. docs/geometry.md says which definitions are reconstructed.

A *decoder* is any differentiable function from [M, d] to [M, ...] that treats each row by itself, and the same each
time: put a network in evaluation mode, and fix its noise. Lengths are Euclidean in its flattened output.
"""

from hae.geometry.decoding import path_length
from hae.geometry.distances import pairwise_distances
from hae.geometry.geodesics import geodesic
from hae.geometry.jacobians import jacobian_spectrum, pullback_metric
from hae.geometry.measures import (
    clustering_f_score,
    jacobian_rank,
    normalised_margin,
    residual_correlation,
    tangent_angles,
)

__all__ = [
    "clustering_f_score",
    "geodesic",
    "jacobian_rank",
    "jacobian_spectrum",
    "normalised_margin",
    "pairwise_distances",
    "path_length",
    "pullback_metric",
    "residual_correlation",
    "tangent_angles",
]
