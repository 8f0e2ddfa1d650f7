"""Copy a data set, and fill up its rare classes with new images."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import hae
from hae.commands.shared import asked_edit, edit_flags, model_argument, progress
from hae.commands.source import DATA_HELP, source_flags, source_settings
from hae.data.records import printable
from hae.errors import require_at_least

FAR_LARGER, LARGEST_CHECKED = 2, 128


def flags(command: argparse.ArgumentParser) -> None:
    model_argument(command)
    command.add_argument("dataset", type=Path, metavar="DATASET", help=DATA_HELP)
    command.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    command.add_argument("--count", type=int, help="images that a class should reach (default: the largest class's)")
    edit_flags(command)
    source_flags(command)
    command.add_argument("--check", action="store_true", help="train a classifier with and without the new images")
    command.add_argument("--check-steps", type=int, default=150, metavar="N", help="of each training (default: 150)")
    command.add_argument("--weights.resnet18", type=Path, metavar="FILE", help="in place of its download")


def run(options: argparse.Namespace) -> None:
    from PIL import Image

    from hae.augmentation.benefit import Benefit, Check, deal
    from hae.augmentation.filling import Filling
    from hae.compute import Compute
    from hae.configs import build
    from hae.data.images import to_pil
    from hae.data.source_config import SourceConfig
    from hae.networks.pretrained import download, resnet18

    with ExitStack() as opened:
        config = build(SourceConfig, source_settings(options), "data.")
        filling = Filling(options.dataset, options.out, options.count, opened, config)
        if options.check:
            require_at_least(1, **{"--check-steps": options.check_steps})
            folds = deal(filling.classes, options.seed)
            trunk = resnet18(getattr(options, "weights.resnet18") or download("resnet18"))
        model = hae.load(options.model, options.device)
        edit, size, side = asked_edit(model, options), model.output_size(options.size), model.resolution

        def generate(images: list[Image.Image], n: int) -> Iterator[Image.Image]:
            photos = [model.photo(image, size) for image in images]
            return (to_pil(made[None])[0] for made in model.sample(photos, n, options.seed, edit))

        made = filling.write(side, generate, options.seed, model.fit, size)
        filled = [label for label in progress(made, "filling", len(filling.classes)) if filling.added[label]]

    side = {"resolution": side, "original": filling.usual_side}.get(str(size)) or int(size)
    at = "their own size" if size == "original" else f"{side} px"
    added = sum(filling.added.values())
    print(
        f"wrote {len(filling.entries) - added} real and {added} new images at {at} to {options.out}, "
        f"with manifest.csv. Classes filled up to {filling.count}: {len(filled)} of {len(filling.classes)}."
    )
    if filling.test_entries:
        print(f"The {len(filling.test_entries)} test images were copied too, and nothing was made from them.")
    for problem in filling.problems:
        print(f"warning: {printable(problem)}", file=sys.stderr)
    if filling.usual_side > FAR_LARGER * side:
        print(
            f"warning: the photos are about {filling.usual_side} px, and the copies are {side} px. They have "
            "lost that detail, so a classifier may do better on the originals: pass --size original",
            file=sys.stderr,
        )
    if options.check:
        check = Check(
            options.out,
            filling.entries,
            side if size == "resolution" else min(side, LARGEST_CHECKED),
            trunk,
            Compute.choose(options.device),
        )
        scores = check.scores(folds, options.check_steps, options.seed)
        benefit = Benefit.of(progress(scores, "checking", len(folds)))
        print(
            f"Mean accuracy of the classes, on {sum(map(len, folds))} real images held out in {len(folds)} folds: "
            f"{benefit.without:.1%} without the new images, {benefit.with_generated:.1%} with them. The difference is "
            f"{benefit.gain.value:+.1%} (95% interval {benefit.gain.low:+.1%} to {benefit.gain.high:+.1%}).\n"
            f"{benefit.verdict}"
        )
