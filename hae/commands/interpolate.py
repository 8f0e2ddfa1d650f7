"""Make the frames that lead from one image to another."""

import argparse
from pathlib import Path

from hae.commands.files import check_inversion, out_flags, read_pixels, require_free, write_pixels
from hae.commands.shared import asked_edit, method_flags, model_argument, open_model, progress


def flags(command: argparse.ArgumentParser) -> None:
    command.epilog = "example: hae interpolate runs/demo/model a.jpg b.jpg --out frames  (writes frames/a-to-b-000.png)"
    model_argument(command)
    command.add_argument("start", type=Path, metavar="FROM", help="the image of the first frame")
    command.add_argument("end", type=Path, metavar="TO", help="the image of the last frame")
    out_flags(command)
    command.add_argument("-n", type=int, default=11, help="frames, with both ends (default: 11)")
    method_flags(command)


def run(options: argparse.Namespace) -> None:
    from hae.edits import between

    paths = [options.start, options.end]
    digits = max(len(str(options.n - 1)), 3)
    files = [options.out / f"{paths[0].stem}-to-{paths[1].stem}-{index:0{digits}}.png" for index in range(options.n)]
    require_free(files, options.overwrite)
    model = open_model(options)
    edit, ends = asked_edit(model, options), read_pixels(model, paths)
    frames = between(model, ends, options.n, edit)
    for path, pixels in zip(paths, ends.split(1), strict=True):
        check_inversion(path, pixels, model.unedited(pixels, edit))
    for frame, file in progress(zip(frames.split(1), files, strict=True), "writing", len(files)):
        write_pixels(frame, [file])
    print(f"wrote {len(files)} frames to {options.out}")
