"""The second paper's measures of one trained model, as a row of numbers. A null is named `<measure>_null`."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from hae.data.holdout import Holdout
from hae.geometry import measures
from hae.geometry.config import SurveyConfig, pairs_of, some_of
from hae.geometry.decoding import Decode, path_length
from hae.geometry.disentangling.networks import Codes, Disentangler
from hae.geometry.disentangling.training import reparameterised
from hae.geometry.distances import pairwise_distances
from hae.geometry.jacobians import jacobian_spectrum
from hae.geometry.measures import Measure
from hae.geometry.probes import probe_accuracy
from hae.seeding import seeded, stream

RANK_TOLERANCE = 1e-4
MOST_HELD_OUT = 2048
MOST_FITTED = 16384
JACOBIANS = 24


def at_style(model: Disentangler, z: Tensor) -> Decode:
    """The decoder as a function of s alone."""
    return lambda s: model.decode(s, z.expand(len(s), -1))


def _some(count: int, most: int) -> Tensor:
    return torch.randperm(count, generator=stream("appraised"))[:most]


class LatentAnalysis:
    """A trained model's measures. All geometry is that of s, with z fixed at `style`, the held-out images' mean."""

    @torch.no_grad()
    def __init__(self, model: Disentangler, data: Holdout, config: SurveyConfig) -> None:
        self.model = model
        self.data = data
        self.config = config
        self.device = next(model.parameters()).device
        self.tested = _some(len(data.held_out.rows), MOST_HELD_OUT)
        self.codes = self.encode(data.held_out.rows[self.tested])
        self.sample = some_of(data.held_out.groups, config.images)
        self.style = self.codes.z.mean(0)
        self.points = self.encode(self.sample.rows).s
        self.decode = at_style(model, self.style)

    def encode(self, rows: Tensor) -> Codes:
        parts = (self.model.encode(self.data.images(part, self.device)) for part in rows.split(256))
        return Codes(*map(torch.cat, zip(*parts, strict=True)))

    def spectrum(self, model: Disentangler) -> Tensor:
        """The Jacobian's singular values at some held-out codes, for this model or another of its size."""
        return jacobian_spectrum(at_style(model, self.style), self.codes.s[:JACOBIANS])

    def _probes(self) -> dict[str, float]:
        chosen = _some(len(self.data.fitted.rows), MOST_FITTED)
        truth = self.data.held_out.labels[self.tested]
        both = self.encode(self.data.fitted.rows[chosen]), self.codes
        read = {"s": [codes.s for codes in both]}
        if self.model.kind != "vae":
            read["z"] = [codes.z for codes in both]
        if self.model.gaussian_style:
            with seeded("sampled z"):
                read["sampled_z"] = [reparameterised(codes.z.cpu(), codes.log_variance.cpu()) for codes in both]
        probe = partial(
            probe_accuracy, labels=self.data.fitted.labels[chosen], truth=truth, steps=self.config.probe_steps
        )
        accuracies = {
            f"probe_{name}": probe(fitted.cpu(), tested=tested.cpu()) for name, (fitted, tested) in read.items()
        }
        return accuracies | {"probe_null": float(truth.bincount().max() / len(truth))}

    def _errors(self) -> dict[str, float]:
        def error(z: Tensor) -> float:
            rows = self.data.held_out.rows[self.tested]
            parts = zip(self.codes.s.split(256), z.split(256), rows.split(256), strict=True)
            losses = [
                F.mse_loss(self.model.decode(s, z), self.data.images(rows, self.device)) * len(rows)
                for s, z, rows in parts
            ]
            return float(sum(losses)) / len(self.tested)

        errors = {"error": error(self.codes.z)}
        if self.model.kind != "vae":
            errors["swap_ratio"] = error(self.codes.z.roll(1, 0)) / errors["error"]
        return errors

    def _angles(self) -> dict[str, Measure]:
        codes = self.codes.s
        dimensions = min(5, codes.shape[1] - 1, len(codes) // 2)
        return {
            "angle": measures.tangent_angles(codes, neighbours=min(20, len(codes) - 1), dimensions=dimensions),
            "jacobian_angle": measures.tangent_angles(codes[:JACOBIANS], self.decode, dimensions=dimensions),
        }

    def _paths(self, riemannian: Tensor) -> dict[str, float]:
        pairs = pairs_of(self.sample, self.config.pairs)
        finer = 4 * self.config.segments
        solved = self.config.solve(self.decode, self.points[pairs])
        shortest = float(path_length(self.decode, solved.points, finer).sum())
        straight = float(path_length(self.decode, self.points[pairs], finer).sum())
        return {
            "geodesic_ratio": shortest / straight,
            "graph_detour": float(riemannian[pairs[:, 0], pairs[:, 1]].sum()) / shortest,
            "converged": float(solved.converged.float().mean()),
        }

    @torch.no_grad()
    def numbers(self) -> dict[str, float]:
        labels = self.sample.labels
        distances = pairwise_distances(self.decode, self.points, neighbours=self.config.neighbours)
        measured = self._angles() | {
            "margin": measures.normalised_margin(distances.euclidean, labels),
            "correlation": measures.residual_correlation(distances),
            **{f"f_{name}": measures.clustering_f_score(matrix, labels) for name, matrix in vars(distances).items()},
        }
        row = {name: measure.value for name, measure in measured.items()}
        row |= {f"{name}_null": measure.null for name, measure in measured.items()}
        same = labels[:, None] == labels
        for name in ("euclidean", "riemannian"):
            matrix = getattr(distances, name)
            row[f"{name}_within"] = float(matrix[same].sum() / (same.sum() - len(labels)))
            row[f"{name}_between"] = float(matrix[~same].mean())
        sizes = {"images": len(labels), "classes": len(self.sample.groups), "probed": len(self.tested)}
        if self.model.kind != "vae":
            sizes["style_used"] = int(self.model.used.sum())
        return row | self._probes() | self._errors() | self._paths(distances.riemannian) | sizes
