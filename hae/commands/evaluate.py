"""Score folders of generated images."""

import argparse
import json
from contextlib import ExitStack
from pathlib import Path

from hae.commands.outputs import overwrite_flag, require_free
from hae.commands.source import LAYOUT_SETTINGS, fit_flag, source_flags, source_settings
from hae.errors import require
from hae.text import printable
from hae.writing import write_whole


def flags(command: argparse.ArgumentParser) -> None:
    layout = "a folder or zip, with one folder for each class, files named <class>_<number>, or no classes"
    command.add_argument("real", type=Path, metavar="REAL", help=layout)
    command.add_argument("generated", nargs="+", type=Path, metavar="GENERATED", help="one method's outputs, likewise")
    command.add_argument(
        "--protocol",
        choices=["standard", "field", "field-lite"],
        help="field is WaveGAN's and LSO's: 128 outputs and 30 real images a class at up to 128 px, legacy FID, and "
        "LPIPS-VGG at 32 px (default: standard)",
    )
    command.add_argument(
        "--table1",
        metavar="DATA_SET",
        help="the field protocol, with the real count and size of flowers, animal_faces or vggfaces",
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
    source_flags(command, LAYOUT_SETTINGS)
    fit_flag(command)
    overwrite_flag(command)


def run(options: argparse.Namespace) -> None:
    with ExitStack() as opened:
        _evaluate(options, opened)


def _evaluate(options: argparse.Namespace, opened: ExitStack) -> None:
    from hae.compute import Compute
    from hae.configs import build
    from hae.data.dataset import DataConfig
    from hae.data.images import png
    from hae.figures.tables import csv_file, heading, with_interval
    from hae.metrics.baselines import BASELINES
    from hae.metrics.evaluation import Evaluation
    from hae.metrics.protocol import MetricsConfig, table1_settings
    from hae.metrics.scores import Evaluator
    from hae.networks.pretrained import download

    several = len(options.generated) > 1
    require(several or not options.blind, "--blind needs two or more folders to compare")
    out = options.out or (Path("evaluation") if several else None)
    require_free([out / name for name in ("scores.json", "sheet.png", "key.csv")] if out else (), options.overwrite)
    evaluation = Evaluation(
        options.real, options.generated, options.size, opened, build(DataConfig, source_settings(options), "data.")
    )
    judge_size = options.judge_size or (84 if evaluation.size <= 64 else 224)
    settings = table1_settings(options.table1) if options.table1 else {}
    if options.protocol:
        settings["protocol"] = options.protocol
    config = MetricsConfig(options.frechet, options.diversity, judge_size, **settings)
    evaluation.scored_files(config)
    files = {name: getattr(options, f"weights.{name}") or download(name) for name in sorted(config.networks)}
    if out:
        out.mkdir(parents=True, exist_ok=True)

    result = evaluation.scores(Evaluator(config, files.__getitem__, Compute.choose(options.device).device))
    classes = "1 class" if result["classes"] == 1 else f"{result['classes']} classes"
    print(
        f"{classes} at {result['size']} px by {result['fit']}, {result['real_images']} real images, "
        f"{config.protocol} protocol. Diversity is within a {result['diversity_within']}. "
        "Brackets hold 95% intervals.",
        *(f"- {printable(note)}" for note in result["changes"]),
        sep="\n",
    )
    for folder, scores in [*result["scores"].items(), *((BASELINES[k], v) for k, v in result["baselines"].items())]:
        print(f"\n{printable(folder)}: {scores['images']} images, {scores['pairs']} pairs")
        for name, interval in scores["intervals"].items():
            print(f"  {heading(name):32}{with_interval(scores[name], *interval)}")
    if len({scores["images"] for scores in result["scores"].values()}) > 1:
        print("\nThe folders differ in size, which the Fréchet distance depends on: compare the kernel distance.")
    if out:
        write_whole(out / "scores.json", json.dumps(result, indent=1).encode())
        if several:
            picture, key = evaluation.side_by_side(options.blind, options.seed)
            write_whole(out / "sheet.png", png(picture))
            write_whole(out / "key.csv", csv_file(key))
        print(f"\nwrote {'scores.json, sheet.png and key.csv' if several else 'scores.json'} to {out}")
