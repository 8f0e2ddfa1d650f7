"""Whether the decoder hands back training images: how near its outputs lie to them, beside real unseen images."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hae.data.dataset import Dataset
from hae.data.images import png
from hae.data.photos import resize
from hae.edits.method import Options
from hae.figures.sections import Section, Table
from hae.figures.sheets import sheet
from hae.methods.diffusion.method import Diffusion
from hae.methods.implementation import Findings, ReportInputs
from hae.seeding import shuffled, stream

MOST_REAL, MOST_OUTPUTS = 256, 64
READ_TOGETHER = 256
THUMBNAIL = 16
# An image is close to a seen one if only this share of real unseen images are as close.
CLOSE_SHARE = 0.05
# Of 64 outputs that lie as real images do, chance would hardly ever make so many close.
SUSPECT_SHARE = 0.25
PAIRS_SHOWN = 6
MEASURES = {"dinov2": "DINOv2", "pixels": "Pixels"}


def _vectors(method: Diffusion, pixels: Tensor) -> dict[str, Tensor]:
    """For each measure, unit vectors [N, views, D]. The pixels' second view is the mirror image."""
    thumbnails = resize(pixels, THUMBNAIL, THUMBNAIL).float()
    thumbnails = thumbnails - thumbnails.mean((2, 3), keepdim=True)
    views = {
        "dinov2": method.features(pixels)[:, None],
        "pixels": torch.stack([thumbnails, thumbnails.flip(3)], 1).flatten(2),
    }
    return {name: F.normalize(vectors, dim=2) for name, vectors in views.items()}


def nearest_seen(
    embed: Callable[[Tensor], dict[str, Tensor]], pixels: Tensor, seen: Iterable[Tensor]
) -> dict[str, tuple[Tensor, Tensor]]:
    """For each measure: each image's cosine distance to the nearest of the `seen` batches' images, and its number."""
    queries = embed(pixels)
    distances: dict[str, list[Tensor]] = {name: [] for name in queries}
    numbers: dict[str, list[Tensor]] = {name: [] for name in queries}
    first = 0
    for batch in seen:
        for name, vectors in embed(batch).items():
            similarity, number = (queries[name] @ vectors[:, 0].T).amax(1).max(1)
            distances[name].append((1 - similarity).clamp_min(0))
            numbers[name].append(first + number)
        first += len(batch)
    nearest = {}
    for name in queries:
        least, batch_number = torch.stack(distances[name]).min(0)
        nearest[name] = least, torch.stack(numbers[name]).gather(0, batch_number[None])[0]
    return nearest


def _outputs(method: Diffusion, data: Dataset, rows: Sequence[int], seed: int, options: Options) -> Tensor:
    """One for each reference. It depends only on that row, so the report can draw it again."""
    draws = [stream(seed, "copies", row) for row in rows]
    return torch.cat(method.generate_each(data.pixels(torch.tensor(rows)), [1] * len(rows), draws, options))


def _summary(distances: Tensor, close: Tensor) -> dict[str, float]:
    return {
        "median": float(distances.median()),
        "least": float(distances.min()),
        "close": float((distances < close).float().mean()),
    }


def measure(method: Diffusion, data: Dataset, seed: int, options: Options) -> Findings:
    """Against every seen image. `pairs` names the rows of the nearest outputs' references and of their seen images."""
    unseen = torch.cat([data.rows[name] for name in data.scored("unseen")])
    real = shuffled(unseen, seed, "copies")[:MOST_REAL]
    references = real[:MOST_OUTPUTS].tolist()
    outputs = _outputs(method, data, references, seed, options)
    seen = data.training().rows
    batches = map(data.pixels, seen.split(READ_TOGETHER))
    nearest = nearest_seen(lambda pixels: _vectors(method, pixels), torch.cat([outputs, data.pixels(real)]), batches)

    findings: Findings = {"outputs": len(outputs), "real": len(real), "seen": len(seen)}
    for name, (distances, numbers) in nearest.items():
        of_outputs, of_real = distances.split([len(outputs), len(real)])
        close = of_real.quantile(CLOSE_SHARE)
        pairs = [
            {"reference": references[place], "seen": int(seen[numbers[place]]), "distance": float(of_outputs[place])}
            for place in of_outputs.argsort(stable=True)[:PAIRS_SHOWN].tolist()
        ]
        findings[name] = {"outputs": _summary(of_outputs, close), "real": _summary(of_real, close), "pairs": pairs}
    return findings


def _pairs_sheet(method: Diffusion, inputs: ReportInputs, pairs: Sequence[dict[str, Any]]) -> bytes:
    data = inputs.data
    references = [pair["reference"] for pair in pairs]
    columns = (
        data.pixels(torch.tensor(references)),
        _outputs(method, data, references, inputs.seed, inputs.generate.options),
        data.pixels(torch.tensor([pair["seen"] for pair in pairs])),
    )
    rows = [[column[place, None] for column in columns] for place in range(len(pairs))]
    labels = [f"{pair['distance']:.3f}" for pair in pairs]
    return png(sheet(rows, labels, ["Reference", "Output", "Nearest seen"]))


def sections(method: Diffusion, inputs: ReportInputs) -> list[Section]:
    findings = inputs.findings["copies"]
    rows = []
    for name, label in MEASURES.items():
        for group, images in (("outputs", "Outputs"), ("real", "Real unseen images")):
            scores = findings[name][group]
            distances = {"Median distance": f"{scores['median']:.3f}", "Least distance": f"{scores['least']:.3f}"}
            rows.append({"Measure": label, "Images": images} | distances | {"Close": f"{scores['close']:.0%}"})
    if any(findings[name]["outputs"]["close"] > SUSPECT_SHARE for name in MEASURES):
        verdict = (
            "Many outputs lie closer to a training image than real images do. If the pairs below show copies, lower "
            "--diffusion.steps or add images, and share neither the model nor its outputs."
        )
    else:
        verdict = f"At most {SUSPECT_SHARE:.0%} of the outputs are close. A rare copy would show in the pairs below."
    text = (
        f"The cosine distance to the nearest of the {findings['seen']} seen images, for {findings['outputs']} outputs "
        f"of unseen references and for {findings['real']} real unseen images. An image is close if only "
        f"{CLOSE_SHARE:.0%} of the real ones are as near. {verdict} Images that an earlier run trained these weights "
        "on are not compared."
    )
    sheets = {
        f"The nearest outputs, by {label}": _pairs_sheet(method, inputs, findings[name]["pairs"])
        for name, label in MEASURES.items()
    }
    return [Section("does it copy training images?", text, Table(rows), sheets=sheets)]
