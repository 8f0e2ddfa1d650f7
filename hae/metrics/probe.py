"""A linear classifier on frozen features."""

import torch
from torch import Tensor


class LinearProbe:
    """Logistic regression. `strength` is its C. Without `weights` for the rows, the classes weigh alike."""

    def __init__(self, features: Tensor, labels: Tensor, strength: float = 0.1, weights: Tensor | None = None) -> None:
        from sklearn.linear_model import LogisticRegression

        self.classifier = LogisticRegression(
            C=strength, class_weight="balanced" if weights is None else None, max_iter=2000
        )
        self.classifier.fit(features.numpy(), labels.numpy(), None if weights is None else weights.numpy())

    def guesses(self, features: Tensor) -> Tensor:
        return torch.from_numpy(self.classifier.predict(features.numpy()))

    def kept(self, features: Tensor, label: int) -> Tensor:
        """Whether each image is assigned to the class."""
        return self.guesses(features) == label
