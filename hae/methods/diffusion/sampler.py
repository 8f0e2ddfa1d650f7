"""From noise to images, by the second-order multistep solver of "DPM-Solver++"."""

import math

import torch
from torch import Tensor

from hae.methods.diffusion.networks import DATA_STD, Denoiser, Kinship, Reference

# The noise's standard deviation, where the image's is about 1.
MOST_NOISE, LEAST_NOISE = 60.0, 0.05
# The levels are evenly spaced in this root of the noise.
SPACING_ROOT = 7
# Guidance applies only between these levels, which spares a pass at the others.
GUIDED_NOISE = (0.2, 15.0)


def noise_levels(steps: int) -> list[float]:
    roots = torch.linspace(MOST_NOISE ** (1 / SPACING_ROOT), LEAST_NOISE ** (1 / SPACING_ROOT), steps, device="cpu")
    return (roots**SPACING_ROOT).tolist()


@torch.no_grad()
def sample(
    denoiser: Denoiser, noise: Tensor, reference: Reference, kinship: Kinship, guidance: float, steps: int
) -> Tensor:
    """Images in [-1, 1], one for each row of the unit `noise` and of `reference`."""
    count = len(noise)
    device = noise.device
    blank = denoiser.blank(noise)

    def velocity(noisy: Tensor, angle: float, reference: Reference, kinship: Kinship) -> Tensor:
        angles = torch.full((count,), angle, device=device)
        kinships = torch.full((count,), kinship.value, device=device)
        return denoiser(noisy, angles, reference, kinships, torch.zeros_like(kinships))[0]

    def denoised(images: Tensor, level: float) -> Tensor:
        angle = math.atan(level)
        noisy = images * math.cos(angle)
        predicted = velocity(noisy, angle, reference, kinship)
        if guidance != 1 and GUIDED_NOISE[0] < level < GUIDED_NOISE[1]:
            predicted = torch.lerp(velocity(noisy, angle, blank, Kinship.NONE), predicted, guidance)
        return (noisy * math.cos(angle) - predicted * math.sin(angle)).clamp(-1 / DATA_STD, 1 / DATA_STD)

    levels = noise_levels(steps)
    images = noise * levels[0]
    clean = denoised(images, levels[0])
    target = clean
    for step in range(1, steps):
        images = torch.lerp(target, images, levels[step] / levels[step - 1])
        earlier_clean = clean
        clean = denoised(images, levels[step])
        if step + 1 < steps:
            # The estimate goes on as it has been changing, to the middle of the next step.
            stride_ratio = math.log(levels[step] / levels[step + 1]) / math.log(levels[step - 1] / levels[step])
            target = clean + (clean - earlier_clean) * (stride_ratio / 2)
    return clean * DATA_STD
