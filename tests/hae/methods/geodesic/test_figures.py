import sys

import pytest
import torch
from torch.testing import assert_close

from hae.data.dataset import Dataset
from hae.figures.tables import latex_file
from hae.methods.geodesic import figures
from pipeline.models import load_model
from tests.helpers import run


@pytest.fixture
def drawn(built, monkeypatch):
    """The model, two references, and figures that return their rows in place of a picture."""
    monkeypatch.setattr(figures, "sheet", lambda rows, *_: rows)
    return load_model(built.job("generate")).geodesic, Dataset(built.folder("data")).pixels(torch.tensor([0, 30]))


def same(a, b):
    assert_close(a.int(), b.int(), atol=1, rtol=0)


def test_walks_start_at_each_reconstruction_and_meet_at_the_centre(drawn):
    model, references = drawn
    first, second = figures.walk_to_centre(model, references, "ab")
    same(torch.cat([first[1], second[1]]), model.render(model.points(references)))
    same(first[-1], second[-1])
    assert (first[1].int() - second[1]).abs().max() > 5


def test_interpolations_end_at_the_references_and_the_geodesic_dips_inwards(drawn):
    model, references = drawn
    rim, geodesic, w_plus = (row[1] for row in figures.interpolations(model, references, [6.2126]))
    same(rim[[0, -1]], geodesic[[0, -1]])
    same(w_plus[[0, -1]], model.inversions(references))
    assert (rim[5].int() - geodesic[5]).abs().max() > 5


@pytest.mark.slow
def test_umap_keeps_classes_apart_on_the_disk():
    script = """
import io
import torch
from PIL import Image
from hae import ball
from hae.methods.geodesic.maps import layout, maps_plot
torch.manual_seed(0)
labels = torch.arange(8).repeat(10)
z = ball.rescale(torch.eye(8)[labels] + 0.01 * torch.randn(80, 8), 6).double()
points = torch.from_numpy(layout(ball.distance(z[:, None], z).fill_diagonal_(0), True, 0))
nearest = ball.distance(points[:, None], points).fill_diagonal_(torch.inf).argmin(1)
print(bool(points.norm(dim=1).max() < 1), torch.equal(labels[nearest], labels))
figure = Image.open(io.BytesIO(maps_plot(z, z[:, None], labels, ["$\\\\no$", "_b", *"cdefgh"], True, 0).wide))
figure = figure.convert("RGB")
for left in (0, 0.5):  # Each panel without the legend, with dots in the colours of the classes that are not grey.
    panel = figure.crop((left * figure.width, 0, (left + 0.5) * figure.width, 0.7 * figure.height))
    dots = [colour for count, colour in panel.getcolors(1 << 24) if count > 10 and max(colour) - min(colour) > 40]
    print(len(dots) >= 6)
"""
    result = run([sys.executable, "-c", script])
    assert result.stdout.splitlines() == ["True True", "True", "True"]


def test_a_name_stays_text_in_latex():
    assert rb"\textbackslash{}input\{x\} \& 5\% \\" in latex_file(["Data"], [[r"\input{x} & 5%"]])
