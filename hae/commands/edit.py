"""Change many images in the way that two others differ."""

import argparse
from pathlib import Path

from hae.commands.files import (
    check_inversion,
    find_images,
    images_argument,
    out_flags,
    read_pixels,
    require_free,
    write_pixels,
)
from hae.commands.shared import asked_edit, method_flags, model_argument, open_model, progress
from hae.errors import require_between

STRONGEST = 10


def flags(command: argparse.ArgumentParser) -> None:
    command.epilog = (
        "example: hae edit runs/demo/model letters --from thin.png --to bold.png --out bold  "
        "(writes bold/a-edited.png for letters/a.png)"
    )
    model_argument(command)
    images_argument(command)
    command.add_argument("--from", dest="start", required=True, type=Path, metavar="A", help="an image before the edit")
    command.add_argument(
        "--to", dest="end", required=True, type=Path, metavar="B", help="one after it, best of the same class as A"
    )
    out_flags(command)
    command.add_argument(
        "--strength", type=float, default=1.0, metavar="S", help="0.5 goes half as far, -1 the other way (default: 1)"
    )
    method_flags(command)


def run(options: argparse.Namespace) -> None:
    from hae.edits import transfer

    require_between(-STRONGEST, STRONGEST, strength=options.strength)
    paths, stems = find_images(options.images)
    files = [options.out / f"{stem}-edited.png" for stem in stems]
    require_free(files, options.overwrite)
    model = open_model(options)
    edit, pixels = asked_edit(model, options), read_pixels(model, [options.start, options.end, *paths])
    ends, images = pixels[:2], pixels[2:].split(1)
    for path, image, file in progress(zip(paths, images, files, strict=True), "editing", len(paths)):
        write_pixels(transfer(model, image, ends, options.strength, edit), [file])
        check_inversion(path, image, model.unedited(image, edit))
    print(f"wrote {len(files)} images to {options.out}")
