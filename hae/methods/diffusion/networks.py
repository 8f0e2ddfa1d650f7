"""The denoiser, and the frozen DINOv2 through which it sees a reference."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hae.configs import MOST_LAYERS
from hae.errors import require, require_between
from hae.networks.extractors import DINOV2_DEPTH, DINOV2_PATCH, DINOV2_WIDTH, dinov2_network, fill_dinov2
from hae.networks.pretrained import imagenet_input

# Attention works on a grid of so many cells a side, whatever the image's size.
CELLS = 8
HEAD_WIDTH = 64
# Images in [-1, 1] are divided by this, so that they have about the variance of the noise.
DATA_STD = 0.5
FREQUENCIES = 64
# Each kinship, for a pair that was resampled and for one that was not.
LABELS = 8

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


class Kinship(IntEnum):
    """How the image to be drawn is related to the reference. With NONE the denoiser does not see the reference."""

    PHOTO = 0
    SIMILAR = 1
    CLASS = 2
    NONE = 3


@dataclass(frozen=True)
class DiffusionNetworkConfig:
    """The diffusion decoder's size.

    Args:
        size: Side in pixels at which it draws, whatever data.resolution is: 32, 64, 128 or 256.
        channels: Of the convolutions at 16, 32, 64 and 128 px. It uses those up to half of its size.
        width: Of the attention blocks, a multiple of 64.
        depth: The number of attention blocks.
        encoder_size: Side in pixels at which DINOv2 sees an image: 28, 56 or 112.
        encoder_depth: How many of DINOv2's 12 blocks are used.
    """

    size: int = 64
    channels: tuple[int, ...] = (192, 96, 64, 32)
    width: int = 384
    depth: int = 8
    encoder_size: int = CELLS * DINOV2_PATCH
    encoder_depth: int = DINOV2_DEPTH

    def __post_init__(self) -> None:
        require(self.size in (32, 64, 128, 256), f"size must be 32, 64, 128 or 256, not {self.size}")
        require(
            len(self.channels) >= self.levels and min(self.channels) > 0,
            f"channels needs {self.levels} positive number(s) for a size of {self.size}",
        )
        require(
            self.width > 0 and self.width % HEAD_WIDTH == 0,
            f"width must be a multiple of {HEAD_WIDTH}, not {self.width}",
        )
        require_between(2, MOST_LAYERS, depth=self.depth)
        require(self.encoder_size in (28, 56, 112), f"encoder_size must be 28, 56 or 112, not {self.encoder_size}")
        require_between(1, DINOV2_DEPTH, encoder_depth=self.encoder_depth)

    @property
    def levels(self) -> int:
        """The halvings from half of the image's side to the grid of cells."""
        return (self.size // (2 * CELLS)).bit_length() - 1


def rms(values: Tensor) -> Tensor:
    return F.rms_norm(values, values.shape[-1:], eps=1e-6)


def _channel_rms(maps: Tensor) -> Tensor:
    return rms(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _zeroed(layer: Layer) -> Layer:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Encoder(nn.Module):
    """DINOv2-S's class token and then a token for each cell, [N, 1 + CELLS², 384], for images in [-1, 1]."""

    def __init__(self, config: DiffusionNetworkConfig) -> None:
        super().__init__()
        self.size = config.encoder_size
        self.net = dinov2_network(config.encoder_size, config.encoder_depth)

    def load_pretrained(self, file: Path) -> None:
        fill_dinov2(self.net, file)

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.net.forward_features(imagenet_input(images, self.size))
        patches = self.size // DINOV2_PATCH
        grid = tokens[:, 1:].unflatten(1, (patches, 1, patches, 1))
        cells = grid.expand(-1, -1, CELLS // patches, -1, CELLS // patches, -1).flatten(1, 4)
        return torch.cat([tokens[:, :1], cells], 1)


class Reference(NamedTuple):
    """What the denoiser reads of references. No step of sampling changes it, so it is computed once.

    Attributes:
        images: [N, 3, H, W], over DATA_STD.
        summary: [N, width].
        keys: For each attention block, [N, blocks, cells, width]. So are `values`.
    """

    images: Tensor
    summary: Tensor
    keys: Tensor
    values: Tensor

    def rows(self, index: Tensor) -> "Reference":
        return Reference(*(part[index] for part in self))


class ConvBlock(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.second = _zeroed(nn.Conv2d(channels, channels, 3, padding=1, bias=False))
        self.modulation = _zeroed(nn.Linear(width, 2 * channels))

    def forward(self, maps: Tensor, condition: Tensor) -> Tensor:
        scale, shift = self.modulation(condition)[:, :, None, None].chunk(2, 1)
        hidden = _channel_rms(self.first(F.silu(_channel_rms(maps))))
        return maps + self.second(F.silu(torch.addcmul(shift, hidden, 1 + scale)))


class Level(nn.Module):
    """The convolutions at one size, on the way down and on the way up."""

    def __init__(self, channels: int, coarser_channels: int, width: int) -> None:
        super().__init__()
        self.down_blocks = nn.ModuleList(ConvBlock(channels, width) for _ in range(2))
        self.downsample = nn.Conv2d(channels, coarser_channels, 2, 2)
        self.upsample = nn.ConvTranspose2d(coarser_channels, channels, 2, 2)
        self.up_blocks = nn.ModuleList(ConvBlock(channels, width) for _ in range(2))


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    def heads(tokens: Tensor) -> Tensor:
        return tokens.unflatten(2, (-1, HEAD_WIDTH)).transpose(1, 2)

    mixed = F.scaled_dot_product_attention(rms(heads(queries)), rms(heads(keys)), heads(values), scale=0.25)
    return mixed.transpose(1, 2).flatten(2)


class AttentionBlock(nn.Module):
    """Self-attention, attention to the reference, and an MLP. Each of the three has a shift and a scale."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.self_in = nn.Linear(width, 3 * width)
        self.self_out = _zeroed(nn.Linear(width, width))
        self.cross_query = nn.Linear(width, width)
        self.cross_key_value = nn.Linear(width, 2 * width)
        self.cross_out = _zeroed(nn.Linear(width, width))
        self.mlp_in = nn.Linear(width, 4 * width)
        self.mlp_out = _zeroed(nn.Linear(4 * width, width))
        self.modulation_offset = nn.Parameter(torch.zeros(6, width))

    def forward(self, tokens: Tensor, keys: Tensor, values: Tensor, modulation: Tensor) -> Tensor:
        modulation = (modulation + self.modulation_offset)[:, :, None]

        def modulated(tokens: Tensor, part: int) -> Tensor:
            return torch.addcmul(modulation[:, 2 * part], rms(tokens), 1 + modulation[:, 2 * part + 1])

        tokens = tokens + self.self_out(_attend(*self.self_in(modulated(tokens, 0)).chunk(3, 2)))
        tokens = tokens + self.cross_out(_attend(self.cross_query(modulated(tokens, 1)), keys, values))
        return tokens + self.mlp_out(F.gelu(self.mlp_in(modulated(tokens, 2))))


def _cell_positions(width: int) -> Tensor:
    """[CELLS², width]: waves of each cell's row, and then of its column."""
    phases = torch.arange(CELLS)[:, None] * torch.linspace(0.1, 2.5, width // 4)
    waves = 0.5 * torch.cat([phases.sin(), phases.cos()], 1)
    return torch.cat([waves.repeat_interleave(CELLS, 0), waves.repeat(CELLS, 1)], 1)


class Denoiser(nn.Module):
    """A U-Net with a transformer at its coarsest size.

    From cos(angle) image + sin(angle) noise it predicts the velocity, cos(angle) noise - sin(angle) image.
    """

    def __init__(self, config: DiffusionNetworkConfig) -> None:
        super().__init__()
        width = config.width
        channels = [*reversed(config.channels[: config.levels]), width]
        self.patch = config.size // CELLS

        self.angle_embedding = nn.Sequential(nn.Linear(2 * FREQUENCIES, width), nn.SiLU(), nn.Linear(width, width))
        self.label_embedding = nn.Linear(LABELS, width)
        self.summary_embedding = nn.Linear(DINOV2_WIDTH, width)
        self.token_embedding = nn.Linear(DINOV2_WIDTH, width)
        self.patch_embedding = nn.Linear(3 * self.patch**2, width)
        self.context_mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.position = nn.Parameter(_cell_positions(width))
        self.modulation = _zeroed(nn.Linear(width, 6 * width))

        # The stem reads squares of 2 x 2 pixels of two images. The head writes 12 values for such a square, and has
        # 16 outputs because a GPU's fast kernels need a multiple of 8.
        self.stem = nn.Conv2d(24, channels[0], 3, padding=1)
        self.head = _zeroed(nn.Conv2d(channels[0], 16, 3, padding=1))
        self.levels: Any = nn.ModuleList(Level(channels[k], channels[k + 1], width) for k in range(config.levels))
        self.blocks: Any = nn.ModuleList(AttentionBlock(width) for _ in range(config.depth))
        self.alignment_head = nn.Sequential(nn.Linear(width, 768), nn.SiLU(), nn.Linear(768, DINOV2_WIDTH))

    def read(self, images: Tensor, tokens: Tensor, kinship: Tensor) -> Reference:
        """From references in [-1, 1] and their encoder's tokens."""
        hidden = kinship == int(Kinship.NONE)
        images = (images / DATA_STD).masked_fill(hidden[:, None, None, None], 0)
        tokens = rms(tokens).masked_fill(hidden[:, None, None], 0)
        patches = F.pixel_unshuffle(images, self.patch).flatten(2).mT
        context = self.token_embedding(tokens[:, 1:]) + self.patch_embedding(patches) + self.position
        context = rms(context + self.context_mlp(rms(context)))
        keys, values = torch.stack([block.cross_key_value(context) for block in self.blocks], 1).chunk(2, 3)
        return Reference(images, self.summary_embedding(tokens[:, 0]), keys, values)

    def blank(self, like: Tensor) -> Reference:
        """No reference, for each of the images `like`."""
        tokens = like.new_zeros(1, 1 + CELLS**2, DINOV2_WIDTH)
        one = self.read(like[:1], tokens, torch.full((1,), Kinship.NONE.value, device=like.device))
        return one.rows(torch.zeros(len(like), dtype=torch.long, device=like.device))

    def _condition(self, angle: Tensor, summary: Tensor, kinship: Tensor, resampled: Tensor) -> Tensor:
        frequencies = torch.exp(torch.arange(FREQUENCIES, device=angle.device) * (5.3 / (FREQUENCIES - 1)))
        phases = angle[:, None] * frequencies
        label = kinship + LABELS // 2 * resampled
        one_hot = label[:, None] == torch.arange(LABELS, device=angle.device)
        embedded = self.angle_embedding(torch.cat([phases.sin(), phases.cos()], 1))
        return F.silu(embedded + self.label_embedding(one_hot.float()) + summary)

    def forward(
        self, noisy: Tensor, angle: Tensor, reference: Reference, kinship: Tensor, resampled: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The velocity, and the middle block's tokens. `resampled` says which images have been blurred by a warp."""
        condition = self._condition(angle, reference.summary, kinship, resampled)
        maps = F.pixel_unshuffle(torch.cat([noisy, reference.images], 1), 2)
        maps = self.stem(maps.contiguous(memory_format=torch.channels_last))
        skips = []
        for level in self.levels:
            for block in level.down_blocks:
                maps = block(maps, condition)
            skips.append(maps)
            maps = level.downsample(maps)

        modulation = self.modulation(condition).unflatten(1, (6, -1))
        tokens = maps.flatten(2).mT + self.position
        outputs = []
        for block, keys, values in zip(self.blocks, reference.keys.unbind(1), reference.values.unbind(1), strict=True):
            tokens = block(tokens, keys, values, modulation)
            outputs.append(tokens)

        maps = tokens.mT.unflatten(2, (CELLS, CELLS))
        for level in reversed(self.levels):
            maps = level.upsample(maps) + skips.pop()
            for block in level.up_blocks:
                maps = block(maps, condition)
        velocity = F.pixel_shuffle(self.head(maps)[:, :12], 2).float()
        return velocity, outputs[len(outputs) // 2 - 1]
