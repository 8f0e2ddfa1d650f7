"""The `warp` method's training: paint each image of a pair into the other, from the difference of their codes.

Where classmates are views of one thing, such as a face in another light, the loss is the error against the other image.
Where they are different things, such as two flowers, that error is least for a blur. The painter is then only asked
to stray most of that far, and to stay real.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hae.ball import HyperbolicMlr
from hae.compute import Compute, send
from hae.data.images import to_signed
from hae.errors import require_at_least, require_between
from hae.methods.warp.discriminator import PatchDiscriminator
from hae.methods.warp.networks import (
    ErrorPredictor,
    WarpDecoder,
    Warped,
    WarpEncoder,
    WarpNetworkConfig,
    resized,
    to_ball,
)
from hae.methods.warp.pairs import Pairs, disguise, other
from hae.networks.perceptual import ResnetDistance
from hae.networks.pretrained import imagenet_input
from hae.seeding import seeded
from hae.training.batches import DecayingLoopConfig, micro_batches
from hae.training.distributed import MetricMeter, ProcessGroup
from hae.training.state import State

# The mean ResNet-18 distance of classmates, read at 32 px, above which they count as different things.
# ETH-80 has 0.27, Yale B 0.37 and Flowers 0.57.
UNLIKE, SAMPLED_PAIRS = 0.47, 96
SHIFTS, LONGEST_GRADIENT = 4, 1.0


@dataclass(frozen=True)
class WarpConfig(DecayingLoopConfig):
    """The `warp` method. Its batch counts pairs.

    Args:
        judged_size: Side in pixels at which ResNet-18 sees the images.
        pixel_weight: Of the absolute error against the other image. The perceptual error has weight 1.
        adversarial_weight: Of the critic's loss.
        class_weight: Of the hyperbolic classifier's loss on the codes.
        stray: Share of the way to a classmate, by the perceptual distance, that an output must stray.
        stray_weight: Of the shortfall.
        smooth_weight: Of the roughness of the shade and the light, where the other image is flat.
        disguise: How far pairs are bent and stained into new classes. 0 turns it off.
    """

    steps: int = 60_000
    batch: int = 32
    micro_batch: int = 8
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

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(32, judged_size=self.judged_size)
        require_between(0, 1, stray=self.stray)
        require_between(0, 4, disguise=self.disguise)
        require_at_least(0, **{name: value for name, value in vars(self).items() if name.endswith("_weight")})


class WarpNetworks(nn.Module):
    """`unlike` is 0 where classmates are views of one thing, and 1 where they are different things."""

    unlike: Tensor

    def __init__(self, config: WarpNetworkConfig, resolution: int, classes: int) -> None:
        super().__init__()
        self.coder, self.painter = WarpEncoder(config, resolution), WarpDecoder(config, resolution)
        self.classifier, self.critic = HyperbolicMlr(config.dim, classes), PatchDiscriminator()
        self.forecast = ErrorPredictor(config)
        self.register_buffer("unlike", torch.zeros(()))


def start(config: WarpConfig, pairs: Pairs, resnet: ResnetDistance, seed: int, compute: Compute) -> State[WarpNetworks]:
    with seeded(seed, "warp"):
        sample = pairs.data.pixels(pairs.draw(torch.randint(len(pairs.items), (SAMPLED_PAIRS,))))
        nets = WarpNetworks(config.network, sample.shape[-1], int(pairs.data.labels.max()) + 1)
    compute.place(nets)
    features = _features(resnet, resized(to_signed(sample.to(compute.device)), 32), 48, [1, 1])
    nets.unlike.copy_(torch.sigmoid((_apart(features, list(map(other, features))).mean() - UNLIKE) / 0.02))
    editing = [p for part in (nets.coder, nets.painter, nets.classifier, nets.forecast) for p in part.parameters()]
    optimisers: dict[str, torch.optim.Optimizer] = {
        "warp": torch.optim.Adam(editing, config.lr, (0.5, 0.99), fused=True),
        "critic": torch.optim.Adam(nets.critic.parameters(), config.lr, (0.0, 0.99), fused=True),
    }
    return State(nets, optimisers)


def _features(resnet: ResnetDistance, images: Tensor, size: int, shift: list[int]) -> list[Tensor]:
    """With a mean square of 1 at each place. A shift that changes keeps the network's strides from printing a grid."""
    x = imagenet_input(images, size + SHIFTS - 1).narrow(2, shift[0], size).narrow(3, shift[1], size)
    x, found = x.contiguous(memory_format=torch.channels_last), []
    for stage in resnet.stages:
        x = stage(x)
        found.append(x * (x.square().mean(1, keepdim=True) + 1e-4).rsqrt())
    return found


def _apart(a: list[Tensor], b: list[Tensor]) -> Tensor:
    return torch.stack([(x - y).float().square().mean((1, 2, 3)) for x, y in zip(a, b, strict=True)]).mean(0)


def _restraint(warped: Warped, target: Tensor, unlike: Tensor, config: WarpConfig) -> Tensor:
    """What an edit costs. Each free field would otherwise be spent on fooling ResNet-18."""
    hue = warped.tint - warped.tint.mean(1, keepdim=True)
    moves = warped.pose.square().sum(1).mean() + 15 * warped.bend.square().mean()
    moves += 10 * hue.square().mean() + 8 * unlike * warped.tint.square().mean()
    relighting = warped.shade.abs().mean() + 2 * warped.light.abs().mean()
    side = warped.shade.shape[-1]

    def slopes(values: Tensor) -> Tensor:
        """Scaled so that a field costs a larger painter what it costs one of 32 px."""
        return torch.cat([values.diff(dim=2).flatten(2), values.diff(dim=3).flatten(2)], 2) * (side / 32)

    flat = (-20 * slopes(resized(target, side)).abs().mean(1, keepdim=True)).exp()
    rough = slopes(warped.shade).abs() + slopes(warped.light).abs()
    return (
        0.03 * moves
        + 4 * slopes(warped.bend).square().mean()
        + (0.025 + unlike) * relighting
        + 0.5 * (warped.light - warped.light.mean(1, keepdim=True)).abs().mean()
        + config.smooth_weight * (flat * rough).mean()
    )


def _colour(images: Tensor) -> Tensor:
    return (images.mean((2, 3), keepdim=True) + 1.05).log()


def train(
    state: State[WarpNetworks],
    config: WarpConfig,
    pairs: Pairs,
    resnet: ResnetDistance,
    seed: int,
    compute: Compute,
    group: ProcessGroup,
) -> Iterator[dict[str, float]]:
    """Yield each step's losses, after the state has taken that step."""
    nets, unlike = state.networks, state.networks.unlike
    running_statistics = [b for name, b in nets.coder.named_buffers() if ".running_" in name]

    while state.step < config.steps:
        nets.coder.train()
        meter = MetricMeter(group, config.micro_batches)
        for optimiser in state.optimisers.values():
            config.schedule(optimiser, state.step)

        for places in micro_batches(config, len(pairs.items), seed, state.step, "warp", group):
            items, shift = pairs.draw(places), torch.randint(SHIFTS, (2,)).tolist()
            real = to_signed(send(pairs.data.pixels(items), compute.device))
            real = disguise(real, config.disguise) if config.disguise else real
            nets.critic.requires_grad_(False)
            with compute.autocast():
                codes = nets.coder(real)
                edits = other(codes) - codes
                blur = 0.1 * edits.detach().norm(dim=1, keepdim=True) / edits.shape[1] ** 0.5
                warped = nets.painter(real, codes, edits + blur * send(torch.randn(edits.shape), compute.device))
                fake = warped.images + (warped.images.clamp(-1, 1) - warped.images).detach()
                ours, theirs = (_features(resnet, x, config.judged_size, shift) for x in (fake, real))
                adversarial = nets.critic(fake, ours, real=True)
            target = [other(x) for x in theirs]
            between, error = _apart(theirs, target), _apart(ours, target)
            forecast = (nets.forecast(codes.detach(), edits.detach()) - error.detach()).square().mean()
            pixel = (warped.images - other(real)).abs().mean()
            shortfall = F.relu(config.stray * between - _apart(ours, theirs)).mean()
            colour = (_colour(real) + warped.tint - _colour(other(real))).square().mean()
            labels = send(pairs.data.classes(items), compute.device)
            classes = F.cross_entropy(nets.classifier(to_ball(codes)), labels)
            loss = (
                (1 - unlike) * (error.mean() + config.pixel_weight * pixel)
                + unlike * (config.stray_weight * shortfall + 0.3 * colour)
                + config.adversarial_weight * adversarial
                + config.class_weight * classes
                + 1e-3 * codes.square().sum(1).mean()
                + _restraint(warped, other(real), unlike, config)
                + forecast
            )
            (loss / config.micro_batches).backward()

            nets.critic.requires_grad_(True)
            with compute.autocast():
                fooled = nets.critic(fake.detach(), [x.detach() for x in ours], real=False)
                critic = nets.critic(real, theirs, real=True) + fooled
            (critic / config.micro_batches).backward()
            meter.add(pixel=pixel, perceptual=error.mean(), shortfall=shortfall, classes=classes)
            meter.add(generator=adversarial, critic=critic, forecast=forecast, radius=codes.norm(dim=1).mean())
        for optimiser in state.optimisers.values():
            group.step(optimiser, LONGEST_GRADIENT)
        group.mean_(running_statistics)

        losses = meter.means()
        state.step += 1
        nets.coder.eval()
        yield losses
