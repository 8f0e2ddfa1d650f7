"""Write each image's point of the Poincaré ball, or its W+, to a table."""

import argparse
from pathlib import Path

from hae.commands.editing import load_model, model_argument
from hae.commands.inputs import find_images, images_argument
from hae.commands.outputs import overwrite_flag, require_free
from hae.errors import require
from hae.figures.tables import csv_file
from hae.iterables import batched
from hae.progress import progress
from hae.writing import whole_file

BATCH = 16


def flags(command: argparse.ArgumentParser) -> None:
    command.epilog = "example: hae embed runs/demo/model photos --out codes.csv"
    model_argument(command)
    images_argument(command)
    command.add_argument(
        "--out",
        required=True,
        type=Path,
        metavar="FILE",
        help="a .csv with one row an image, or a .npz with the arrays `files` and `codes`",
    )
    overwrite_flag(command)
    command.add_argument(
        "--space", default="ball", choices=["ball", "w_plus"], help="the paper's ball, or pSp's W+ (default: ball)"
    )


def run(options: argparse.Namespace) -> None:
    import numpy as np

    out = options.out
    kind = options.out.suffix.lower()
    require(kind in (".csv", ".npz"), f"--out must be a .csv or .npz file, not {out}")
    require_free([out], options.overwrite)
    paths, _ = find_images(options.images)
    model = load_model(options)
    encode = model.embed if options.space == "ball" else model.invert
    batches = list(batched(paths, BATCH))
    codes = np.concatenate([encode(batch).numpy() for batch in progress(batches, "embedding", len(batches))])
    names = list(map(str, paths))

    with whole_file(out) as draft, draft.open("wb") as file:
        if kind == ".npz":
            np.savez(file, files=np.array(names), codes=codes)
        else:
            letter = "z" if options.space == "ball" else "w"
            header = ["file", *("_".join([letter, *map(str, place)]) for place in np.ndindex(codes.shape[1:]))]
            file.write(csv_file([header, *([path, *code.ravel()] for path, code in zip(paths, codes, strict=True))]))
    print(f"wrote the codes of {len(paths)} images, each of shape {list(codes.shape[1:])}, to {out}")
