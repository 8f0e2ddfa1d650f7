"""The `warp` method: change a reference as the seen images nearest to it in the ball differ from their classmates."""

import torch
from torch import Tensor, nn

from hae import ball
from hae.data.images import quantise, to_signed
from hae.data.same_class import SameClassSampler
from hae.methods.warp.networks import ErrorPredictor, WarpDecoder, WarpEncoder, WarpNetworkConfig, to_ball
from hae.seeding import stream

NEIGHBOURS, CANDIDATES = 16, 16
PIXELS_PER_BATCH = 1 << 17


class Warper(nn.Module):
    """It takes and gives uint8 pixels [N, 3, H, W] on the CPU.

    Attributes:
        seen_codes: Of seen images, each of which has a classmate among them.
        seen_groups: Their classes. Mirrored images form classes of their own.
        errors: The forecast errors of edits between those classmates, in rising order.
    """

    seen_codes: Tensor
    seen_groups: Tensor
    errors: Tensor

    ERRORS = 1024

    def __init__(self, config: WarpNetworkConfig, resolution: int, seen: int) -> None:
        super().__init__()
        self.coder, self.painter = WarpEncoder(config, resolution), WarpDecoder(config, resolution)
        self.forecast, self.batch = ErrorPredictor(config), max(PIXELS_PER_BATCH // resolution**2, 1)
        self.register_buffer("seen_codes", torch.zeros(seen, config.dim))
        self.register_buffer("seen_groups", torch.zeros(seen, dtype=torch.long))
        self.register_buffer("errors", torch.zeros(self.ERRORS))

    def remember(self, codes: Tensor, groups: Tensor) -> None:
        """Fill the buffers."""
        draw = stream("errors")
        starts = torch.randint(len(codes), (self.ERRORS,), generator=draw)
        self.seen_codes.copy_(codes)
        self.seen_groups.copy_(groups)
        edits = self.seen_codes[SameClassSampler(groups).of(starts, draw)] - self.seen_codes[starts]
        self.errors.copy_(self.forecast(self.seen_codes[starts], edits).sort().values)

    def codes(self, pixels: Tensor) -> Tensor:
        """[N, dim], on the networks' device."""
        return torch.cat([self.coder(to_signed(part.to(self.errors.device))) for part in pixels.split(self.batch)])

    def neighbours(self, code: Tensor) -> Tensor:
        """The places in `seen_codes` of those nearest to a code [dim], by the ball's distance."""
        distances = ball.distance(to_ball(code.cpu().double()), to_ball(self.seen_codes.cpu().double()))
        return distances.topk(min(NEIGHBOURS, len(distances)), largest=False).indices

    def edits(self, code: Tensor, n: int, strength: float, draw: torch.Generator) -> Tensor:
        """[n, dim] for a code [dim]: each leads from one of its neighbours to a classmate of that neighbour.

        The strength scales them. Below 1 it also passes over those that the painter would draw worst, keeping the
        share strength² of all. So a reference that shows little, such as a face in the dark, is changed less.
        """
        near = self.neighbours(code)
        starts = near[torch.randint(len(near), (n, CANDIDATES), generator=draw)]
        candidates = (
            self.seen_codes[SameClassSampler(self.seen_groups.cpu()).of(starts, draw)] - self.seen_codes[starts]
        )
        limit = self.errors[round(min(strength, 1) ** 2 * (self.ERRORS - 1))]
        # The first within the limit, else the nearest to it.
        chosen = (self.forecast(code, candidates) - limit).clamp_min(0).argmin(1)
        return strength * candidates[torch.arange(n), chosen]

    def paint(self, pixels: Tensor, edits: Tensor) -> Tensor:
        """Images [N, 3, H, W], or one for all, each under its edit [N, dim]."""
        codes, pixels = self.codes(pixels).expand_as(edits), pixels.expand(len(edits), -1, -1, -1)
        parts = zip(*(each.split(self.batch) for each in (pixels, codes, edits)), strict=True)
        return torch.cat([quantise(self.painter(to_signed(x.to(z.device)), z, e).images).cpu() for x, z, e in parts])

    def generate(self, references: Tensor, n: int, strength: float, draw: torch.Generator) -> Tensor:
        """n outputs, from references of one class in turn."""
        made = references.new_empty(n, *references.shape[1:])
        for first, pixels in enumerate(references[:n].split(1)):
            own = made[first :: len(references)]
            own.copy_(self.paint(pixels, self.edits(self.codes(pixels)[0], len(own), strength, draw)))
        return made

    def transfer(self, pixels: Tensor, ends: Tensor, strength: float = 1.0) -> Tensor:
        """Each image under the edit that leads from the first of two `ends` to the second."""
        return self.paint(pixels, strength * self.codes(ends).diff(dim=0).expand(len(pixels), -1))

    def interpolate(self, ends: Tensor, count: int) -> Tensor:
        """Frames on the geodesic between two images: both are painted to each point, and the nearer shows more."""
        codes, share = self.codes(ends), torch.linspace(0, 1, count)
        points = to_ball(codes.cpu().double())
        path = 2 * ball.log0(ball.geodesic(points[0], points[1], share[:, None].double())).float().to(codes.device)
        first, second = (self.paint(end[None], path - code).float() for end, code in zip(ends, codes, strict=True))
        return torch.lerp(first, second, share[:, None, None, None]).round().byte()
