"""The flags of the commands that read a data set. They are spelled as training's are."""

import argparse
from typing import Any

DATA_HELP = "class folders, files named <class>_<n>, a zip or tar, or a .csv, .parquet or .npy file"


def numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.strip("[]").split(",")))


def source_flags(command: argparse.ArgumentParser, splits: bool = True) -> None:
    command.add_argument(
        "--data.layout",
        metavar="HOW",
        help="what gives the class, if that is ambiguous: labels, parent_folder, top_folder, folder_path, "
        "first_underscore, last_underscore, first_axis or none",
    )
    command.add_argument("--data.label_column", metavar="NAME", help="the classes' column in a CSV or Parquet file")
    command.add_argument("--data.path_column", metavar="NAME", help="the images' column there")
    command.add_argument(
        "--data.range", type=numbers, metavar="BLACK,WHITE", help="of arrays, and of images with more than 8 bits"
    )
    if splits:
        command.add_argument(
            "--data.split", metavar="WHAT", help="what its train and test parts divide: classes, images, or none"
        )
        command.add_argument(
            "--data.skip_share", type=float, metavar="SHARE", help="of the images that may be unreadable (default: 0.1)"
        )


def fit_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument("--data.fit", choices=["crop", "pad", "squash"], help="how an image becomes square")


def source_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The `--data.*` flags that were given, as fields of the config."""
    given = {name: value for name, value in vars(options).items() if value is not None}
    return {name.removeprefix("data."): value for name, value in given.items() if name.startswith("data.")}
