"""The second paper's figures, for one model. Images and classes are the first of the sample, never picked."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor

from hae.data.images import quantise
from hae.data.splits import class_of
from hae.figures.sheets import sheet
from hae.geometry.decoding import Decode, resampled
from hae.geometry.disentangling.analysis import LatentAnalysis, at_style
from hae.seeding import stream

FRAMES = 9
MANY_FRAMES = 15
SHOWN = 6


def to_rgb(images: Tensor) -> Tensor:
    """From [N, channels, H, W] in [0, 1] to uint8 on the CPU."""
    return quantise(2 * images - 1).expand(-1, 3, -1, -1).cpu()


def _both_paths(of: LatentAnalysis, ends: Tensor, labels: Sequence[str], frames: int, heading: str) -> Image.Image:
    paths = (resampled(each, frames - 1) for each in (ends, of.config.solve(of.decode, ends).points))
    rows = [[to_rgb(of.decode(path))] for pair in zip(*paths, strict=True) for path in pair]
    return sheet(rows, [f"{label}, {way}" for label in labels for way in ("straight", "geodesic")], [heading])


def _centre_and_edge(of: LatentAnalysis, label: int) -> Tensor:
    own = of.points[of.sample.labels == label]
    return torch.stack([own.mean(0), own[(own - own.mean(0)).norm(dim=1).argmax()]])


def _styles(of: LatentAnalysis) -> Image.Image:
    """Szabó's z has no prior, so other images lend theirs."""
    drawn = torch.randn(3, len(of.style), generator=stream("styles")).to(of.device)
    ends = _centre_and_edge(of, 0)[None]
    rows = []
    labels = []
    for number, z in enumerate(of.codes.z[:3] if of.model.kind == "szabo" else drawn, 1):
        decode: Decode = at_style(of.model, z)
        for way, path in (("straight", ends), ("geodesic", of.config.solve(decode, ends).points)):
            rows.append([to_rgb(decode(resampled(path, FRAMES - 1)[0]))])
            labels.append(f"Style {number}, {way}")
    return sheet(rows, labels, ["From the centre to the edge"])


def _swaps(of: LatentAnalysis, names: Sequence[str], images: Tensor) -> Image.Image:
    s, z, _ = of.model.encode(images)
    rows = [[to_rgb(images[:0]), to_rgb(images)]]
    rows += [
        [to_rgb(image[None]), to_rgb(of.model.decode(own.expand_as(s), z))]
        for image, own in zip(images, s, strict=True)
    ]
    return sheet(rows, ["", *names], ["s from", "z from"])


@torch.no_grad()
def pictures(of: LatentAnalysis) -> dict[str, Image.Image]:
    groups = of.sample.groups[:SHOWN]
    names = [class_of(of.data.data.ids[int(rows[0])]) for rows in groups]
    images = of.data.images(torch.stack([rows[0] for rows in groups]), of.device)
    codes = of.model.encode(images)
    crossings = torch.stack([codes.s[:-1], codes.s[1:]], 1)[::2]
    routes = [f"{a} to {b}" for a, b in zip(names[::2], names[1::2], strict=False)]
    found = {
        "samples": sheet(
            [[to_rgb(images)], [to_rgb(of.model.decode(codes.s, codes.z))]], ["Held out", "Decoded"], [""]
        ),
        "within": _both_paths(
            of, torch.stack([_centre_and_edge(of, k) for k in (0, 1)]), names[:2], FRAMES, "From the centre to the edge"
        ),
        "between": _both_paths(of, crossings, routes, FRAMES, ""),
        "slowly": _both_paths(of, crossings[:1], routes[:1], MANY_FRAMES, ""),
    }
    return found if of.model.kind == "vae" else found | {"swaps": _swaps(of, names, images), "styles": _styles(of)}
