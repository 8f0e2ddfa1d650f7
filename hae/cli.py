"""The `hae` command."""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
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


def evaluate(options: argparse.Namespace) -> None:
    with ExitStack() as opened:
        _evaluate(options, opened)


def _evaluate(options: argparse.Namespace, opened: ExitStack) -> None:
    import json

    from hae.compute import Compute
    from hae.evaluation import Evaluation
    from hae.metrics.protocol import MetricsConfig
    from hae.metrics.scores import Judge
    from hae.networks.pretrained import download
    from hae.tables import csv_file, heading, with_interval

    several = len(options.generated) > 1
    require(several or not options.blind, "--blind needs two or more folders to compare")
    out = options.out or (Path("evaluation") if several else None)
    for file in [out / name for name in ("scores.json", "sheet.png", "key.csv")] if out else ():
        require(options.overwrite or not file.exists(), f"{file} exists: choose another --out, or pass --overwrite")
    evaluation = Evaluation(options.real, options.generated, options.size, opened)
    judge_size = options.judge_size or (84 if evaluation.size <= 64 else 224)
    config = MetricsConfig(options.frechet, options.diversity, judge_size, protocol=options.protocol)
    evaluation.scored_files(config)
    files = {name: getattr(options, f"weights.{name}") or download(name) for name in sorted(config.networks)}
    if out:
        out.mkdir(parents=True, exist_ok=True)

    result = evaluation.scores(Judge(config, files.__getitem__, Compute.choose(options.device).device))
    print(
        f"{result['classes']} classes at {result['size']} px, {result['real_images']} real images, {config.protocol} "
        f"protocol. Diversity is within a {result['diversity_within']}. Brackets hold 95% intervals."
    )
    for folder, scores in result["scores"].items():
        print(f"\n{folder}: {scores['images']} images, {scores['pairs']} pairs")
        for name, interval in scores["intervals"].items():
            print(f"  {heading(name):32}{with_interval(scores[name], *interval)}")
    if len({scores["images"] for scores in result["scores"].values()}) > 1:
        print("\nThe folders differ in size, which the Fréchet distance depends on: compare the kernel distance.")
    if out:
        (out / "scores.json").write_text(json.dumps(result, indent=1))
        if several:
            picture, key = evaluation.side_by_side(options.blind, options.seed)
            picture.save(out / "sheet.png")
            (out / "key.csv").write_bytes(csv_file(key))
        print(f"\nwrote {'scores.json, sheet.png and key.csv' if several else 'scores.json'} to {out}")


def _evaluate_flags(command: argparse.ArgumentParser) -> None:
    command.set_defaults(run=evaluate)
    layout = "a folder or zip, with one folder for each class or files named <class>_<number>"
    command.add_argument("real", type=Path, metavar="REAL", help=layout)
    command.add_argument("generated", nargs="+", type=Path, metavar="GENERATED", help="one method's outputs, likewise")
    command.add_argument(
        "--protocol",
        default="standard",
        choices=["standard", "field", "field-lite"],
        help="field is the published tables': 128 outputs a class, legacy FID, LPIPS-VGG at 32 px (default: standard)",
    )
    command.add_argument("--frechet", default="dinov2", choices=["dinov2", "inception"], help="default: dinov2")
    command.add_argument(
        "--diversity", default="resnet18", choices=["resnet18", "alexnet", "vgg16"], help="default: resnet18"
    )
    command.add_argument("--size", type=int, help="side at which all images are read (default: the smallest folder's)")
    command.add_argument(
        "--judge-size", type=int, help="side at which DINOv2 sees them (default: 84 up to 64 px, else 224)"
    )
    for name in ("dinov2", "resnet18", "alexnet", "vgg16", "inception"):
        command.add_argument(f"--weights.{name}", type=Path, metavar="FILE", help="in place of its download")
    command.add_argument("--out", type=Path, metavar="DIR", help="default: evaluation, where there are several folders")
    command.add_argument(
        "--blind", action="store_true", help="shuffle the sheet and hide its names, which key.csv gives"
    )
    command.add_argument("--seed", type=int, default=0, help="of that shuffle (default: 0)")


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
    _evaluate_flags(commands.add_parser("evaluate", help="score folders of generated images", allow_abbrev=False))
    for command in commands.choices.values():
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
