import json
import os
import shutil
import sys
from functools import partial

import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import hae
from hae import ball
from hae.cli import main
from hae.data.glyphs import render_glyph
from hae.data.images import quantise, to_pixels
from hae.errors import HaeError
from tests.helpers import run, write_classes

A, B = render_glyph("A", 0, 32), render_glyph("B", 1, 50)


@pytest.fixture(scope="module")
def model(model_folder):
    return hae.load(model_folder, "cpu")


def test_the_papers_path_step_by_step_is_reconstruct(model):
    z = model.embed([A, B])
    assert model.invert([A, B]).shape == model.decode(z).shape == (2, 8, 16)
    assert (ball.radius(z) <= ball.BOUNDARY + 1e-3).all()
    assert torch.equal(quantise(model.synthesize(model.decode(z))), to_pixels(model.reconstruct([A, B])))


@pytest.mark.parametrize(("method", "others"), [("warp", []), ("geodesic", [{"radius": 5}, {"step": 9}])])
def test_outputs_depend_on_the_pixels_options_and_seed_alone(model, tmp_path, method, others):
    B.save(tmp_path / "b.png")
    generate = partial(model.generate, n=3, method=method)
    (alone,) = generate([B])
    assert [(image.size, image.mode) for image in alone] == [((32, 32), "RGB")] * 3
    torch.manual_seed(5)
    assert generate([A, tmp_path / "b.png", [A, B]])[1] == alone
    for options in ({"seed": 1}, *others):
        assert generate([B], **options)[0] != alone


def test_several_references_are_used_in_turn(model):
    (outputs,) = model.generate([[A, B]], 4, step=0)
    alone = [model.generate([image], 1, step=0)[0][0] for image in (A, B, A, B)]
    assert_close(to_pixels(outputs), to_pixels(alone), atol=1, rtol=0)
    assert outputs[0] != outputs[1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.generate([A], 0), "n must be at least 1"),
        (lambda m: m.generate([[]]), "no images"),
        (lambda m: m.generate(["absent.png"]), "no such image: absent.png"),
        (lambda m: m.generate([__file__]), "not an image"),
        (lambda m: m.embed([3]), "expected a path, an image or a tensor"),
        (lambda m: m.decode(torch.zeros(2, 3)), r"z must have shape \[N, 24\]"),
    ],
)
def test_bad_arguments_are_named(model, call, message):
    with pytest.raises(HaeError, match=message):
        call(model)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", lambda data: json.dumps(json.loads(data) | {"format": 4}).encode(), "format version 4"),
        ("config.json", lambda data: json.dumps(json.loads(data) | {"resolution": 64}).encode(), "do not fit"),
        ("config.json", lambda data: data[:50], "damaged"),
        ("model.safetensors", lambda data: data[:-9], "not a whole file"),
    ],
)
def test_a_newer_or_damaged_model_is_refused(model_folder, tmp_path, file, change, message):
    copy = shutil.copytree(model_folder, tmp_path / "model")
    (copy / file).write_bytes(change((copy / file).read_bytes()))
    with pytest.raises(HaeError, match=message):
        hae.load(copy)


def test_the_command_writes_what_the_library_makes_and_overwrites_nothing(model, model_folder, tmp_path, capsys):
    data, out = write_classes(tmp_path / "data", {"a": 1, "b": 1}), tmp_path / "out"
    command = ["generate", model_folder, data, data / "a/0.png", data / "b/0.png", "--out", out, "-n", 1, "--radius", 5]
    command = [*map(str, command), "--device", "cpu"]
    assert main(command) == 0
    assert {f.relative_to(out).as_posix() for f in out.rglob("*.png")} == {
        "a/0-000.png",
        "b/0-000.png",
        "0-000.png",
        "0(2)-000.png",
    }
    with Image.open(out / "0(2)-000.png") as written:
        assert written.tobytes() == model.generate([data / "b/0.png"], 1, radius=5)[0][0].tobytes()
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err


def test_loading_a_model_imports_nothing_that_only_training_needs(model_folder):
    slow = {"ray", "mlflow", "boto3", "pipeline", "torch._dynamo", "torchvision", "geoopt", "jinja2"}
    script = f"import hae, sys; hae.load(sys.argv[1]); print({slow} & set(sys.modules))"
    assert run([sys.executable, "-c", script, model_folder]).stdout == "set()\n"


def test_generating_needs_no_compiler_or_gpu_and_gives_no_warning(model_folder, tmp_path):
    A.save(tmp_path / "a.png")
    script = "import hae, sys; print(len(hae.load(sys.argv[1]).generate(sys.argv[2:], 3, method='geodesic')[0]))"
    command = [sys.executable, "-W", "error", "-c", script, model_folder, tmp_path / "a.png"]
    assert run(command, env=os.environ | {"PATH": "", "CUDA_VISIBLE_DEVICES": ""}).stdout == "3\n"


def test_references_in_one_batch_give_the_images_that_each_gives_alone(model_folder):
    model = hae.load(model_folder, "cpu")
    references = to_pixels(render_glyph(character, 0, 32) for character in "AB")
    edit = model.edit("geodesic")
    alone = model.outputs_of_each(references, [3, 2], 7, edit)
    model.on_cpu = False  # As on a GPU.
    together = model.outputs_of_each(references, [3, 2], 7, edit)
    torch.testing.assert_close(
        [images.int() for images in together], [images.int() for images in alone], atol=1, rtol=0
    )
