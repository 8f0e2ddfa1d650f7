"""Copy a data set, and fill up its rare classes with new images."""

import argparse
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import hae
from hae.commands.editing import edit_flags, given_options, load_model, model_argument
from hae.commands.source import DATA_HELP, source_flags, source_settings
from hae.errors import require
from hae.progress import progress
from hae.text import printable

if TYPE_CHECKING:
    from hae.augmentation.copying import DatasetCopy
    from hae.augmentation.generation import OutputWriter
    from hae.augmentation.originals import Originals

FAR_LARGER = 2


def flags(command: argparse.ArgumentParser) -> None:
    model_argument(command)
    command.add_argument("dataset", type=Path, metavar="DATASET", help=DATA_HELP)
    command.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    command.add_argument("--count", type=int, help="images that a class should reach (default: twice the largest)")
    command.add_argument(
        "--no-annotations", action="store_true", help="leave out masks and label files, and write only the images"
    )
    edit_flags(command)
    source_flags(command)
    command.add_argument("--compare", action="store_true", help="test which way of training a classifier is best")
    command.add_argument(
        "--backbone",
        default="resnet18.a1_in1k",
        metavar="NAME",
        help="of --compare: a timm model (default: %(default)s)",
    )
    command.add_argument("--input-size", type=int, metavar="N", help="of that backbone, in pixels (default: its own)")
    command.add_argument("--fine-tune", action="store_true", help="train the whole backbone, and not a linear probe")
    command.add_argument("--fine-tune-steps", type=int, default=150, metavar="N", help="default: %(default)s")


def _report(copy: "DatasetCopy", out: Path, drawn_side: int | None) -> None:
    originals = copy.originals
    added = sum(originals.added.values())
    side = copy.resolution if copy.size == "resolution" else copy.size
    size = "their own size" if side == "original" else f"{side} px"
    filled = sum(count > 0 for count in originals.added.values())
    print(
        f"wrote {len(copy.entries) - added} real and {added} new images at {size} to {out}, with manifest.csv. "
        f"Classes filled up to {originals.count}: {filled} of {len(originals.classes)}."
    )
    if filled < len(originals.classes):
        print(
            "Only some classes got new images, so a classifier may learn that an edited look means those classes. "
            "With no --count, every class is edited."
        )
    if copy.drawn_each:
        print(f"In every class, {copy.drawn_each} of the new images are drawings. With --drawn 0 none is.")
    if originals.annotations:
        print(f"{len(originals.annotations)} images have masks or label files, and their new images have them too.")
    if copy.other_entries:
        print(f"{len(copy.other_entries)} test or unlabelled images were copied too, and nothing was made from them.")
    problems = originals.problems + copy.problems
    if drawn_side and (originals.usual_side if side == "original" else side) > drawn_side:
        problems.append(
            f"the new images are enlarged from {drawn_side} px and the real ones are sharp, so a classifier may learn "
            "that blur means a rare class: leave out --size"
        )
    elif isinstance(side, int) and originals.usual_side > FAR_LARGER * side:
        cure = "use a --method that edits pixels" if drawn_side else "pass --size original"
        problems.append(
            f"the photos are about {originals.usual_side} px, and the copies are {side} px. They have lost that "
            f"detail, so a classifier may do better on the originals: {cure}"
        )
    for problem in problems:
        print(f"warning: {printable(problem)}", file=sys.stderr)


def _require_carried(originals: "Originals", writer: "OutputWriter") -> None:
    """Refuse a size or a method under which the copy would lose what comes with the images."""
    if originals.placed_annotations:
        require(
            writer.moves_annotations,
            f"{writer.edit.method} cannot move masks or boxes such as {originals.placed_annotations[0]}: "
            "use builtin or another --method, or pass --no-annotations",
        )
    if writer.size != "original":
        originals.require_resizable()


def run(options: argparse.Namespace) -> None:
    require(
        options.compare or not (options.fine_tune or options.input_size), "--fine-tune and --input-size need --compare"
    )
    model = load_model(options)
    from hae.augmentation.copying import DatasetCopy
    from hae.augmentation.generation import OutputWriter, write_all
    from hae.augmentation.originals import Originals
    from hae.augmentation.staging import require_unused, staged
    from hae.configs import build
    from hae.data.source_config import SourceConfig
    from hae.seeding import derive_seed

    edit = model.edit_for_classifier(options.method, **given_options(options))
    drawn_side = model.method(edit.method).drawn_side
    # Beside sharp photos, the blur of an enlarged drawing would tell a classifier which classes were rare.
    size = model.output_size(drawn_side if options.size is None else options.size)
    config = build(SourceConfig, {"range": model.range} | source_settings(options), "data.")
    with ExitStack() as opened:
        originals = Originals(options.dataset, config, opened, options.count, not options.no_annotations)
        originals.require_apart(options.out)
        require_unused(options.out)
        if edit.options.get("drawn") and originals.placed_annotations:
            originals.problems.append("drawings cannot carry masks or boxes, so all new images are edits")
            edit = replace(edit, options=edit.options | {"drawn": 0.0})
        compare = None
        if options.compare:
            from hae.augmentation.compare import Compare  # It imports torchvision, in two seconds.

            compare = Compare(options, originals, model, edit)
        model.guide(lambda: originals.squares(originals.sample(options.seed), model.resolution, "squash"))
        writer = OutputWriter(model, edit, size, options.seed, config.range)
        _require_carried(originals, writer)

        request = derive_seed(hae.__version__, originals.digest(), model.digest(), repr((edit, size, options.seed)))
        with staged(options.out, str(request)) as root:
            copy = DatasetCopy(originals, root, size, model.resolution, model.fit, edit.options.get("drawn", 0.0))
            classes = progress(copy.copy_real(options.seed), "copying", len(originals.classes))
            tasks = [task for class_tasks in classes for task in class_tasks]
            kept = sum(originals.added.values()) - sum(len(task.outputs) for task in tasks)
            if kept:
                print(f"going on after the {kept} new images of an earlier run")
            list(progress(write_all(writer, tasks), "filling", len(tasks)))
            results = compare.run(copy) if compare else []
    _report(copy, options.out, drawn_side)
    for line in results:
        print(printable(line))
