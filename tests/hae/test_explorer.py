import sys
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import torch

import hae
from hae import ball
from hae.cli import main
from hae.data.dataset import Dataset
from hae.data.photos import Photo
from hae.explorer.disk import Disk
from hae.explorer.uploads import read_upload
from hae.explorer.views import Views
from hae.model import Model
from hae.recipes.assembly import model_parts
from hae.seeding import stream

NAME = "<i>${1+1} {{x}} & é"


def test_the_disk_shows_the_reference_at_its_radius_and_others_at_their_nearest_points():
    codes = ball.rescale(torch.randn(40, 3, generator=stream("disk"), dtype=torch.float64), 3)
    codes[:, 2] /= 4
    codes[0] = ball.rescale(torch.tensor([0.0, 1.0, 0.0]), 5)
    points = Disk(codes[0], codes, hyperbolic=True).place(codes)
    assert points[0].tolist() == pytest.approx([0, float(codes[0, 1])], abs=1e-6)
    # The hyperbolic theorem of Pythagoras, from the reference and from the centre, gives one height over the plane.
    heights = [
        ball.distance(start, codes).cosh() / ball.distance(flat, points).cosh()
        for start, flat in ((codes[0], points[0]), (0 * codes[0], 0 * points[0]))
    ]
    assert torch.allclose(*heights)
    assert Disk(9 * codes[0], codes, hyperbolic=False).place(20 * codes).norm(dim=1).max() <= 1 + 1e-9


def test_the_nearest_seen_classes_go_by_their_names_as_text_or_else_by_number(built):
    (config, weights), data = model_parts(built.job("generate")), Dataset(built.folder("data"))
    assert config.methods["warp"].classes == tuple(data.trained)
    label = len(data.trained) - 1
    weights["warp"]["seen_groups"].fill_(2 * label + 1)

    def shown(names):
        model = Model(
            replace(config, methods={"warp": replace(config.methods["warp"], classes=names)}),
            weights,
            torch.device("cpu"),
        )
        return Views(model).neighbours(Photo(data.pixels(torch.tensor([0]))), "warp")

    assert f">{data.trained[label]}<" in shown(config.methods["warp"].classes)
    assert ">&lt;i&gt;${1+1} {{x}} &amp; é<" in shown((*data.trained[:label], NAME))
    assert f">Class {label}<" in shown(())


def test_without_gradio_the_command_says_how_to_get_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "gradio", None)
    assert main(["explore", "model"]) == 1
    assert "pip install '.[explore]'" in capsys.readouterr().err


def test_a_loss_over_the_whole_is_said_in_words(model_folder):
    flat = Photo(torch.full((1, 3, 32, 32), 20, dtype=torch.uint8))
    model = hae.load(model_folder)
    assert "mean colour alone" in Views(model).photo(flat, model.edit("geodesic"), "Your photo")


@pytest.mark.parametrize("shape", [(16, 16), (16, 16, 3)])
def test_a_deep_image_that_would_look_flat_is_stretched_unless_the_model_has_a_range(shape, tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "dim.tif", np.linspace(100, 900, np.prod(shape)).astype(np.uint16).reshape(shape))
    model = hae.load("builtin", "cpu")
    upload = read_upload(tmp_path / "dim.tif", model)
    assert (np.min(upload.image), np.max(upload.image)) == (0, 255)
    assert "takes 100 as black and 900 as white" in upload.note

    monkeypatch.setattr(Model, "range", (0, 25500))
    upload = read_upload(tmp_path / "dim.tif", model)
    assert np.max(upload.image) == 9
    assert "looks nearly flat" in upload.note
