"""A linear classifier on frozen features."""

import torch
from torch import Tensor


class LinearProbe:
    """Logistic regression. `strength` is its C. Without `weights` for the rows, the classes weigh alike."""

    def __init__(self, features: Tensor, labels: Tensor, strength: float = 0.1, weights: Tensor | None = None) -> None:
        from sklearn.linear_model import LogisticRegression
        from sklearn.utils.class_weight import compute_sample_weight

        row_weights = compute_sample_weight("balanced", labels.numpy()) if weights is None else weights.numpy()
        # Scaling the rows' weights is the same as setting C, which scikit-learn 1.10 replaces by `alpha`.
        self.classifier = LogisticRegression(solver="lbfgs", max_iter=2000)
        self.classifier.fit(features.numpy(), labels.numpy(), sample_weight=strength * row_weights)

    def guesses(self, features: Tensor) -> Tensor:
        return torch.from_numpy(self.classifier.predict(features.numpy()))

    def kept(self, features: Tensor, label: int) -> Tensor:
        """Whether each image is assigned to the class."""
        return self.guesses(features) == label
