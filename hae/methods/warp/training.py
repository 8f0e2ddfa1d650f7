"""The training loop: warp each image of a same-class pair into the other, from the difference of their codes.

Where a class's images are views of one thing, such as a face in another light, the loss is the reconstruction error.
Where they are different things, such as two flowers, that error is least for a blur, and a diversity loss takes its
place: the output must move most of that far from the input, and stay realistic.
"""

from dataclasses import dataclass, field
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hae.ball import HyperbolicMlr
from hae.compute import Compute
from hae.data.images import to_signed
from hae.data.same_class import partners
from hae.errors import require_at_least, require_between
from hae.methods.warp import losses
from hae.methods.warp.discriminator import PatchDiscriminator, logistic_loss
from hae.methods.warp.networks import (
    ErrorPredictor,
    WarpDecoder,
    WarpEncoder,
    WarpNetworkConfig,
    resized,
    to_ball,
)
from hae.methods.warp.pairs import Pairs, paired_augmentation
from hae.networks.perceptual import ResnetDistance
from hae.seeding import seeded
from hae.training.batches import DecayingLoopConfig
from hae.training.compiling import compilable
from hae.training.loop import Column, Examples, Loop, Pass, Phase, batch_statistics, running_statistics
from hae.training.state import State

SAMPLED_PAIRS, THRESHOLD_WIDTH = 96, 0.02
MAX_GRAD_NORM = 1.0
EDIT_NOISE = 0.1


@dataclass(frozen=True)
class WarpConfig(DecayingLoopConfig):
    """The `warp` method. Its batch counts pairs.

    Args:
        judged_size: Side in pixels at which ResNet-18 sees the images.
        pixel_weight: Of the absolute error against the other image. The perceptual error has weight 1.
        adversarial_weight: Of the patch discriminator's loss.
        class_weight: Of the hyperbolic classifier's loss on the codes.
        stray: The diversity loss's margin, as a share of the perceptual distance between the pair's images.
        stray_weight: Of the diversity loss.
        smooth_weight: Of the roughness of the shade and the light, where the other image is flat.
        disguise: Strength of the paired augmentation. 0 turns it off.
        diversity_threshold: The mean ResNet-18 distance within a class above which the diversity loss replaces the
            reconstruction loss. Near it the two are blended. ETH-80 has 0.27, Yale B 0.37 and Flowers 0.57.
    """

    batch_norm: ClassVar[bool] = True

    steps: int = 60_000
    batch: int = 32
    micro_batch: int | None = 8
    lr: float = 2e-3
    warmup: int = 20
    decay: float = 0.5
    network: WarpNetworkConfig = field(default_factory=WarpNetworkConfig)
    judged_size: int = 48
    pixel_weight: float = 3.0
    adversarial_weight: float = 0.3
    class_weight: float = 0.1
    stray: float = 0.7
    stray_weight: float = 2.0
    smooth_weight: float = 2.0
    disguise: float = 1.0
    diversity_threshold: float = 0.47

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(32, judged_size=self.judged_size)
        require_between(0, 1, stray=self.stray)
        require_between(0, 4, disguise=self.disguise, diversity_threshold=self.diversity_threshold)
        require_at_least(0, **{name: value for name, value in vars(self).items() if name.endswith("_weight")})


class WarpNetworks(nn.Module):
    """Checkpoints fix these names. `unlike` is the diversity loss's share, and 1 minus it the reconstruction loss's."""

    unlike: Tensor

    def __init__(self, config: WarpNetworkConfig, resolution: int, classes: int) -> None:
        super().__init__()
        self.coder = WarpEncoder(config, resolution)
        self.painter = WarpDecoder(config, resolution)
        self.classifier = HyperbolicMlr(config.dim, classes)
        self.critic = PatchDiscriminator()
        self.forecast = ErrorPredictor(config)
        self.register_buffer("unlike", torch.zeros(()))


def start(config: WarpConfig, pairs: Pairs, resnet: ResnetDistance, seed: int, compute: Compute) -> State[WarpNetworks]:
    with seeded(seed, "warp"):
        firsts = pairs.items[torch.randint(len(pairs.items), (SAMPLED_PAIRS,))]
        sample = pairs.data.pixels(pairs.with_partners(firsts))
        nets = WarpNetworks(config.network, sample.shape[-1], int(pairs.data.labels.max()) + 1)
    compute.place(nets)
    images = resized(to_signed(sample.to(compute.device)), 32)
    features = losses.features(resnet, images, 48, shift=torch.ones(2, dtype=torch.long, device=compute.device))
    spread = losses.distance(features, list(map(partners, features))).mean()
    nets.unlike.copy_(torch.sigmoid((spread - config.diversity_threshold) / THRESHOLD_WIDTH))
    editing = [p for part in (nets.coder, nets.painter, nets.classifier, nets.forecast) for p in part.parameters()]
    optimisers: dict[str, torch.optim.Optimizer] = {
        "warp": torch.optim.Adam(editing, config.lr, (0.5, 0.99), fused=True),
        "critic": torch.optim.Adam(nets.critic.parameters(), config.lr, (0.0, 0.99), fused=True),
    }
    return State(nets, optimisers)


def loop(
    state: State[WarpNetworks], config: WarpConfig, pairs: Pairs, resnet: ResnetDistance, compute: Compute
) -> Loop:
    nets = state.networks
    diversity_share = nets.unlike
    resnet = compute.frozen(resnet)
    features = compilable(losses.features)

    def warping(this_pass: Pass) -> None:
        real = to_signed(this_pass.inputs["pixels"])
        labels = this_pass.inputs["labels"]
        if config.disguise:
            real = paired_augmentation(real, config.disguise)
        target = partners(real)
        shift = torch.randint(losses.SHIFTS, (2,), device=compute.device)
        with compute.autocast():
            with batch_statistics(nets.coder):
                codes = nets.coder(real)
            edits = partners(codes) - codes
            noise_scale = EDIT_NOISE * edits.detach().norm(dim=1, keepdim=True) / edits.shape[1] ** 0.5
            warped = nets.painter(real, codes, edits + noise_scale * torch.randn_like(edits))
            fake = losses.as_displayed(warped.images)
            fake_features = features(resnet, fake, config.judged_size, shift)
            real_features = features(resnet, real, config.judged_size, shift)
            fake_logits = nets.critic(fake, fake_features)
            real_logits = nets.critic(real, real_features)

        target_features = [partners(maps) for maps in real_features]
        pair_distance = losses.distance(real_features, target_features)
        error = losses.distance(fake_features, target_features)
        pixel = (warped.images - target).abs().mean()
        shortfall = F.relu(config.stray * pair_distance - losses.distance(fake_features, real_features)).mean()
        colour = (losses.log_colour(real) + warped.tint - losses.log_colour(target)).square().mean()
        adversarial = logistic_loss(fake_logits, real=True)
        logits = nets.classifier(to_ball(codes))
        classes = F.cross_entropy(logits, labels)
        forecast = (nets.forecast(codes.detach(), edits.detach()) - error.detach()).square().mean()
        loss = (
            (1 - diversity_share) * (error.mean() + config.pixel_weight * pixel)
            + diversity_share * (config.stray_weight * shortfall + losses.COLOUR_WEIGHT * colour)
            + config.adversarial_weight * adversarial
            + config.class_weight * classes
            + losses.CODE_WEIGHT * codes.square().sum(1).mean()
            + losses.regulariser(warped, target, diversity_share, config.smooth_weight)
            + forecast
        )
        # One pass of the discriminator serves both losses, each of which trains only its own networks.
        critic = logistic_loss(real_logits, real=True) + logistic_loss(fake_logits, real=False)
        this_pass.backward(critic, "critic", retain_graph=True)
        this_pass.backward(loss, "warp")
        this_pass.log(pixel=pixel, perceptual=error.mean(), shortfall=shortfall, diversity_share=diversity_share)
        this_pass.log(classes=classes, accuracy=(logits.argmax(1) == labels).float().mean())
        this_pass.log(generator=adversarial, critic=critic, forecast=forecast, radius=codes.norm(dim=1).mean())

    columns = {"pixels": Column(pairs.data.pixels), "labels": Column(pairs.data.classes)}
    return Loop(
        state,
        config,
        Examples(len(pairs.data), columns, pairs.items, pairs.with_partners),
        [Phase("warp", warping, ("warp", "critic"))],
        max_grad_norm=MAX_GRAD_NORM,
        averaged=running_statistics(nets.coder),
    )
