"""Commands neither skip nor replace the user's own images, and refuse damaged or oversized input."""

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import hae
from hae.builtin import builtin_parts
from hae.cli import main
from hae.errors import HaeError
from hae.saving.folder import write_model
from tests.hae.commands.test_augment import contents
from tests.hae.pictures import write_files


def generate(source, out, *flags):
    return main(["generate", "builtin", str(source), "--out", str(out), "-n", "2", *flags])


@pytest.mark.parametrize("inner", ["", "new"])
def test_in_place_only_a_commands_own_outputs_are_skipped(tmp_path, inner):
    write_files(tmp_path, ["rose.png", "rose-2024.png", "new/lily.png"])
    before = contents(tmp_path)
    assert generate(tmp_path, tmp_path / inner) == 0
    first = contents(tmp_path)
    assert len(first) == 9 and (tmp_path / inner / "rose-2024-001.png").exists()
    assert generate(tmp_path, tmp_path / inner, "--overwrite") == 0
    assert contents(tmp_path) == first and before.items() <= first.items()


@pytest.mark.parametrize("source", ["", "rose.png"])
def test_overwrite_spares_the_users_image_that_is_named_like_an_output(tmp_path, capsys, source):
    before = contents(write_files(tmp_path, ["rose.png", "rose-001.png"]))
    assert generate(tmp_path / source, tmp_path, "--overwrite") == 1
    assert "rose-001.png: choose another --out" in capsys.readouterr().err and contents(tmp_path) == before


def test_an_endless_strip_gets_one_line(tmp_path, capsys):
    Image.new("L", (3_000_000, 1)).save(tmp_path / "strip.png")
    assert generate(tmp_path / "strip.png", tmp_path / "out") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "3000000 × 1 px is over the limit" in line


def test_one_changed_byte_fails_a_models_checksum(tmp_path):
    config, weights = builtin_parts()
    write_model(config, weights | {"data": {"perceptual_hashes": torch.ones(9, 32).byte()}}, tmp_path / "model")
    hae.load(tmp_path / "model")
    file = tmp_path / "model/model.safetensors"
    file.write_bytes(file.read_bytes()[:-1] + b"\0")
    with pytest.raises(HaeError, match="do not match their checksum"):
        hae.load(tmp_path / "model")


def test_a_model_with_no_checksum_is_refused_if_its_guides_end_in_zeros(tmp_path):
    write_model(*builtin_parts(), tmp_path / "model")
    file = tmp_path / "model/model.safetensors"
    guides = torch.ones(4, 16, 16, 16).half()
    guides[-1, -1] = 0
    save_file({name: tensor.clone() for name, tensor in load_file(file).items()} | {"analogy.guides": guides}, file)
    with pytest.raises(HaeError, match=r"analogy\.guides is partly zeros"):
        hae.load(tmp_path / "model")
