"""Make new images of each image's class."""

import argparse

from hae.commands.files import (
    check_inversion,
    find_images,
    images_argument,
    out_flags,
    read_pixels,
    require_free,
    write_pixels,
)
from hae.commands.shared import asked_edit, edit_flags, model_argument, open_model, progress
from hae.errors import require_at_least


def flags(command: argparse.ArgumentParser) -> None:
    command.epilog = "example: hae generate runs/demo/model rose.jpg --out new  (writes new/rose-000.png and so on)"
    model_argument(command)
    images_argument(command)
    out_flags(command)
    command.add_argument("-n", type=int, default=8, help="new images for each one given (default: 8)")
    edit_flags(command)
    command.add_argument(
        "--parent-radius",
        type=float,
        metavar="R",
        help="make images of related classes, such as felines from a cat: try 5; smaller gives more distant ones. "
        "Alone it selects geodesic",
    )
    command.add_argument(
        "--inversions", action="store_true", help="also write what the method makes of each image with no edit"
    )


def run(options: argparse.Namespace) -> None:
    import torch

    from hae.edits import relatives

    require_at_least(1, n=options.n)
    paths, stems = find_images(options.images)
    endings = [f"{index:03}" for index in range(options.n)] + ["inversion"] * options.inversions
    targets = [[options.out / f"{stem}-{ending}.png" for ending in endings] for stem in stems]
    require_free((file for files in targets for file in files), options.overwrite)
    if options.parent_radius is not None and options.method is None and options.keep is None:
        options.method = "geodesic"

    model = open_model(options)
    edit = asked_edit(model, options)
    work = zip(paths, read_pixels(model, paths).split(1), targets, strict=True)
    for path, pixels, files in progress(work, "generating", len(paths)):
        if options.parent_radius is None:
            made = model.outputs(pixels[0], options.n, options.seed, edit)
        else:
            made = relatives(model, pixels[0], options.n, options.seed, options.parent_radius, edit)
        inversion = model.unedited(pixels, edit)
        check_inversion(path, pixels, inversion, report=options.inversions)
        write_pixels(torch.cat([made, inversion]) if options.inversions else made, files)
    print(f"wrote {len(paths) * options.n} images to {options.out}")
