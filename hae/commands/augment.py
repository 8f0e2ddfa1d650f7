"""Copy a data set, and fill up its rare classes with new images."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import hae
from hae.commands.editing import asked_edit, edit_flags, model_argument
from hae.commands.source import DATA_HELP, source_flags, source_settings
from hae.errors import require
from hae.progress import progress
from hae.text import printable

if TYPE_CHECKING:
    from hae.augmentation.filling import Filling, Form

FAR_LARGER = 2


def flags(command: argparse.ArgumentParser) -> None:
    model_argument(command)
    command.add_argument("dataset", type=Path, metavar="DATASET", help=DATA_HELP)
    command.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    command.add_argument("--count", type=int, help="images that a class should reach (default: twice the largest)")
    edit_flags(command)
    source_flags(command)
    command.add_argument("--compare", action="store_true", help="test whether the new images beat TrivialAugmentWide")
    command.add_argument(
        "--backbone",
        default="resnet18.a1_in1k",
        metavar="NAME",
        help="of --compare: a timm model (default: %(default)s)",
    )
    command.add_argument("--input-size", type=int, metavar="N", help="of that backbone, in pixels (default: its own)")
    command.add_argument("--fine-tune", action="store_true", help="train the whole backbone, and not a linear probe")
    command.add_argument("--check", action="store_true", help="fine-tune ResNet-18 with and without the new images")
    command.add_argument("--check-steps", type=int, default=150, metavar="N", help="of each fine-tuning (default: 150)")
    command.add_argument("--weights.resnet18", type=Path, metavar="FILE", help="of --check, in place of its download")


def _report(filling: "Filling", form: "Form", out: Path) -> None:
    added, at = sum(filling.added.values()), "their own size" if form.size == "original" else f"{form.side} px"
    print(
        f"wrote {len(filling.entries) - added} real and {added} new images at {at} to {out}, with manifest.csv. "
        f"Classes filled up to {filling.count}: {sum(map(bool, filling.added.values()))} of {len(filling.classes)}."
    )
    if not all(filling.added.values()):
        print(
            "Only some classes got new images, so a classifier may learn that an edited look means those classes. "
            f"--count {2 * filling.largest} or model.transform() edits every class."
        )
    if filling.test_entries:
        print(f"The {len(filling.test_entries)} test images were copied too, and nothing was made from them.")
    for problem in filling.problems:
        print(f"warning: {printable(problem)}", file=sys.stderr)
    if filling.usual_side > FAR_LARGER * form.side:
        print(
            f"warning: the photos are about {filling.usual_side} px, and the copies are {form.side} px. They have "
            "lost that detail, so a classifier may do better on the originals: pass --size original",
            file=sys.stderr,
        )


def run(options: argparse.Namespace) -> None:
    from hae.augmentation.check import Check
    from hae.augmentation.compare import Compare
    from hae.augmentation.filling import Filling, Form
    from hae.augmentation.generation import OutputWriter, write_all
    from hae.augmentation.staging import staged
    from hae.configs import build
    from hae.data.source_config import SourceConfig
    from hae.seeding import derive_seed

    require(
        options.compare or not (options.fine_tune or options.input_size), "--fine-tune and --input-size need --compare"
    )
    model = hae.load(options.model, options.device)
    edit, size = asked_edit(model, options), model.output_size(options.size)
    with ExitStack() as opened:
        config = build(SourceConfig, {"range": model.range} | source_settings(options), "data.")
        filling = Filling(options.dataset, options.out, options.count, opened, config)
        side = {"resolution": model.resolution, "original": filling.usual_side}.get(str(size)) or int(size)
        form, guides = Form(size, side, model.fit), filling.guides(options.seed)
        if not model.guide(lambda: filling.squares(guides, model.resolution, "squash")):
            guides = []
        trials: list[Check | Compare] = [Check(options, filling, set(guides))] if options.check else []
        trials += [Compare(options, filling, set(guides), model)] if options.compare else []

        request = derive_seed(hae.__version__, filling.digest(), model.digest(), repr((edit, size, options.seed)))
        with staged(options.out, str(request)) as root:
            classes = progress(filling.copy_real(root, form, options.seed), "copying", len(filling.classes))
            tasks = [task for own in classes for task in own]
            if kept := sum(filling.added.values()) - sum(len(task.outputs) for task in tasks):
                print(f"going on after the {kept} new images of an earlier run")
            list(
                progress(
                    write_all(OutputWriter(model, edit, size, options.seed, config.range), tasks), "filling", len(tasks)
                )
            )
            results = [line for trial in trials for line in trial.run(root, form)]
    _report(filling, form, options.out)
    for line in results:
        print(printable(line))
