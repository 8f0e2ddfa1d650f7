"""Make new images of each image's class."""

import argparse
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
    references = _references(options.images)
    # Images of one name, such as a/1.png and b/1.jpg, get a number each.
    targets, uses = [], Counter[str]()
    for _, stem in references:
        uses[str(stem).casefold()] += 1
        repeat = uses[str(stem).casefold()]
        name = stem if repeat == 1 else f"{stem}({repeat})"
        targets.append([options.out / f"{name}-{index:03}.png" for index in range(options.n)])
    for file in (file for files in targets for file in files):
        require(options.overwrite or not file.exists(), f"{file} exists: choose another --out, or pass --overwrite")

    model = hae.load(options.model, options.device)
    images = [hae.read_image(path, model.resolution) for path, _ in references]
    settings = edit_settings(options)
    for image, files in progress(zip(images, targets, strict=True), "generating", len(images)):
        for output, file in zip(model.generate([image], options.n, **settings)[0], files, strict=True):
            file.parent.mkdir(parents=True, exist_ok=True)
            output.save(file)
    print(f"wrote {len(images) * options.n} images to {options.out}")
