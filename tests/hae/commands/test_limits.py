"""Damaged models, absurd requests, full disks and host programs."""

import errno
import json
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import hae
from hae.cli import main
from hae.data.glyphs import render_glyph
from hae.errors import HaeError
from hae.saving.folder import read_model, write_model
from pipeline.cli.options import parse_options
from tests.helpers import run, write_classes


@pytest.fixture
def photos(tmp_path):
    return write_classes(tmp_path, {"in": 2}) / "in"


def command(*arguments):
    return main(list(map(str, arguments)))


@pytest.mark.parametrize("out", ["gen", "."])
def test_generate_never_reads_its_own_outputs(model_folder, photos, out):
    for _ in range(3):
        assert command("generate", model_folder, photos, "--out", photos / out, "-n", 2, "--overwrite") == 0
        assert len(list(photos.rglob("*.png"))) == 6


def zero_half(folder):
    content = (file := folder / "model.safetensors").read_bytes()
    file.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def put_nan(folder):
    weights = {key: value.clone() for key, value in load_file(folder / "model.safetensors").items()}
    weights["seen_codes"][0, 0] = torch.nan
    save_file(weights, folder / "model.safetensors")


def edited(setting, value):
    def edit(folder):
        values = section = json.loads((folder / "config.json").read_text())
        *path, name = setting.split(".")
        for part in path:
            section = section[part]
        section[name] = value
        (folder / "config.json").write_text(json.dumps(values))

    return edit


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (zero_half, "is all zeros"),
        (put_nan, "seen_codes is not finite"),
        (edited("methods.warp.network", True), "must hold settings"),
        (edited("methods", 3), "is damaged"),
        (edited("resolution", 1 << 40), "resolution must be"),
        (edited("methods.geodesic.generator.mapping_layers", 10**7), "mapping_layers must be between 1 and 256"),
        (edited("methods.geodesic.encoder.units", [10**7] * 4), "units must be between"),
    ],
)
def test_a_damaged_model_gets_one_line(model_folder, photos, tmp_path, capsys, damage, message):
    damage(shutil.copytree(model_folder, tmp_path / "model"))
    assert command("generate", tmp_path / "model", photos, "--out", tmp_path / "out") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_model_reads_images_in_the_range_that_it_was_trained_with(model_folder, tmp_path):
    config, weights = read_model(model_folder)
    write_model(replace(config, range=(0, 4080)), weights, tmp_path / "model")
    plain = render_glyph("A", 0, 32).convert("L")
    Image.fromarray(np.asarray(plain).astype(np.uint16) * 16).save(tmp_path / "deep.png")
    model = hae.load(tmp_path / "model")
    assert model.generate([tmp_path / "deep.png"], 1) == model.generate([plain], 1)


def test_threads_leave_the_hosts_warnings_and_random_numbers_alone(model_folder, photos):
    model, filters, state = hae.load(model_folder), list(warnings.filters), torch.get_rng_state()
    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(lambda _: model.generate([photos / "0.png"] * 3, 1)[0][0].tobytes(), range(32)))
    assert len(set(made)) == 1 and warnings.filters == filters and torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("name", "target", "file"),
    [("embed", "numpy.savez", "codes.npz"), ("generate", "PIL.PngImagePlugin.putchunk", "0-000.png")],
)
def test_a_full_disk_keeps_the_old_file_and_names_it(
    model_folder, photos, tmp_path, monkeypatch, capsys, name, target, file
):
    def fill(*arguments, **_):
        arguments[0].write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    (out := tmp_path / "out").mkdir()
    (out / file).write_bytes(b"good")
    monkeypatch.setattr(target, fill)
    assert command(name, model_folder, photos, "--out", out / file if name == "embed" else out, "--overwrite") == 1
    assert f"cannot write {out / file}: No space left" in capsys.readouterr().err
    assert [each.read_bytes() for each in out.iterdir()] == [b"good"]


def test_too_many_outputs_and_nested_aliases_are_refused(photos, tmp_path, capsys):
    assert command("generate", "builtin", photos, "--out", tmp_path / "out", "-n", 10**9) == 1
    assert "at most 100,000" in capsys.readouterr().err
    lines = ["a0: &a0 {x: 1}", *(f"a{n + 1}: &a{n + 1} {{x: *a{n}, y: *a{n}}}" for n in range(40))]
    (tmp_path / "a.yaml").write_text("\n".join(lines))
    with pytest.raises(HaeError, match="80 aliases, and the limit is 10"):
        parse_options(["all", "--config", str(tmp_path / "a.yaml")])


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_a_large_image_is_held_at_most_twice(tmp_path, mode):
    Image.new(mode, (6000, 6000)).save(tmp_path / "large.png", compress_level=1)
    peak = "int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    program = (
        f"import hae.data.images as i; a = {peak}; i.read_image({str(tmp_path / 'large.png')!r}, 32); print({peak} - a)"
    )
    if sys.platform != "linux":
        pytest.skip("it reads the peak memory from /proc")
    assert 1024 * int(run([sys.executable, "-c", program]).stdout) < 2.5 * 6000**2 * (1 if mode == "L" else 4)


def test_arguments_of_the_wrong_type_are_value_errors(model_folder, photos):
    model = hae.load(model_folder, device=torch.device("cpu"))
    for wrong in ({"seed": None}, {"keep": "0.9"}, {"n": "2"}, {"n": 1.5}, {"size": [3]}, {"method": 3}):
        with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be"):
            model.generate([photos / "0.png"], **wrong)
    with pytest.raises(ValueError, match="device must be"):
        hae.load(model_folder, device="gpu")


def test_a_reader_that_leaves_early_gets_no_error(photos, tmp_path):
    arguments = [sys.executable, "-m", "hae", "inspect", photos, "--out", tmp_path]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert (tmp_path / "contact-sheet.png").is_file()
