"""The flags of the commands that read a data set. They are spelled as training's are."""

import argparse
from typing import Any

DATA_HELP = "class folders, files named <class>_<n>, a zip or tar, or a .csv, .parquet or .npy file"


def source_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--data.layout",
        metavar="HOW",
        help="what gives the class, if that is ambiguous: labels, parent_folder, top_folder, first_underscore "
        "or last_underscore",
    )
    command.add_argument(
        "--data.split", metavar="WHAT", help="what its train and test parts divide: classes, images, or none"
    )
    command.add_argument(
        "--data.skip_share", type=float, metavar="SHARE", help="of the images that may be unreadable (default: 0.1)"
    )


def source_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The `--data.*` flags that were given, as fields of the config."""
    given = {name: value for name, value in vars(options).items() if value is not None}
    return {name.removeprefix("data."): value for name, value in given.items() if name.startswith("data.")}
