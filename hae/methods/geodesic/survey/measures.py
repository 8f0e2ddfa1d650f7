"""Whether the generator agrees with the geometry that HAE prescribes. Its decoder reads log0 of a code, so nothing
makes it.

Codes are handled as *tangents*, the decoder's input: log0 of a point of the ball, or the Euclidean model's code.
"""

import math
from collections.abc import Callable
from dataclasses import astuple
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hae import ball
from hae.data.dataset import Dataset
from hae.data.images import to_signed
from hae.geometry import measures
from hae.geometry.config import SurveyConfig, pairs_of, some_of
from hae.geometry.decoding import Decode, decoded, path_length, resampled
from hae.geometry.distances import euclidean_distances
from hae.intervals import jackknife, mean_of
from hae.methods.geodesic.method import Geodesic
from hae.methods.geodesic.perturbation import interpolate
from hae.seeding import shuffled, stream

RADII = (0.5, 1.0, 2.0, 3.0, 4.0, 5.0, 5.5, ball.BOUNDARY)
# In radians across the ray, and in radius along it.
SMALL_TURN = 0.02
SMALL_STEP = 0.05
STEPPED = 32
MOST_FOLDS = 20
FRAMES = 9
PIXELS_PER_CALL = 1 << 17


def linear_step(radius: float, hyperbolic: bool) -> float:
    """What a linear decoder makes of a unit step across a ray, against the same near the centre."""
    return radius / math.sinh(radius) if hyperbolic else 1.0


def _separation(matrix: Tensor, images: Tensor, labels: Tensor) -> dict[str, dict[str, float]]:
    hit, miss = measures.hits_and_misses(matrix, labels)
    counts = labels.bincount()
    chance = float((counts * (counts - 1)).sum() / (len(labels) * (len(labels) - 1)))
    return {
        "margin": vars(measures.normalised_margin(matrix, labels)),
        "neighbour": {"value": float((hit < miss).double().mean()), "null": chance},
        "f_score": vars(measures.clustering_f_score(matrix, labels)),
        "correlation": {"value": measures.uncorrelated(matrix, images), "null": 1.0},
    }


def compare_spaces(spaces: dict[str, Tensor], images: Tensor, labels: Tensor) -> dict[str, dict[str, Any]]:
    """For each matrix of distances, each measure with its interval over classes, its null and its gain on the first.

    The interval leaves out one class, or one of twenty groups of them, at a time.
    """
    classes = int(labels.max()) + 1
    kept = [labels % MOST_FOLDS != fold for fold in range(min(classes, MOST_FOLDS) if classes > 2 else 0)]
    measured = {
        name: [_separation(matrix[rows][:, rows], images[rows][:, rows], labels[rows]) for rows in [labels >= 0, *kept]]
        for name, matrix in spaces.items()
    }

    def estimate(values: list[float]) -> tuple[float | None, ...]:
        return astuple(jackknife(values[0], values[1:])) if kept else (values[0], None, None)

    first = next(iter(measured.values()))
    return {
        name: {
            measure: {
                "estimate": estimate([sample[measure]["value"] for sample in samples]),
                "gain": estimate(
                    [a[measure]["value"] - b[measure]["value"] for a, b in zip(samples, first, strict=True)]
                ),
                "null": whole["null"],
            }
            for measure, whole in samples[0].items()
        }
        for name, samples in measured.items()
    }


class Survey:
    """The measures of one model's geometry. `features` takes images in [-1, 1] to where they are measured."""

    def __init__(self, model: Geodesic, config: SurveyConfig, features: Callable[[Tensor], Tensor]) -> None:
        self.model = model
        self.config = config
        self.features = features
        self.batch = max(PIXELS_PER_CALL // model.resolution**2, 2)

    def w_plus(self, tangents: Tensor) -> Tensor:
        return self.model.autoencoder.decode_tangent(tangents)

    def image_of_w(self, flat: Tensor) -> Tensor:
        return self.features(self.model.generator(flat.unflatten(1, self.model.autoencoder.shape)))

    def image(self, tangents: Tensor) -> Tensor:
        return self.features(self.model.generator(self.w_plus(tangents)))

    def tangents(self, z: Tensor) -> Tensor:
        return (ball.log0(z.double()) if self.model.hyperbolic else z).float().to(self.model.device)

    def paths(self, ends: Tensor) -> tuple[dict[str, dict[str, Any]], dict[str, Tensor]]:
        """For pairs of codes [B, 2, dim]: each way's length over the straight line's, and its frames for the first."""
        finer = 4 * self.config.segments
        straight = self.tangents(ends)
        ways: dict[str, tuple[Decode, Tensor]] = {"straight": (self.image, straight)}
        if self.model.hyperbolic:
            share = torch.linspace(0, 1, finer + 1, dtype=torch.float64)[:, None]
            geodesic = ball.geodesic(ends[:, :1].double(), ends[:, 1:].double(), share)
            ways["poincare"] = self.image, self.tangents(geodesic)
            pushed = torch.stack([interpolate(a, b, finer + 1, ball.BOUNDARY) for a, b in ends.double()])
            ways["rim"] = self.image, self.tangents(pushed)
        ways["w_plus"] = self.image_of_w, decoded(self.w_plus, straight)
        solved = self.config.solve(self.image, straight, self.batch)
        ways["optimised"] = self.image, solved.points

        lengths = {way: path_length(decode, path, finer, batch=self.batch) for way, (decode, path) in ways.items()}
        lengths["chord"] = path_length(self.image, straight, batch=self.batch)
        half = len(ends) // 2
        by_way: dict[str, dict[str, Any]] = {}
        for way, length in lengths.items():
            ratios = (length / lengths["straight"]).nan_to_num(1).tolist()
            groups = {"within": ratios[:half], "between": ratios[half:], "all": ratios}
            by_way[way] = {name: astuple(mean_of(group)) for name, group in groups.items()}
            by_way[way]["length"] = float(length.mean())
        by_way["optimised"]["converged"] = int(solved.converged.sum())

        def frames(way: str) -> Tensor:
            points = resampled(ways[way][1][half, None], FRAMES - 1)[0]
            w_plus = points.unflatten(1, self.model.autoencoder.shape) if way == "w_plus" else self.w_plus(points)
            return self.model.render_w_plus(w_plus)

        return by_way, {way: frames(way) for way in ways}

    def steps(self, z: Tensor, partners: Tensor) -> list[dict[str, float]]:
        """How far the image moves per unit of the model's own distance, across a code's ray and along it.

        A Euclidean code's own length counts as the boundary's radius.
        """
        tangents = self.tangents(z)
        towards = self.tangents(partners)
        unit = 0.5 if self.model.hyperbolic else tangents.norm(dim=1, keepdim=True) / ball.BOUNDARY
        along = F.normalize(tangents, dim=1)
        turned = ball.turn(tangents, towards, SMALL_TURN)

        def moved(start: Tensor, end: Tensor) -> float:
            return float(path_length(self.image, torch.stack([unit * start, unit * end], 1), batch=self.batch).mean())

        return [
            {
                "radius": r,
                "across": moved(r * along, r * turned) / (SMALL_TURN * r / linear_step(r, self.model.hyperbolic)),
                "along": moved(r * along, (r - SMALL_STEP) * along) / SMALL_STEP,
            }
            for r in RADII
        ]

    @torch.no_grad()
    def run(self, data: Dataset, seed: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Measure the unseen classes. Return plain values, and the frames of each way between two classes."""
        groups = [shuffled(data.rows[name], seed, "survey") for name in data.scored("unseen")]
        sample = some_of(groups, self.config.images)
        pixels = data.pixels(sample.rows)
        model = self.model
        z = model.points(pixels)
        real = to_signed(pixels).split(self.batch)
        images = euclidean_distances(torch.cat([self.features(part.to(model.device)).cpu() for part in real]))
        spaces = {"w_plus": euclidean_distances(model.invert(pixels))}
        if model.hyperbolic:
            spaces["ball"] = ball.distances(z)
        spaces |= {"tangent": euclidean_distances(self.tangents(z)), "images": images}
        lengths, frames = self.paths(z[pairs_of(sample, self.config.pairs)])
        stepped = z[:: math.ceil(len(z) / STEPPED)]
        return {
            "hyperbolic": model.hyperbolic,
            "measured_in": "ResNet-18 features" if self.config.perceptual else "pixels",
            "images": len(z),
            "classes": len(sample.groups),
            "pairs": self.config.pairs,
            "spaces": compare_spaces(spaces, images, sample.labels),
            "radii": (ball.radius(z.double()) if model.hyperbolic else z.norm(dim=1)).tolist(),
            "paths": lengths,
            "steps": self.steps(stepped, model.sample_partners(len(stepped), stream(seed, "partners"))),
        }, frames
