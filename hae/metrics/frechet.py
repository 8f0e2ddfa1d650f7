"""The Fréchet distance between Gaussians fitted to two sets of features, in time linear in their sizes."""

from dataclasses import dataclass

import torch
from torch import Tensor

# Past this, eigenvalues take the place of singular values. They are several times as fast, and good to 8 digits.
LARGEST_SVD = 1024


@dataclass(frozen=True)
class Gaussian:
    """A mean and a covariance. `root` is R, with R^T R equal to the covariance, and at most min(N, D) rows."""

    mean: Tensor
    root: Tensor


class Moments:
    """Features [N, D] in numbered parts, added a batch at a time, from which any part can be left out.

    The rows themselves are kept while they are fewer than D, which is exact. After that, only each part's sums are,
    with the upper triangle of its products.
    """

    def __init__(self, parts: int) -> None:
        self.counts = torch.zeros(parts)
        self._rows: list[tuple[Tensor, Tensor]] = []
        self._products = torch.empty(0)

    def add(self, features: Tensor, parts: Tensor) -> None:
        self.counts += parts.bincount(minlength=len(self.counts))
        self._rows.append((features.cpu(), parts))
        if sum(len(rows) for rows, _ in self._rows) > features.shape[1]:
            self._fold()

    def _fold(self) -> None:
        width = self._rows[0][0].shape[1]
        if not len(self._products):
            self._shift = self._rows[0][0].double().mean(0)  # Near the mean, so that little cancels later.
            self._sums = self._shift.new_zeros(len(self.counts), width)
            self._upper = torch.ones(width, width, dtype=torch.bool).triu().flatten().nonzero()[:, 0].int()
            self._products = self._shift.new_zeros(len(self.counts), len(self._upper))
        features = torch.cat([rows for rows, _ in self._rows])
        parts = torch.cat([numbers for _, numbers in self._rows])
        square = self._shift.new_empty(width, width)
        for part, (total, product) in enumerate(zip(self._sums, self._products, strict=True)):
            rows = features[parts == part].double() - self._shift
            total += rows.sum(0)
            product += torch.mm(rows.T, rows, out=square).flatten().index_select(0, self._upper)
        self._rows = []

    def gaussian(self, without: int = -1) -> Gaussian:
        """A part is not left out if under two rows would remain."""
        kept = torch.arange(len(self.counts)) != without
        kept |= self.counts[kept].sum() < 2
        count = float(self.counts[kept].sum())
        if not len(self._products):
            rows = torch.cat([features[kept[parts]] for features, parts in self._rows]).double()
            return Gaussian(rows.mean(0), (rows - rows.mean(0)) / (count - 1) ** 0.5)
        if self._rows:
            self._fold()
        mean = kept.double() @ self._sums / count
        products = mean.new_zeros(len(mean), len(mean))
        products.view(-1).index_add_(0, self._upper, kept.double() @ self._products)
        products += products.triu(1).T
        covariance = products.addr_(mean, mean, alpha=-count).div_(count - 1)
        root, singular = torch.linalg.cholesky_ex(covariance, upper=True)
        if singular:
            variances, axes = torch.linalg.eigh(covariance)
            root = (axes * variances.clamp_min(0).sqrt()).T
        return Gaussian(mean + self._shift, root)


def frechet_distance(a: Gaussian, b: Gaussian) -> float:
    """The squared distance, as FID reports it. The trace of sqrt(Σa Σb) is the nuclear norm of Ra Rb^T."""
    cross = a.root @ b.root.T
    if min(cross.shape) > LARGEST_SVD:
        shared = torch.linalg.eigvalsh(cross @ cross.T).clamp_min(0).sqrt().sum()
    else:
        shared = torch.linalg.matrix_norm(cross, "nuc")
    traces = a.root.square().sum() + b.root.square().sum()
    return max(float(torch.dist(a.mean, b.mean) ** 2 + traces - 2 * shared), 0.0)
