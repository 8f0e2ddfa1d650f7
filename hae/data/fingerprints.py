"""Recognise a picture after it was resized or saved again: within a data set, or among a model's training images."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hae import legacy
from hae.data.photos import resize
from hae.seeding import derive_seed

# Their place among a model's weights.
GROUP = "data"
NAME = "perceptual_hashes"

SIDE = 16
# In grey levels. It is added to a picture's contrast, so that a faint picture's JPEG noise is not magnified.
CONTRAST_FLOOR = 20
# Between the signatures of one picture. A JPEG of quality 75 moves a photo by about 0.02.
COPY_DISTANCE = 0.05
BITS = 256
BIN_WIDTH = 0.2
# A bit flips with a chance of about 0.8 * distance / BIN_WIDTH, and of one half between unrelated pictures.
MOST_FLIPPED_BITS = round(BITS * 0.8 * COPY_DISTANCE / BIN_WIDTH)
ROWS_AT_ONCE = 4096


def signatures(pixels: Tensor) -> Tensor:
    """Signatures [N, D] of uint8 [N, 3, H, W]: a grey thumbnail over its contrast, and each quarter's mean colour."""
    thumbnails = resize(pixels, SIDE, SIDE).float()
    grey = torch.einsum("nchw,c->nhw", thumbnails, torch.tensor([0.299, 0.587, 0.114])).flatten(1)
    pattern = (grey - grey.mean(1, keepdim=True)) / (grey.std(1, keepdim=True) + CONTRAST_FLOOR)
    colours = F.adaptive_avg_pool2d(thumbnails, 2).flatten(1) / 255
    return torch.cat([pattern / SIDE, colours], 1)


@cache
def _projection(width: int) -> tuple[Tensor, Tensor]:
    """Signs [width, BITS] and offsets [BITS]. Models store what they give, so they come from no library's generator."""
    noise = np.frombuffer(hashlib.shake_256(b"hae fingerprints").digest((width + 1) * BITS), np.uint8)
    noise = noise.reshape(width + 1, BITS).astype(np.float32)
    return torch.from_numpy(2 * (noise[1:] % 2) - 1), torch.from_numpy(noise[0] / 128)


def perceptual_hashes(pixels: Tensor) -> Tensor:
    """uint8 [N, BITS / 8]. A bit is the parity of a random projection's bin, so only close pictures' bits agree."""
    vectors = signatures(pixels)
    signs, offsets = _projection(vectors.shape[1])
    bins = (vectors @ signs / BIN_WIDTH + offsets).floor()
    return torch.from_numpy(np.packbits((bins % 2).bool().numpy(), axis=1))


def _signs(hashes: Tensor) -> Tensor:
    return 2 * torch.from_numpy(np.unpackbits(hashes.numpy(), axis=1)).float() - 1


def record_training_images(batches: Iterable[Tensor]) -> dict[str, Tensor]:
    """What a model stores under GROUP, from squares [N, 3, H, W] as it reads them."""
    return {NAME: torch.cat([perceptual_hashes(pixels) for pixels in batches]).unique(dim=0)}


@dataclass(frozen=True)
class TrainingRecord:
    """What a model knows of its training images. Older models have exact hashes, or nothing."""

    stored: Mapping[str, Tensor]

    @property
    def finds_copies(self) -> bool:
        return NAME in self.stored

    def contains(self, pixels: Tensor) -> Tensor | None:
        """For each square [N, 3, H, W], whether it was trained on. None if the model does not say."""
        if legacy.EXACT_HASHES in self.stored:
            hashes = [derive_seed(hashlib.sha256(image.numpy().tobytes()).digest()) for image in pixels]
            return torch.isin(torch.tensor(hashes, dtype=torch.long), self.stored[legacy.EXACT_HASHES])
        if NAME not in self.stored:
            return None
        asked = _signs(perceptual_hashes(pixels))
        seen = torch.zeros(len(pixels), dtype=torch.bool)
        for start in range(0, len(self.stored[NAME]), ROWS_AT_ONCE):
            flipped = (BITS - asked @ _signs(self.stored[NAME][start : start + ROWS_AT_ONCE]).T) / 2
            seen |= (flipped <= MOST_FLIPPED_BITS).any(1)
        return seen
