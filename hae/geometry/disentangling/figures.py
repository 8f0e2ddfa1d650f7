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
    """Images [N, channels, H, W] in [0, 1] as RGB in uint8, on the CPU."""
    return quantise(2 * images - 1).expand(-1, 3, -1, -1).cpu()


def _both_paths(
    analysis: LatentAnalysis, ends: Tensor, labels: Sequence[str], frames: int, heading: str
) -> Image.Image:
    paths = (resampled(points, frames - 1) for points in (ends, analysis.config.solve(analysis.decode, ends).points))
    rows = [[to_rgb(analysis.decode(path))] for pair in zip(*paths, strict=True) for path in pair]
    return sheet(rows, [f"{label}, {way}" for label in labels for way in ("straight", "geodesic")], [heading])


def _centre_and_edge(analysis: LatentAnalysis, label: int) -> Tensor:
    codes = analysis.points[analysis.sample.labels == label]
    centre = codes.mean(0)
    edge = codes[(codes - centre).norm(dim=1).argmax()]
    return torch.stack([centre, edge])


def _styles(analysis: LatentAnalysis) -> Image.Image:
    """One path under three styles. Szabó's z has no prior, so other images lend theirs."""
    drawn = torch.randn(3, len(analysis.style), generator=stream("styles")).to(analysis.device)
    ends = _centre_and_edge(analysis, 0)[None]
    rows = []
    labels = []
    for number, z in enumerate(analysis.codes.z[:3] if analysis.model.kind == "szabo" else drawn, 1):
        decode: Decode = at_style(analysis.model, z)
        for way, path in (("straight", ends), ("geodesic", analysis.config.solve(decode, ends).points)):
            rows.append([to_rgb(decode(resampled(path, FRAMES - 1)[0]))])
            labels.append(f"Style {number}, {way}")
    return sheet(rows, labels, ["From the centre to the edge"])


def _swaps(analysis: LatentAnalysis, names: Sequence[str], images: Tensor) -> Image.Image:
    s, z, _ = analysis.model.encode(images)
    rows = [[to_rgb(images[:0]), to_rgb(images)]]
    rows += [
        [to_rgb(image[None]), to_rgb(analysis.model.decode(class_code.expand_as(s), z))]
        for image, class_code in zip(images, s, strict=True)
    ]
    return sheet(rows, ["", *names], ["s from", "z from"])


@torch.no_grad()
def pictures(analysis: LatentAnalysis) -> dict[str, Image.Image]:
    groups = analysis.sample.groups[:SHOWN]
    names = [class_of(analysis.data.data.ids[int(rows[0])]) for rows in groups]
    images = analysis.data.images(torch.stack([rows[0] for rows in groups]), analysis.device)
    codes = analysis.model.encode(images)
    crossings = torch.stack([codes.s[:-1], codes.s[1:]], 1)[::2]
    routes = [f"{a} to {b}" for a, b in zip(names[::2], names[1::2], strict=False)]
    sheets = {
        "samples": sheet(
            [[to_rgb(images)], [to_rgb(analysis.model.decode(codes.s, codes.z))]], ["Held out", "Decoded"], [""]
        ),
        "within": _both_paths(
            analysis,
            torch.stack([_centre_and_edge(analysis, k) for k in (0, 1)]),
            names[:2],
            FRAMES,
            "From the centre to the edge",
        ),
        "between": _both_paths(analysis, crossings, routes, FRAMES, ""),
        "slowly": _both_paths(analysis, crossings[:1], routes[:1], MANY_FRAMES, ""),
    }
    if analysis.model.kind != "vae":
        sheets["swaps"] = _swaps(analysis, names, images)
        sheets["styles"] = _styles(analysis)
    return sheets
