"""The training of the second paper's four models. docs/geometry.md gives their losses.

In the names, images 1 and 2 share a class, and image 3 is any other of the micro-batch.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hae.compute import Compute
from hae.data.holdout import Holdout
from hae.data.same_class import SameClassSampler, partners
from hae.errors import require_at_least, require_between
from hae.geometry.disentangling.networks import Activation, Codes, Disentangler, Kind, reader
from hae.seeding import seeded
from hae.training.batches import DecayingLoopConfig
from hae.training.loop import Column, Examples, Loop, Means, Pass, Phase
from hae.training.state import State

# The discriminator waits while it is right this often.
ACCURATE = 0.8
# A dimension of z is idle if its mean varies less than this over the images, against the prior's 1.
IDLE_VARIANCE = 0.01


@dataclass(frozen=True)
class DisentangleConfig(DecayingLoopConfig):
    """One model of the `geometry` study, which sets model, size and activation for each of its trials.

    Args:
        size: Dimensions of the class code s, or of a VAE's one code.
        style_size: Dimensions of the style code z. By default as many.
        held_out: Share of each class that is kept out of training, to be measured.
        kl_weight: Weight of the KL divergence, which is divided by the number of pixels.
        adversarial_weight: For Szabó's and Mathieu's models.
        reverse_weight: Weight of the reverse cycle in Jha's.
        drop_idle: Halfway, fix at the prior the dimensions of a Gaussian z that the KL term has emptied.
    """

    steps: int = 2400
    batch: int = 32
    micro_batch: int | None = 32
    lr: float = 2e-3
    warmup: int = 200
    decay: float = 0.5
    model: Kind = "jha"
    size: int = 16
    style_size: int | None = None
    activation: Activation = "elu"
    held_out: float = 1 / 6
    kl_weight: float = 1.2
    adversarial_weight: float = 0.01
    reverse_weight: float = 0.17
    drop_idle: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(2, 1024, size=self.size, style_size=self.style)
        require_between(0.01, 0.9, held_out=self.held_out)
        require_at_least(
            0, kl_weight=self.kl_weight, adversarial_weight=self.adversarial_weight, reverse_weight=self.reverse_weight
        )

    @property
    def extendable(self) -> bool:
        return super().extendable and not self.drop_idle

    @property
    def style(self) -> int:
        return self.size if self.style_size is None else self.style_size

    def network(self, data: Holdout) -> Disentangler:
        return Disentangler(self.model, self.size, self.style, self.activation, data.channels, data.resolution)


class DisentangleNetworks(nn.Module):
    def __init__(self, config: DisentangleConfig, data: Holdout) -> None:
        super().__init__()
        self.model = config.network(data)
        adversarial = config.model in ("szabo", "mathieu")
        self.discriminator = reader(2 * data.channels, 1, data.resolution, config.activation) if adversarial else None


def _some_images(data: Holdout, device: torch.device) -> Tensor:
    rows = data.training.rows
    return data.images(rows[torch.linspace(0, len(rows) - 1, min(len(rows), 512)).long()], device)


def start(config: DisentangleConfig, data: Holdout, seed: int, compute: Compute) -> State[DisentangleNetworks]:
    with seeded(seed, "disentangle"):
        nets = DisentangleNetworks(config, data)
    # Rushing to a black or white background, a decoder can saturate its sigmoid for good. So it starts there.
    nets.model.start_at(_some_images(data, torch.device("cpu")).mean((0, 2, 3)))
    compute.place(nets)
    optimisers = {
        name: torch.optim.Adam(net.parameters(), config.lr, (0.9, 0.99), fused=True)
        for name, net in nets.named_children()
    }
    return State(nets, dict(optimisers))


def reparameterised(mean: Tensor, log_variance: Tensor) -> Tensor:
    return mean + torch.randn_like(mean) * (log_variance / 2).exp()


def _kl(mean: Tensor, log_variance: Tensor, images: Tensor) -> Tensor:
    return (mean.square() + log_variance.exp() - log_variance - 1).sum() / (2 * images.numel())


# Each returns its named losses and, if it has a discriminator, the real images and the made ones of the same class.
Terms = tuple[dict[str, Tensor], tuple[Tensor, Tensor] | None]


def _vae(model: Disentangler, x: Tensor, codes: Codes) -> Terms:
    drawn = model.decode(reparameterised(codes.s, codes.log_variance), codes.z)
    return {"pixel": F.mse_loss(drawn, x), "kl": _kl(codes.s, codes.log_variance, x)}, None


def _szabo(model: Disentangler, x: Tensor, codes: Codes) -> Terms:
    half = len(x) // 2
    z3 = codes.z[:half].roll(1, 0)
    drawn = model.decode(torch.cat([partners(codes.s), codes.s[:half]]), torch.cat([codes.z, z3]))
    return {"pixel": F.mse_loss(drawn[: len(x)], x)}, (x[:half], drawn[len(x) :])


def _mathieu(model: Disentangler, x: Tensor, codes: Codes) -> Terms:
    half = len(x) // 2
    quarter = len(x) // 4
    z = reparameterised(codes.z, codes.log_variance)
    # A quarter of the images are drawn from their own s, and the rest from that of another image of their class.
    s = torch.cat([codes.s[:quarter], partners(codes.s)[quarter:]])
    foreign = torch.cat([z[:half].roll(1, 0)[:quarter], torch.randn_like(z[quarter:half])])
    drawn = model.decode(torch.cat([s, codes.s[:half]]), torch.cat([z, foreign]))
    losses = {"pixel": F.mse_loss(drawn[: len(x)], x), "kl": _kl(codes.z, codes.log_variance, x)}
    return losses, (x[:half], drawn[len(x) :])


def _jha(model: Disentangler, x: Tensor, codes: Codes) -> Terms:
    pairs = len(x) // 4
    drawn = model.decode(partners(codes.s), reparameterised(codes.z, codes.log_variance))
    with torch.no_grad():  # The reverse cycle trains the encoder alone.
        unrelated = model.decode(codes.s[: 2 * pairs], torch.randn_like(codes.z[:pairs]).repeat(2, 1))
    z = model.encode(unrelated).z
    reverse = F.l1_loss(z[:pairs], z[pairs:])
    return {"pixel": F.mse_loss(drawn, x), "kl": _kl(codes.z, codes.log_variance, x), "reverse": reverse}, None


TERMS = {"vae": _vae, "szabo": _szabo, "mathieu": _mathieu, "jha": _jha}


def loop(state: State[DisentangleNetworks], config: DisentangleConfig, data: Holdout, compute: Compute) -> Loop:
    model = state.networks.model
    discriminator = state.networks.discriminator
    rows = data.training.rows
    same_class = SameClassSampler(data.training.labels)
    weights = {
        "pixel": 1,
        "kl": config.kl_weight,
        "adversarial": config.adversarial_weight,
        "reverse": config.reverse_weight,
    }

    def pair_logits(first: Tensor, second: Tensor) -> Tensor:
        assert discriminator is not None
        with compute.autocast():
            return discriminator(2 * torch.cat([first, second], 1) - 1).float()

    def disentangling(this_pass: Pass) -> None:
        x = this_pass.inputs["pixels"] / 255
        with compute.autocast():
            terms, judged = TERMS[config.model](model, x, model.encode(x))
        if judged is not None:
            first, generated = judged
            real = pair_logits(first, x[len(first) :])
            fake = pair_logits(first, generated)
            terms["adversarial"] = F.softplus(-fake).mean()
            discriminator_loss = (F.softplus(-real) + F.softplus(fake)).mean()
            this_pass.backward(discriminator_loss, "discriminator", retain_graph=True)
            this_pass.log(discriminator=discriminator_loss, accuracy=torch.cat([real > 0, fake < 0]).float().mean())
        this_pass.backward(torch.stack([weights[name] * term for name, term in terms.items()]).sum(), "model")
        this_pass.log(**terms)

    def drop_idle(_: Means) -> None:
        """The decoder hears only noise from such a dimension, yet its faint mean tells the class once scaled up."""
        styles = torch.cat([model.encode(part).z for part in _some_images(data, compute.device).split(64)])
        model.used.copy_(styles.var(0) > IDLE_VARIANCE)

    def halfway(step: int) -> bool:
        return config.drop_idle and model.gaussian_style and step == config.steps // 2

    def with_partners(items: Tensor, generator: torch.Generator) -> Tensor:
        return torch.cat([items, same_class.of(items, generator)])

    pauses = {"discriminator": lambda means: means["accuracy"] >= ACCURATE}
    phases = [
        # It runs only once, and so is never captured.
        Phase("drop_idle", due=halfway, after=drop_idle),
        Phase("disentangle", disentangling, tuple(state.optimisers), pauses=pauses),
    ]
    pixels = Column(lambda items: data.data.pixels(rows[items])[:, : data.channels])
    examples = Examples(len(rows), {"pixels": pixels}, with_partners=with_partners)
    return Loop(state, config, examples, phases, averaged=[model.used])
