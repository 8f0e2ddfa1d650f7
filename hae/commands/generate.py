"""Make new images of each image's class."""

import argparse
import sys
from collections import Counter
from pathlib import Path

import hae
from hae.commands.shared import edit_flags, edit_settings, model_argument, overwrite_flag, progress
from hae.errors import require


def flags(command: argparse.ArgumentParser) -> None:
    model_argument(command)
    command.add_argument("images", nargs="+", type=Path, metavar="IMAGE_OR_FOLDER")
    command.add_argument("--out", required=True, type=Path, metavar="DIR", help="where the PNG files go")
    command.add_argument("-n", type=int, default=8, help="new images for each one given (default: 8)")
    edit_flags(command)
    command.add_argument(
        "--inversions", action="store_true", help="also write what the method makes of each image with no edit"
    )
    overwrite_flag(command)


def _references(inputs: list[Path]) -> list[tuple[Path, Path]]:
    """Each image file, with the stem of its outputs: a folder's layout is kept."""
    from hae.data.sources import image_names

    found = []
    for path in inputs:
        require(path.exists(), f"no such image or folder: {path}")
        if path.is_dir():
            names = image_names(path)
            require(names, f"no images in {path}")
            found += [(path / name, Path(name).with_suffix("")) for name in names]
        else:
            found.append((path, Path(path.stem)))
    return found


def run(options: argparse.Namespace) -> None:
    from hae.data.images import to_pixels
    from hae.data.records import printable
    from hae.editor import Editor
    from hae.metrics.inversion import POOR, inversion_error
    from hae.model import load_as

    references = _references(options.images)
    endings = [f"{index:03}" for index in range(options.n)] + ["inversion"] * options.inversions
    # Images of one name, such as a/1.png and b/1.jpg, get a number each.
    targets, uses = [], Counter[str]()
    for _, stem in references:
        uses[str(stem).casefold()] += 1
        repeat = uses[str(stem).casefold()]
        name = stem if repeat == 1 else f"{stem}({repeat})"
        targets.append([options.out / f"{name}-{ending}.png" for ending in endings])
    for file in (file for files in targets for file in files):
        require(options.overwrite or not file.exists(), f"{file} exists: choose another --out, or pass --overwrite")

    model = load_as(Editor, options.model, options.device)
    images = [hae.read_image(path, model.resolution, model.fit) for path, _ in references]
    settings = edit_settings(options)
    lossy = model.defaults.asked(options.method, options.keep, options.radius, options.step).method == "geodesic"
    work = zip(references, images, targets, strict=True)
    for (path, _), image, files in progress(work, "generating", len(images)):
        (inversion,) = model.reconstruct([image]) if lossy else [image]
        lost = float(inversion_error(to_pixels([image]), to_pixels([inversion])))
        if lost > POOR:
            print(
                f"warning: {printable(str(path))} inverts poorly: {lost:.0%} of its variance is lost", file=sys.stderr
            )
        elif options.inversions:
            print(f"{printable(str(path))}: its inversion loses {lost:.0%} of its variance")
        for output, file in zip([*model.generate([image], options.n, **settings)[0], inversion], files, strict=False):
            file.parent.mkdir(parents=True, exist_ok=True)
            output.save(file)
    print(f"wrote {len(images) * options.n} images to {options.out}")
