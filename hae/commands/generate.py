"""Make new images of each image's class."""

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hae.commands.editing import asked_edit, edit_flags, given_options, load_model, model_argument
from hae.commands.inputs import check_inversion, find_images, images_argument, read_photos
from hae.commands.outputs import out_flags, require_free
from hae.data.sizes import require_count
from hae.methods.geodesic import require_radius
from hae.progress import progress

if TYPE_CHECKING:
    from torch import Tensor


def flags(command: argparse.ArgumentParser) -> None:
    command.epilog = "example: hae generate builtin rose.jpg --out new  (writes new/rose-000.png and so on)"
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
    require_count(options.n)
    paths, stems = find_images(options.images, options.out)
    endings = [f"{index:03}" for index in range(options.n)]
    if options.inversions:
        endings.append("inversion")
    files = [options.out / f"{stem}-{ending}.png" for stem in stems for ending in endings]
    require_free(files, options.overwrite, paths)

    model = load_model(options)
    from hae.data.images import write_pngs
    from hae.edits.method import latent_space, unedited

    if options.parent_radius is not None:
        require_radius(options.parent_radius, "the parent's radius")
        if not (options.method or given_options(options)):
            options.method = model.methods[0]  # The paper's, if the model holds it.
    edit = asked_edit(model, options)
    method = model.method(edit.method)
    photos = read_photos(model, paths, options.size)

    def outputs() -> Iterator["Tensor"]:
        for path, photo in zip(paths, photos, strict=True):
            if options.parent_radius is None:
                made = model.sample([photo], options.n, options.seed, edit)
            else:
                space = latent_space(method, "make related classes")
                made = space.relatives(photo, options.n, options.seed, options.parent_radius, edit.options)
            check_inversion(path, photo, method, edit, report=options.inversions)
            yield from made
            if options.inversions:
                yield unedited(method, photo, edit.options)

    write_pngs(progress(outputs(), "generating", len(files)), files)
    print(f"wrote {len(paths) * options.n} images to {options.out}")
