"""The paper's downstream study: do generated images help a classifier of the unseen classes?"""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hae.compute import Compute
from hae.data.dataset import TrainingImages
from hae.data.images import to_signed
from hae.data.same_class import labels_of
from hae.errors import NonFiniteError, require_at_least
from hae.networks.pretrained import imagenet_input
from hae.seeding import seeded, shuffled

FEATURES = 512


@dataclass(frozen=True)
class ClassifyConfig:
    """A ResNet-18, trained on from ImageNet on the seen classes, then fine-tuned on the unseen ones.

    Args:
        size: Side in pixels at which it sees the images.
        seen_steps: Steps on the seen classes.
        steps: Steps of each fine-tuning. The same for every condition, however many images it has.
        batch: Images in a step.
        lr: AdamW's learning rate.
        shots: Real training images of a class, or half of its images if that is fewer.
        held_out: The most images of a class for choosing the best step, and again for the test.
        added: New images made from each real one.
        checks: Evenly spaced steps among which the best is chosen.
        seeds: Repeats, each with its own split of the images.
        combined: Also try generated images and crop+flip together: half of the crops are then of outputs.
        trivial: Also try crop+flip followed by TrivialAugmentWide.
    """

    size: int = 224
    seen_steps: int = 5000
    steps: int = 400
    batch: int = 32
    lr: float = 1e-3
    shots: int = 10
    held_out: int = 15
    added: int = 3
    checks: int = 20
    seeds: int = 5
    combined: bool = True
    trivial: bool = True

    def __post_init__(self) -> None:
        require_at_least(32, size=self.size)
        require_at_least(0, seen_steps=self.seen_steps, lr=self.lr)
        require_at_least(1, steps=self.steps, shots=self.shots, held_out=self.held_out)
        require_at_least(1, added=self.added, checks=self.checks)
        require_at_least(2, batch=self.batch, seeds=self.seeds)


@dataclass(frozen=True)
class Labelled:
    pixels: Tensor
    labels: Tensor

    def plus(self, added: Tensor) -> "Labelled":
        """These images and `added` [N, k, 3, H, W], in which row i has the class of image i."""
        labels = torch.cat([self.labels, self.labels.repeat_interleave(added.shape[1])])
        return Labelled(torch.cat([self.pixels, added.flatten(0, 1)]), labels)


def split_images(
    classes: list[Tensor], read: Callable[[Tensor], Tensor], config: ClassifyConfig, seed: int
) -> tuple[Labelled, ...]:
    """Disjoint training, selection and test images, from each class's rows."""
    parts: list[list[Tensor]] = []
    for label, rows in enumerate(classes):
        shots = min(config.shots, len(rows) // 2)
        held = min(config.held_out, (len(rows) - shots) // 2)
        parts.append(shuffled(rows, seed, "classify", label)[: shots + 2 * held].split([shots, held, held]))
    return tuple(Labelled(read(torch.cat(rows)), labels_of(rows)) for rows in zip(*parts, strict=True))


class Classifier:
    """A copy of a trunk, ResNet-18 or one of timm's, under a fresh head, with all layers trained."""

    def __init__(
        self,
        trunk: nn.Module,
        classes: int,
        steps: int,
        config: ClassifyConfig,
        compute: Compute,
        prepare: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        head = nn.Linear(getattr(trunk, "head_hidden_size", FEATURES), classes)
        self.network = nn.Sequential(copy.deepcopy(trunk).requires_grad_(True), head)
        compute.place(self.network)
        self.optimiser = torch.optim.AdamW(self.network.parameters(), config.lr, fused=True)
        self.schedule = torch.optim.lr_scheduler.LinearLR(self.optimiser, 1.0, 0.0, steps)
        self.compute = compute
        self.prepare = prepare or (lambda pixels: imagenet_input(to_signed(pixels), config.size))

    def logits(self, pixels: Tensor) -> Tensor:
        with self.compute.autocast():
            return self.network(self.prepare(pixels.to(self.compute.device))).float()

    def learn(self, pixels: Tensor, labels: Tensor) -> None:
        self.network.train()
        loss = F.cross_entropy(self.logits(pixels), labels.to(self.compute.device))
        if not loss.isfinite():
            raise NonFiniteError("classify diverged (its loss is not finite): lower --classify.lr")
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.schedule.step()

    @torch.no_grad()
    def guesses(self, pixels: Tensor) -> Tensor:
        self.network.eval()
        return torch.cat([self.logits(part).argmax(1).cpu() for part in pixels.split(64)])

    def accuracy(self, images: Labelled) -> float:
        return float((self.guesses(images.pixels) == images.labels).float().mean())


def train_on_seen(
    trunk: nn.Module, data: TrainingImages, config: ClassifyConfig, seed: int, compute: Compute
) -> nn.Module:
    with seeded(seed, "seen classifier"):
        classifier = Classifier(trunk, int(data.labels.max()) + 1, config.seen_steps, config, compute)
        for items in torch.randint(len(data), (config.seen_steps, config.batch)):
            classifier.learn(data.pixels(items), data.classes(items))
    return classifier.network[0].cpu()


def fine_tune(
    trunk: nn.Module,
    train: Labelled,
    select: Labelled,
    test: Labelled,
    config: ClassifyConfig,
    seed: int,
    compute: Compute,
) -> float:
    """The test accuracy at the step that did best on `select`."""
    checked = {round(config.steps * (i + 1) / config.checks) for i in range(config.checks)}
    best = -1.0
    accuracy = 0.0
    with seeded(seed, "fine-tune"):
        classifier = Classifier(trunk, int(train.labels.max()) + 1, config.steps, config, compute)
        for step, items in enumerate(torch.randint(len(train.labels), (config.steps, config.batch)), 1):
            classifier.learn(train.pixels[items], train.labels[items])
            if step not in checked:
                continue
            score = classifier.accuracy(select)
            if score > best:
                best = score
                accuracy = classifier.accuracy(test)
    return accuracy
