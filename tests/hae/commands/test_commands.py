"""`hae interpolate`, `edit`, `embed` and `generate --parent-radius`, and what every command has in common."""

import csv
import io
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import hae
from hae import ball
from hae.cli import COMMANDS, main
from hae.data.glyphs import render_glyph
from hae.data.images import quantise, to_pixels
from hae.data.photos import as_photos
from hae.errors import HaeError
from tests.helpers import HEIC, run
from tests.public_files import networks, psp_file

WRITERS = {
    "generate": "generate photos --out out -n 2 --parent-radius 4.5",
    "interpolate": "interpolate a.png b.png --out out -n 3",
    "edit": "edit photos --from a.png --to b.png --out out",
    "embed": "embed photos --out out/codes.npz",
}


@pytest.fixture(scope="module")
def model(model_folder):
    return hae.load(model_folder, "cpu")


@pytest.fixture
def command(model_folder, tmp_path, monkeypatch):
    """Runs a line, less its model, in a folder with some images."""
    monkeypatch.chdir(tmp_path)
    Path("photos/deep").mkdir(parents=True)
    for index, name in enumerate(["a.png", "b.png", "photos/=c.png", "photos/deep/é d.png"]):
        render_glyph("ABCD"[index], index, 32).save(name)

    def call(line, *more):
        name, *rest = line.split()
        return main([name, str(model_folder), *rest, *more, "--device", "cpu"])

    return call


def pixels(*files):
    return to_pixels(hae.read_image(file, 32) for file in files)


def written(folder="out"):
    return {
        file.relative_to(folder).as_posix(): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()
    }


def gap(one, other):
    return (one.float() - other.float()).abs().max()


@pytest.mark.parametrize("method", ["warp", "geodesic"])
def test_frames_lead_from_one_image_to_the_other(command, model, method):
    assert command(WRITERS["interpolate"], "--method", method) == 0
    assert sorted(written()) == [f"a-to-b-00{index}.png" for index in range(3)]
    frames, ends = pixels(*sorted(Path("out").iterdir())), pixels("a.png", "b.png")
    expected = ends if method == "warp" else model.geodesic.render(ball.rescale(model.geodesic.points(ends), 6.21))
    assert gap(frames[::2], expected) <= 1 < min(gap(frames[1], end) for end in expected)


@pytest.mark.parametrize("method", ["warp", "geodesic"])
def test_one_edit_is_applied_to_each_image_alone(command, model, method):
    assert command(WRITERS["edit"], "--method", method, "--strength", "-2") == 0
    assert set(written()) == {"=c-edited.png", "deep/é d-edited.png"}
    transfer = partial(model.method(method).transfer, *as_photos(pixels("photos/=c.png", "a.png", "b.png")))
    assert torch.equal(pixels("out/=c-edited.png")[0], transfer(-2, model.edit(method).options))
    assert gap(transfer(0, model.edit(method).options), pixels("out/=c-edited.png")) > 0


def test_the_papers_edit_takes_its_start_to_its_end(model):
    ends, method = to_pixels(render_glyph(sign, 0, 32) for sign in "AB"), model.geodesic
    expected, (a, b) = method.render(ball.rescale(method.points(ends), 6.2126)), as_photos(ends)
    assert gap(method.transfer(a, a, b, 1, {"radius": 6.2126}), expected[1]) <= 1
    assert gap(method.transfer(b, a, b, -1, {"radius": 6.2126}), expected[0]) <= 1 < gap(*expected)


@pytest.mark.parametrize(("flags", "method"), [([], "geodesic"), (["--method", "warp"], "warp")])
def test_a_parent_radius_gives_relatives(command, model, flags, method):
    assert command(WRITERS["generate"], *flags) == 0

    def relatives(seed, radius):
        photo, options = model.photo("photos/=c.png"), model.edit(method).options
        return torch.stack([*model.method(method).relatives(photo, 2, seed, radius, options)])

    made = pixels("out/=c-000.png", "out/=c-001.png")
    assert torch.equal(made, relatives(0, 4.5))
    assert not torch.equal(made, relatives(0, 6.2))
    assert not torch.equal(made, relatives(1, 4.5))


def test_codes_are_the_models_own_in_either_file(command, model):
    files = ["photos/=c.png", "photos/deep/é d.png"]
    assert command("embed photos --out w.npz --space w_plus") == 0
    with np.load("w.npz") as arrays:
        assert arrays["files"].tolist() == files and np.array_equal(arrays["codes"], model.invert(files))
    Path(files[0]).rename("=c.png")
    assert command("embed =c.png --out z.csv") == 0
    header, row = csv.reader(io.StringIO(Path("z.csv").read_text()))
    assert header[:2] == ["file", "z_0"] and row[0] == "./=c.png"
    assert np.array_equal(np.array(row[1:], np.float32), model.embed(["=c.png"])[0])


@pytest.mark.parametrize("line", WRITERS.values(), ids=WRITERS)
def test_nothing_is_replaced_unasked(command, line, capsys):
    assert command(line) == 0
    first = written()
    *others, last = sorted(first)
    for name in others:
        Path("out", name).unlink()
    Path("out", last).write_text("mine")
    assert command(line) == 1 and "--overwrite" in capsys.readouterr().err
    assert written() == {last: b"mine"}
    assert command(line, "--overwrite") == 0 and written().keys() == first.keys() and written()[last] != b"mine"


def test_a_numbered_name_never_meets_a_files_own(command):
    Path("b.png").rename("A(2).png")
    assert command("edit a.png A(2).png a.png --from a.png --to a.png --out out") == 0
    assert set(written()) == {"a-edited.png", "A(2)-edited.png", "a(3)-edited.png"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("generate a.png --out out --parent-radius 7", "parent's radius"),
        ("generate a.png --out out --parent-radius nan", "parent's radius"),
        ("generate empty --out out", "no images in empty"),
        ("generate a.png --out b.png", "b.png is not a folder"),
        ("interpolate a.png b.png --out out -n 1", "n must be at least 2"),
        ("interpolate a.png b.png --out out --method warp --radius 5", "'warp' does not take radius"),
        ("interpolate a.png gone.png --out out", "no such image: gone.png"),
        ("edit a.png --from a.png --to b.png --out out --strength inf", "strength must be between"),
        ("edit a.png bad.png --from a.png --to b.png --out out", "bad.png is not an image"),
        ("embed a.png bad.png --out out/z.csv", "bad.png is not an image"),
        ("embed a.png --out out", ".csv or .npz"),
        ("explore --port 70000", "port must be between"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(command, line, message, capsys):
    Path("bad.png").write_text("text")
    Path("empty").mkdir()
    assert command(line) == 1
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_a_terminal_sees_progress(command, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert command(WRITERS["edit"]) == 0
    shown = capsys.readouterr().err
    assert "editing" in shown and "100%" in shown


def test_help_and_a_missing_file_import_nothing_slow():
    script = f"""
import contextlib, sys
from hae.cli import main
for name in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
assert main(["generate", "builtin", "missing.jpg", "--out", "unused"]) == 1
print({{"torch", "numpy", "gradio", "ray", "mlflow"}} & set(sys.modules))"""
    shown = run([sys.executable, "-c", script]).stdout
    assert shown.count("usage: hae") == len(COMMANDS) and shown.endswith("set()\n")


def test_inversions_have_the_models_size_when_the_generator_is_larger(tmp_path):
    torch.save(psp_file(networks()), tmp_path / "psp.pt")
    assert main(["import", str(tmp_path / "psp.pt"), "--out", str(tmp_path / "model")]) == 0
    model, image = hae.load(tmp_path / "model", "cpu"), to_pixels([render_glyph("A", 0, 32)])
    drawn = model.synthesize(model.geodesic.invert(image))
    assert drawn.shape[-1] == 64 and gap(model.geodesic.inversions(image), quantise(F.avg_pool2d(drawn, 2))) <= 1


def test_without_pi_heif_only_heic_is_refused(tmp_path, monkeypatch):
    (tmp_path / "a.heic").write_bytes(HEIC.read_bytes())
    render_glyph("A", 0, 32).save(tmp_path / "a.png")
    (tmp_path / "bad.png").write_text("text")
    monkeypatch.delitem(Image.OPEN, "HEIF")
    assert hae.read_image(tmp_path / "a.png", 8).size == (8, 8)
    with pytest.raises(HaeError, match=r"a\.heic is a HEIC image.*pi-heif"):
        hae.read_image(tmp_path / "a.heic", 8)
    with pytest.raises(HaeError, match="not an image in a known format"):
        hae.read_image(tmp_path / "bad.png", 8)
