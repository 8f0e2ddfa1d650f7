"""The hyperbolic autoencoder's training (Eqs. 7 to 11), on cached W+ and a frozen generator."""

import copy
import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hae import ball
from hae.compute import Compute
from hae.data.dataset import TrainingImages
from hae.data.images import to_signed
from hae.data.table import Shards
from hae.errors import require, require_at_least, require_between
from hae.methods.geodesic.networks.autoencoder import Autoencoder, AutoencoderConfig
from hae.methods.geodesic.networks.generator import Generator
from hae.methods.geodesic.training.inverting import InvertingLoopConfig
from hae.methods.geodesic.training.optimisers import make_optimiser
from hae.methods.geodesic.training.principal import start_from_principal_components
from hae.networks.perceptual import PerceptualName
from hae.seeding import seeded, stream
from hae.training.compiling import compilable
from hae.training.loop import Column, Examples, Loop, Means, Pass, Phase
from hae.training.own_loss import loss_function, require_own_loss
from hae.training.state import State

SEEN_CODES = 4096
# With an inner start, the codes begin so many times shorter, and grow back over this share of the steps.
INNER_SHRINK, GROWING_SHARE = 4.0, 0.25


@dataclass(frozen=True)
class HaeConfig(InvertingLoopConfig):
    """The autoencoder. Its loss is pixel + lambda1 perceptual + lambda2 latent + lambda3 class (Eq. 11).

    Args:
        perceptual: The network of the perceptual loss: `alexnet` and `vgg16` give LPIPS.
        lambda1: Weight of the perceptual loss.
        lambda2: Weight of the squared error in W+. Where it adapts, its value while that error is above 0.2.
        adaptive_lambda2: Raise lambda2 as the error falls, to keep their product in a band.
        lambda2_band: The top of that band. Its bottom is half of this.
        lambda3: Weight of the hyperbolic classifier's loss.
        rendered: Share of each micro-batch that is drawn as images, for the pixel and perceptual losses.
        principal_start: Start the MLPs as a projection onto principal components, not at random.
        rim_start: Start the Möbius layer's bias at the ball's edge, as the authors do, and not at its centre.
        classifier_lr: The classifier's own learning rate. By default it is lr.
        inner_start: Begin well inside the boundary, where the classifier's gradient can move a code, and grow
            out to the boundary in the last quarter. The decoder reads every code as if there.
        rendered_steps: Only so many of the last steps draw images. The others are many times as fast.
        own_class_loss: For programs, by `hae.own_loss`: a function of (z_ball, logits, labels) in place of Eq. 7.
    """

    network: AutoencoderConfig = field(default_factory=AutoencoderConfig)
    perceptual: PerceptualName = "alexnet"
    lambda1: float = 1.0
    lambda2: float = 1.0
    adaptive_lambda2: bool = True
    lambda2_band: float = 0.6
    lambda3: float = 0.3
    rendered: float = 1.0
    principal_start: bool = False
    rim_start: bool = False
    classifier_lr: float | None = None
    inner_start: bool = False
    rendered_steps: int | None = None
    own_class_loss: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, lambda1=self.lambda1, lambda2=self.lambda2, lambda3=self.lambda3)
        require_at_least(0, lambda2_band=self.lambda2_band)
        require_between(0, 1, rendered=self.rendered)
        require_own_loss(own_class_loss=self.own_class_loss)
        wide = all(hidden >= 2 * widths[-1] for widths in self.network.branches for hidden in widths[:-1])
        require(
            wide or not self.principal_start,
            "principal_start needs each hidden layer to be at least twice as wide as its branch's last",
        )
        require(not (self.rim_start and self.principal_start), "rim_start and principal_start exclude each other")
        require_at_least(0, classifier_lr=self.classifier_lr or 0, rendered_steps=self.rendered_steps or 0)

    @property
    def starts_inside(self) -> bool:
        return self.inner_start and not self.rim_start and self.network.geometry == "hyperbolic"

    @property
    def growing_steps(self) -> int:
        return math.ceil(GROWING_SHARE * self.steps)

    def growth_left(self, step: int) -> float:
        """The factor by which the Möbius layer's weight has still to grow, after so many steps."""
        if not self.starts_inside:
            return 1.0
        return INNER_SHRINK ** min((self.steps - step) / self.growing_steps, 1)

    @property
    def extendable(self) -> bool:
        return super().extendable and not self.starts_inside and self.rendered_steps is None


def classification_loss(_z_ball: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """Eq. 7."""
    return F.cross_entropy(logits, labels)


def latent_weight(config: HaeConfig, latent_loss: Tensor) -> Tensor:
    """λ2, in the paper's band: 3 below an error of 0.2, doubled each time the error halves, and at most 150."""
    raised = (3 * (0.2 / latent_loss).log2().floor().exp2()).clamp_max(150) * (config.lambda2_band / 0.6)
    return torch.where((latent_loss <= 0.2) & config.adaptive_lambda2, raised, config.lambda2)


def partner_items(count: int, seed: int) -> Tensor:
    """The training items that edits move towards."""
    return torch.randperm(count, generator=stream(seed, "seen codes"))[:SEEN_CODES]


class HaeNetworks(nn.Module):
    def __init__(self, config: AutoencoderConfig, rows: int, width: int, classes: int) -> None:
        super().__init__()
        self.autoencoder = Autoencoder(config, rows, width)
        self.classifier = (ball.HyperbolicMlr if self.autoencoder.hyperbolic else nn.Linear)(config.dim, classes)


def start(config: HaeConfig, data: TrainingImages, latents: Shards, seed: int, compute: Compute) -> State[HaeNetworks]:
    """`latents` holds the W+ of each of the data's items."""
    _, rows, width = latents.arrays[0].shape
    with seeded(seed, "hae"):
        nets = HaeNetworks(config.network, rows, width, int(data.labels.max()) + 1)
        if config.principal_start:
            start_from_principal_components(nets.autoencoder, latents.read(torch.randperm(len(data))[:16384]))
        if config.rim_start and nets.autoencoder.hyperbolic:
            nets.autoencoder.to_code.bias.detach().copy_(ball.exp0(0.25 * torch.randn(config.network.dim)))
    if config.starts_inside:
        nets.autoencoder.to_code.weight.detach().div_(INNER_SHRINK)
    compute.place(nets)
    groups: list[dict[str, Any]] = [{"params": nets.autoencoder.parameters()}, {"params": nets.classifier.parameters()}]
    groups[1]["lr"] = config.lr if config.classifier_lr is None else config.classifier_lr
    return State(nets, {"hae": make_optimiser(config.optimiser, groups, config.lr)})


def fully_grown(state: State[HaeNetworks], config: HaeConfig) -> Autoencoder:
    """The autoencoder as a model can use it. Before an inner start's last step, that is a copy with longer codes."""
    autoencoder = state.networks.autoencoder
    growth = config.growth_left(state.step)
    if growth == 1:
        return autoencoder
    grown = copy.deepcopy(autoencoder)
    grown.to_code.weight.detach().mul_(growth)
    return grown


def loop(
    state: State[HaeNetworks],
    config: HaeConfig,
    data: TrainingImages,
    latents: Shards,
    generator: Generator,
    perceptual: nn.Module,
    compute: Compute,
) -> Loop:
    autoencoder = state.networks.autoencoder
    classifier = state.networks.classifier
    generator.requires_grad_(False)
    perceptual = compute.frozen(perceptual)
    # λ2 depends on the whole batch. Where that is split, the cheap MLPs first run on every pass to find this.
    batch_latent_loss = torch.zeros((), device=compute.device)

    def reconstruct(w_plus: Tensor) -> tuple[Tensor, Tensor]:
        z_ball = autoencoder.encode(w_plus)
        return z_ball, autoencoder.decode(ball.rescale(z_ball, ball.BOUNDARY) if config.starts_inside else z_ball)

    @torch.no_grad()
    def measure_latent_loss(this_pass: Pass) -> None:
        w_plus = this_pass.inputs["w_plus"]
        _, w_decoded = reconstruct(w_plus)
        this_pass.log(latent=F.mse_loss(w_decoded, w_plus))

    def keep_latent_loss(means: Means) -> None:
        batch_latent_loss.copy_(means["latent"])

    @compilable
    def image_losses(w_decoded: Tensor, noise: list[Tensor], real: Tensor) -> tuple[Tensor, Tensor]:
        drawn = generator(w_decoded, noise, lean=True)
        return config.pixel_loss(drawn, real), perceptual(config.clamped(drawn), real).mean()

    def total_loss(renders: bool, this_pass: Pass) -> None:
        w_plus = this_pass.inputs["w_plus"]
        labels = this_pass.inputs["labels"]
        z_ball, w_decoded = reconstruct(w_plus)
        latent_loss = F.mse_loss(w_decoded, w_plus)
        lambda2 = latent_weight(config, latent_loss.detach() if this_pass.share == 1 else batch_latent_loss)
        logits = classifier(z_ball) / autoencoder.scale
        class_loss = loss_function(config.own_class_loss, classification_loss)(z_ball, logits, labels)
        loss = lambda2 * latent_loss + config.lambda3 * class_loss
        this_pass.log(latent=latent_loss, lambda2=lambda2, classification=class_loss)
        this_pass.log(accuracy=(logits.argmax(1) == labels).float().mean())
        if autoencoder.hyperbolic:  # A code there has no radius of its own, and passes no gradient along it.
            this_pass.log(share_on_rim=(ball.radius(z_ball.detach()) > ball.BOUNDARY - 0.01).float().mean())
        if renders:
            real = to_signed(this_pass.inputs["pixels"])
            noise = generator.noise(len(real), config.fresh_noise)
            with compute.autocast():
                pixel_loss, perceptual_loss = image_losses(w_decoded[: len(real)], noise, real)
            loss = loss + pixel_loss + config.lambda1 * perceptual_loss
            this_pass.log(pixel=pixel_loss, perceptual=perceptual_loss)
        this_pass.backward(loss, "hae")

    def grow(_: Means) -> None:
        autoencoder.to_code.weight.mul_(INNER_SHRINK ** (1 / config.growing_steps))

    late = partial(config.among_last, config.rendered_steps)
    phases = [
        Phase("lambda2", measure_latent_loss, after=keep_latent_loss, split_only=True),
        Phase("codes", partial(total_loss, False), ("hae",), lambda step: not late(step)),
        Phase("images", partial(total_loss, True), ("hae",), late),
    ]
    if config.starts_inside:
        phases.append(Phase("growth", due=partial(config.among_last, config.growing_steps), after=grow))
    columns = {
        "w_plus": Column(latents.read),
        "labels": Column(data.classes),
        "pixels": Column(data.pixels, config.rendered),
    }
    return Loop(state, config, Examples(len(data), columns), phases, scratch=[batch_latent_loss])
