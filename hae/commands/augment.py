"""Copy a data set, and fill up its rare classes with new images."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path

import hae
from hae.commands.shared import edit_flags, given_options, model_argument, progress
from hae.commands.source import DATA_HELP, source_flags, source_settings
from hae.data.records import printable
from hae.errors import require_at_least

FAR_LARGER = 2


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
    from hae.augmentation.benefit import Benefit, Check, deal
    from hae.augmentation.filling import Filling
    from hae.compute import Compute
    from hae.configs import build
    from hae.data.sources import SourceConfig
    from hae.networks.pretrained import download, resnet18

    with ExitStack() as opened:
        config = build(SourceConfig, source_settings(options), "data.")
        filling = Filling(options.dataset, options.out, options.count, opened, config)
        if options.check:
            require_at_least(1, **{"--check-steps": options.check_steps})
            folds = deal(filling.classes, options.seed)
            trunk = resnet18(getattr(options, "weights.resnet18") or download("resnet18"))
        model = hae.load(options.model, options.device)
        settings = {"seed": options.seed, "method": options.method} | given_options(options)
        size = model.resolution
        made = filling.write(
            size, lambda images, n: model.generate([images], n, **settings)[0], options.seed, model.fit
        )
        filled = [label for label in progress(made, "filling", len(filling.classes)) if filling.added[label]]

    added = sum(filling.added.values())
    print(
        f"wrote {len(filling.entries) - added} real and {added} new images at {size} px to {options.out}, "
        f"with manifest.csv. Classes filled up to {filling.count}: {len(filled)} of {len(filling.classes)}."
    )
    if filling.test_entries:
        print(f"The {len(filling.test_entries)} test images were copied too, and nothing was made from them.")
    for problem in filling.problems:
        print(f"warning: {printable(problem)}", file=sys.stderr)
    if filling.usual_side > FAR_LARGER * size:
        print(
            f"warning: the photos are about {filling.usual_side} px, and this model makes {size} px. The copies have "
            "lost that detail, so a classifier may do better on the originals: train with a higher --data.resolution",
            file=sys.stderr,
        )
    if options.check:
        check = Check(options.out, filling.entries, size, trunk, Compute.choose(options.device))
        scores = check.scores(folds, options.check_steps, options.seed)
        benefit = Benefit.of(progress(scores, "checking", len(folds)))
        print(
            f"Mean accuracy of the classes, on {sum(map(len, folds))} real images held out in {len(folds)} folds: "
            f"{benefit.without:.1%} without the new images, {benefit.with_generated:.1%} with them. The difference is "
            f"{benefit.gain.value:+.1%} (95% interval {benefit.gain.low:+.1%} to {benefit.gain.high:+.1%}).\n"
            f"{benefit.verdict}"
        )
