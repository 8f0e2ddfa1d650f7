"""Make the frames that lead from one image to another."""

import argparse
from pathlib import Path

from hae.commands.editing import asked_edit, edit_flags, load_model, model_argument
from hae.commands.inputs import check_inversion, read_photos
from hae.commands.outputs import out_flags, require_free
from hae.data.sizes import require_count
from hae.progress import progress


def flags(command: argparse.ArgumentParser) -> None:
    command.epilog = "example: hae interpolate runs/demo/model a.jpg b.jpg --out frames  (writes frames/a-to-b-000.png)"
    model_argument(command)
    command.add_argument("start", type=Path, metavar="FROM", help="the image of the first frame")
    command.add_argument("end", type=Path, metavar="TO", help="the image of the last frame")
    out_flags(command)
    command.add_argument("-n", type=int, default=11, help="frames, with both ends (default: 11)")
    edit_flags(command, generates=False)


def run(options: argparse.Namespace) -> None:
    require_count(options.n, 2)
    paths = [options.start, options.end]
    digits = max(len(str(options.n - 1)), 3)
    files = [options.out / f"{paths[0].stem}-to-{paths[1].stem}-{index:0{digits}}.png" for index in range(options.n)]
    require_free(files, options.overwrite, paths)
    model = load_model(options)
    from hae.data.images import write_pngs
    from hae.edits.method import latent_space

    edit = asked_edit(model, options)
    method = model.method(edit.method)
    start, end = read_photos(model, paths, options.size)
    frames = latent_space(method, "interpolate").interpolate(start, end, options.n, edit.options)
    for path, photo in zip(paths, (start, end), strict=True):
        check_inversion(path, photo, method, edit)
    write_pngs(progress(frames, "writing", len(files)), files)
    print(f"wrote {len(files)} frames to {options.out}")
