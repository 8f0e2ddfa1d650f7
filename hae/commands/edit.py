"""Change many images in the way that two others differ."""

import argparse
from pathlib import Path

from hae.commands.editing import asked_edit, edit_flags, load_model, model_argument
from hae.commands.inputs import check_inversion, find_images, images_argument, read_photos
from hae.commands.outputs import out_flags, require_free
from hae.errors import require_between
from hae.progress import progress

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
    edit_flags(command, generates=False)


def run(options: argparse.Namespace) -> None:
    require_between(-STRONGEST, STRONGEST, strength=options.strength)
    paths, stems = find_images(options.images, options.out)
    files = [options.out / f"{stem}-edited.png" for stem in stems]
    require_free(files, options.overwrite, [*paths, options.start, options.end])
    model = load_model(options)
    from hae.data.images import write_pngs
    from hae.edits.method import latent_space

    edit = asked_edit(model, options)
    method = model.method(edit.method)
    start, end = read_photos(model, [options.start, options.end], options.size)
    photos = read_photos(model, paths, options.size)
    for path, photo, file in progress(zip(paths, photos, files, strict=True), "editing", len(paths)):
        space = latent_space(method, "carry an edit to another image")
        write_pngs([space.transfer(photo, start, end, options.strength, edit.options)], [file])
        check_inversion(path, photo, method, edit)
    print(f"wrote {len(files)} images to {options.out}")
