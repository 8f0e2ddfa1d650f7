"""The training loop: take the noise out of a pair's target, given its reference."""

import copy
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hae.compute import Compute
from hae.errors import require_at_least, require_between
from hae.methods.diffusion.muon import Muon
from hae.methods.diffusion.networks import DATA_STD, Denoiser, DiffusionNetworkConfig, Encoder, rms
from hae.methods.diffusion.pairs import PairMaker, Pairs
from hae.training.batches import DecayingLoopConfig
from hae.training.compiling import compilable
from hae.training.loop import Examples, Loop, Means, Pass, Phase, Schedule
from hae.training.state import State

# Of the logarithm of the noise's level.
LOG_NOISE_MEAN, LOG_NOISE_STD = 0.4, 1.4
ADAMW_DECAY, MUON_DECAY = 0.01, 0.05
MAX_GRAD_NORM = 1.0
# The average of the weights reaches back over about one part in so many of the steps taken.
AVERAGED_PART = 30
# The layers that start at zero lie three deep, and a model in which one still is zero reads as damaged.
LEAST_STEPS = 3


@dataclass(frozen=True)
class DiffusionConfig(DecayingLoopConfig):
    """The `diffusion` method. Its batch counts pairs.

    Args:
        alignment_weight: Of the loss that makes the middle block predict DINOv2's tokens of the clean target.
        disguise: A factor on the shares of pairs that are bent and recoloured. 0 turns that off.
        freedom: How far a pair's images are moved apart, from 0 to 1. By default it is measured: 0 where all subjects
            lie in one place.
    """

    steps: int = 30_000
    batch: int = 192
    micro_batch: int | None = 16
    lr: float = 1.2e-3
    warmup: int = 100
    decay: float = 0.5
    network: DiffusionNetworkConfig = field(default_factory=DiffusionNetworkConfig)
    alignment_weight: float = 0.1
    disguise: float = 1.0
    freedom: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(LEAST_STEPS, steps=self.steps)
        require_at_least(0, alignment_weight=self.alignment_weight)
        require_between(0, 1, disguise=self.disguise, freedom=self.freedom or 0)


class DiffusionNetworks(nn.Module):
    """Checkpoints fix these names. The average is what a model holds."""

    def __init__(self, average: Denoiser) -> None:
        super().__init__()
        self.denoiser = copy.deepcopy(average)
        self.average = average.requires_grad_(False)


def start(config: DiffusionConfig, denoiser: Denoiser, compute: Compute) -> State[DiffusionNetworks]:
    """Training works on a copy of the denoiser, which itself becomes the average."""
    nets = DiffusionNetworks(denoiser)
    compute.place(nets)
    matrices: list[Tensor] = []
    others: list[Tensor] = []
    for name, weight in nets.denoiser.named_parameters():
        is_matrix = name.startswith("blocks.") and name.endswith(".weight")
        (matrices if is_matrix else others).append(weight)
    optimisers = {
        "adamw": torch.optim.AdamW(others, config.lr, (0.9, 0.99), weight_decay=ADAMW_DECAY, fused=True),
        "muon": Muon(matrices, config.lr, MUON_DECAY, torch.bfloat16 if compute.bfloat16 else torch.float32),
    }
    return State(nets, optimisers)


def losses(denoiser: Denoiser, encoder: Encoder, pairs: Pairs, angle: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The velocity's squared error, and the cosine loss of "Representation Alignment for Generation"."""
    with torch.no_grad():
        reference_tokens, target_tokens = encoder(torch.cat([pairs.references, pairs.targets])).chunk(2)
    clean = pairs.targets / DATA_STD
    cos = angle.cos()[:, None, None, None]
    sin = angle.sin()[:, None, None, None]
    reference = denoiser.read(pairs.references, reference_tokens, pairs.kinship)
    velocity, middle = denoiser(cos * clean + sin * noise, angle, reference, pairs.kinship, pairs.resampled)
    predicted_tokens = denoiser.alignment_head(rms(middle))
    alignment = 1 - (rms(predicted_tokens.float()) * rms(target_tokens[:, 1:].float())).mean()
    return F.mse_loss(velocity, cos * noise - sin * clean), alignment


def loop(
    state: State[DiffusionNetworks],
    config: DiffusionConfig,
    examples: Examples,
    make_pairs: PairMaker,
    encoder: Encoder,
    compute: Compute,
) -> Loop:
    nets = state.networks
    compiled_losses = compilable(losses)
    forgetting = Schedule(lambda step: min(1.0, AVERAGED_PART / (step + 1)), compute.device)

    def denoise(this_pass: Pass) -> None:
        pairs = make_pairs(this_pass.inputs["pixels"])
        log_level = LOG_NOISE_MEAN + LOG_NOISE_STD * torch.randn(len(pairs.targets), device=compute.device)
        noise = torch.randn(pairs.targets.shape, device=compute.device)
        with compute.autocast():
            error, alignment = compiled_losses(nets.denoiser, encoder, pairs, log_level.exp().atan(), noise)
        # One backward pass serves both optimisers, which share the denoiser's weights out between them.
        (this_pass.share * (error + config.alignment_weight * alignment)).backward()
        this_pass.log(denoising=error, alignment=alignment)

    def update_average(_means: Means) -> None:
        averaged: list[Tensor] = list(nets.average.parameters())
        gaps = torch._foreach_sub(list(nets.denoiser.parameters()), averaged)
        torch._foreach_mul_(gaps, forgetting.value)
        torch._foreach_add_(averaged, gaps)

    phase = Phase("denoise", denoise, ("adamw", "muon"), after=update_average)
    return Loop(state, config, examples, [phase], [forgetting], MAX_GRAD_NORM)
