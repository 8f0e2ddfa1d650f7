"""Measure each edit on the validation images, and choose the mixtures. No output that a user gets is ever scored."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor

from hae.data.dataset import Dataset, TrainingImages
from hae.data.mirroring import may_mirror
from hae.data.photos import as_photos
from hae.data.same_class import SameClassSampler
from hae.edits.fields import apply_field
from hae.edits.keep import USUAL_KEEP
from hae.edits.method import Method, Weights
from hae.errors import require, require_at_least, require_between
from hae.methods.auto.crops import tones
from hae.methods.auto.method import TONE_CHANGES, Auto, AutoModelConfig
from hae.methods.auto.mixture import CROP, EXPOSURE, TURN, UPSIDE_DOWN, Component, Drawing
from hae.methods.auto.search import EACH, MOST_DRAWN, Pool, Search, accuracies_with_drawings, best_drawings
from hae.metrics.calibration import calibration_rows
from hae.networks.extractors import require_patches
from hae.seeding import stream

Features = Callable[[Tensor], Tensor]

STRENGTHS = {CROP: (0.4, 1.0, 2.0), TURN: (1.0,), EXPOSURE: (1.0,), UPSIDE_DOWN: (1.0,)}
OTHER_STRENGTHS = (0.4, 0.7, 1.0)


@dataclass(frozen=True)
class AutoConfig:
    """How the `auto` method's mixture is chosen.

    Args:
        edits: Those that it may mix. By default crop, turn, exposure, upside_down the methods that edit pixels,
            and diffusion.
        mirror: Whether it may mirror outputs or turn them upside down, where the data allows it.
        references: Of all validation classes together, and at most half of each.
        classes: The most validation classes. Seen ones make up this number for the measure of retention.
        real_images: Of all those classes together.
        judge_size: Side in pixels at which DINOv2 and ResNet-18 see the images, a multiple of 14.
    """

    edits: tuple[str, ...] | None = None
    mirror: bool = True
    references: int = 48
    classes: int = 12
    real_images: int = 288
    judge_size: int = 98

    def __post_init__(self) -> None:
        require(self.edits is None or self.edits, "edits needs at least one name")
        require_at_least(2, classes=self.classes)
        require_between(1, 256, references=self.references)
        require_between(4, 4096, real_images=self.real_images)
        require_patches(self.judge_size)

    def allows(self, name: str) -> bool:
        return self.edits is None or name in self.edits

    def components(self, mixable: Iterable[str], drawing: Iterable[str] = ()) -> tuple[Component, ...]:
        """`mixable` names the model's methods that edit pixels, and `drawing` those that draw for a mixture."""
        editing = [*STRENGTHS, *mixable]
        known = [*editing, *drawing]
        require({*(self.edits or ())} <= {*known}, f"auto.edits may name only {', '.join(known)}")
        names = [name for name in editing if self.allows(name)]
        require(names, "auto.edits needs an edit of the photo's own pixels")
        return tuple((name, strength) for name in names for strength in STRENGTHS.get(name, OTHER_STRENGTHS))


def _tone_changes(data: TrainingImages, seed: int) -> Tensor:
    """Differences between two images of a class, scaled to the class's own spread."""
    draw = stream(seed, "tones")
    first = torch.randint(len(data.rows), (TONE_CHANGES,), generator=draw)
    second = SameClassSampler(data.labels).of(first, draw)
    return (tones(data.pixels(second)) - tones(data.pixels(first))) / 2**0.5


def _outputs(method: Auto, pixels: Tensor, seed: int) -> Tensor:
    """[references, components, EACH, 3, H, W]. Every other one is mirrored, if the method mirrors."""
    made = []
    config = method.config
    for number, photo in enumerate(as_photos(pixels)):
        for place, component in enumerate(config.components):
            draw = stream(seed, "auto", photo.pixels.numpy().tobytes(), repr(component))
            fields = method.component_fields(component, photo, EACH, draw, config.mirror)
            for turn, field in enumerate(fields, number + place):
                made.append(apply_field(field.flipped(-1) if config.mirror and turn % 2 else field, photo.source))
    return torch.stack(made).unflatten(0, (len(pixels), len(config.components), EACH))


def _drawn_outputs(methods: Mapping[str, Method], drawings: Sequence[Drawing], pixels: Tensor, seed: int) -> Tensor:
    """[references, drawings, MOST_DRAWN, 3, H, W]."""
    outputs: list[Tensor] = []
    for photo in as_photos(pixels):
        for name, options in drawings:
            draw = stream(seed, "auto", photo.pixels.numpy().tobytes(), name, repr(options))
            outputs += methods[name].generate([photo], MOST_DRAWN, draw, options)
    return torch.stack(outputs).unflatten(0, (len(pixels), len(drawings), MOST_DRAWN))


def _features(networks: Sequence[Features], classes: Iterable[Tensor]) -> list[Tensor]:
    """For each network, [classes, references, kinds, outputs, D], from each class's outputs."""
    by_class = [[net(outputs.flatten(0, 2)).unflatten(0, outputs.shape[:3]) for net in networks] for outputs in classes]
    return [torch.stack(features) for features in zip(*by_class, strict=True)]


def calibrate(
    others: Mapping[str, Method],
    networks: Sequence[Features],
    data: Dataset,
    config: AutoConfig,
    seed: int,
    drawings: Sequence[Drawing] = (),
) -> tuple[AutoModelConfig, Weights, dict[str, Any]]:
    """With the scores behind the choice. The first network is DINOv2. `others` has the methods of `drawings`."""
    drawing = list(dict.fromkeys(name for name, _ in drawings))
    mixable = [name for name in others if name not in drawing]
    seen = data.training()
    mirror, upside_down = (
        config.mirror and data.mirror and may_mirror(data.pixels, seen.rows, seed, axis) for axis in (-1, -2)
    )
    components = tuple(each for each in config.components(mixable, drawing) if upside_down or each[0] != UPSIDE_DOWN)
    require(components, "auto.edits names only upside_down, which this data does not allow")
    weights = {"tone_changes": _tone_changes(seen, seed)}
    method = Auto(AutoModelConfig(components, (), (), mirror), 0, weights)
    method.load_state_dict(weights)
    method.link(others)

    classes = min(len(data.scored("validation")), config.classes)
    each = max(config.real_images // classes, 2)
    rows, real_rows = calibration_rows(data, config.references, config.classes, each, seed, config.classes)
    references = [data.pixels(own[: min(map(len, rows))]) for own in rows]
    real_rows[classes:] = [own[: max(config.real_images // config.classes // 2, 2)] for own in real_rows[classes:]]
    outputs = _features(networks, (_outputs(method, pixels, seed) for pixels in references))
    pools = [
        Pool(torch.stack([*map(net, references)]), features, [net(data.pixels(real)) for real in real_rows])
        for net, features in zip(networks, outputs, strict=True)
    ]
    search = Search(pools)
    front = search.front()
    mixtures = tuple(tuple(count / sum(counts) for count in counts) for counts in front)
    retentions = tuple(round(search.scores(counts).retention, 4) for counts in front)
    alone = (EACH * torch.eye(len(components))).long().tolist()
    findings: dict[str, Any] = {
        "mixtures": [asdict(search.scores(counts)) for counts in front],
        "components": [asdict(search.scores(tuple(counts))) for counts in alone],
        "references": classes * len(references[0]),
    }
    chosen = AutoModelConfig(components, mixtures, retentions, mirror)
    if drawings:
        # They keep the class less often and look less real than edits do, so accuracy alone judges them.
        usual = next((counts for counts in front if search.scores(counts).retention >= USUAL_KEEP), front[-1])
        drawn_features = _features(networks, (_drawn_outputs(others, drawings, pixels, seed) for pixels in references))
        accuracies = accuracies_with_drawings(pools, drawn_features, usual)
        best, drawn = best_drawings(accuracies)
        shares = tuple(count / sum(best) for count in best)
        chosen = replace(chosen, drawings=tuple(drawings), drawing_shares=shares, drawn=drawn)
        findings["drawings"] = [{"counts": counts, "one_shot": accuracy} for counts, accuracy in accuracies.items()]
    return chosen, weights, findings
