"""The `hae` command."""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from hae.errors import HaeError, one_line, require


class Parser(argparse.ArgumentParser):
    """Reports a bad command line as any other bad input: in one line."""

    def error(self, message: str) -> NoReturn:
        raise HaeError(message)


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


def generate(options: argparse.Namespace) -> None:
    from rich.console import Console
    from rich.progress import track

    import hae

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
    settings = {name: getattr(options, name) for name in ("seed", "method", "radius", "step")}
    pairs = list(zip(images, targets, strict=True))
    for image, files in track(pairs, "generating", console=Console(stderr=True), disable=not sys.stderr.isatty()):
        for output, file in zip(model.generate([image], options.n, **settings)[0], files, strict=True):
            file.parent.mkdir(parents=True, exist_ok=True)
            output.save(file)
    print(f"wrote {len(images) * options.n} images to {options.out}")


def _parser() -> Parser:
    parser = Parser(prog="hae", description="Few-shot image generation.", allow_abbrev=False)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    command = commands.add_parser("generate", help="make new images of each image's class", allow_abbrev=False)
    command.set_defaults(run=generate)
    command.add_argument("model", help="a model folder, or an address such as models:/hae@champion")
    command.add_argument("images", nargs="+", type=Path, metavar="IMAGE_OR_FOLDER")
    command.add_argument("--out", required=True, type=Path, metavar="DIR", help="where the PNG files go")
    command.add_argument("-n", type=int, default=8, help="new images for each one given (default: 8)")
    command.add_argument("--seed", type=int, default=0, help="the same seed gives the same images (default: 0)")
    command.add_argument("--method", help="geodesic, the paper's")
    command.add_argument(
        "--radius", type=float, help="up to 6.2126; smaller gives more variety and keeps the class less"
    )
    command.add_argument("--step", type=float, help="hyperbolic distance from the reference to each output")
    command.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda", "mps"])
    command.add_argument("--overwrite", action="store_true", help="replace files that are already in DIR")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = _parser().parse_args(arguments)
        options.run(options)
    except (HaeError, OSError) as error:
        print(f"error: {one_line(error)}", file=sys.stderr)
        return 1
    return 0
