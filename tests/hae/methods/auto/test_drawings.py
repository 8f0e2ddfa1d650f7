"""`auto` mixes in the diffusion decoder's drawings for a classifier, and for nothing else."""

import csv
import json
from dataclasses import replace

import pytest
import torch
from PIL import Image
from torchvision import tv_tensors

import hae
from hae.cli import main
from hae.configs import with_settings
from hae.data.dataset import Dataset
from hae.data.glyphs import render_glyph
from hae.errors import HaeError
from hae.figures.config import ReportConfig
from hae.methods.auto import report, stages
from hae.methods.auto.search import EACH, MOST_DRAWN, Pool, accuracies_with_drawings, best_drawings
from hae.methods.diffusion.method import Diffusion
from hae.methods.implementation import ReportInputs
from hae.model import Model
from hae.recipes.assembly import model_parts
from hae.recipes.presets import SMOKE
from hae.saving.folder import write_model
from hae.seeding import stream
from tests.helpers import build_in_process, write_classes

RECIPE = with_settings(SMOKE, {"methods": ("diffusion", "auto"), "generate.method": "auto"})
IMAGE = render_glyph("A", 0, 32).convert("RGB")
MARK = 77


def test_drawings_are_chosen_only_if_they_teach_a_classifier():
    draw = stream(0)
    centres = torch.eye(6, 16)[:, None]

    def real(count):
        return centres + 0.4 * torch.randn(6, count, 16, generator=draw)

    references = real(6)
    copies = references[:, :, None, None].expand(-1, -1, 2, EACH, -1)
    pool = Pool(references, copies, list(real(40)))
    fresh = real(6 * MOST_DRAWN).view(6, 6, MOST_DRAWN, 16)
    misleading = fresh.roll(1, 0)

    def choice(*kinds):
        return best_drawings(accuracies_with_drawings([pool], [torch.stack(kinds, 2)], (4, 4)))

    assert choice(misleading, fresh) == ((0, 6), 0.75)
    assert choice(misleading, misleading)[1] == 0


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    return build_in_process(RECIPE, tmp_path_factory.mktemp("drawings"), "calibrate_auto")


@pytest.fixture(scope="module")
def folder(calibrated, tmp_path_factory):
    """The model, as if drawing half of the outputs had been best."""
    config, weights = model_parts(calibrated.job("generate"))
    methods = config.methods | {"auto": replace(config.methods["auto"], drawn=0.5)}
    folder = tmp_path_factory.mktemp("drawings") / "model"
    write_model(replace(config, methods=methods, size="original"), weights, folder)
    return folder


@pytest.fixture
def marked(monkeypatch):
    """Every drawing is one flat grey."""
    monkeypatch.setattr(
        Diffusion, "generate", lambda _, photos, n, *rest: [torch.full_like(photos[0].unedited, MARK)] * n
    )


def is_drawn(image):
    return image.convert("L").getextrema() == (MARK, MARK)


def test_the_calibration_tries_each_count_and_the_report_shows_them(calibrated):
    findings = json.loads((calibrated.folder("calibrate_auto") / "calibration.json").read_text())
    assert len(findings["drawings"]) == 10
    model = Model(*model_parts(calibrated.job("generate"), ["auto"]), torch.device("cpu"))
    assert len(model.generate([IMAGE], 2, drawn=0.5)[0]) == 2
    inputs = ReportInputs(Dataset(calibrated.folder("data")), 0, RECIPE.generate, ReportConfig(), findings)
    assert [row["Edits"] for row in report.sections(model.method("auto"), inputs)[1].table.rows[:3]] == ["8", "6", "4"]


def test_naming_the_edits_leaves_the_decoder_out():
    assert "diffusion" in stages.STAGE.under(RECIPE).needs
    assert "diffusion" not in stages.STAGE.under(with_settings(RECIPE, {"auto.edits": ("crop",)})).needs


def test_generate_draws_only_when_asked(folder, marked):
    model = hae.load(folder, "cpu")
    assert sum(map(is_drawn, model.generate([IMAGE], 8)[0])) == 0
    assert sum(map(is_drawn, model.generate([[IMAGE, IMAGE]], 8, drawn=0.75)[0])) == 6
    plain = model.method("auto")
    plain.config = replace(plain.config, drawings=(), drawing_shares=(), drawn=0.0)
    with pytest.raises(HaeError, match="drawn needs a model whose auto mixes in diffusion"):
        model.generate([IMAGE], drawn=0.5)


def test_the_transform_draws_unless_an_option_or_the_sample_forbids_it(folder, marked):
    model = hae.load(folder, "cpu")
    torch.manual_seed(0)
    transform = model.transform(1)
    assert 10 <= sum(is_drawn(transform(IMAGE)) for _ in range(40)) <= 30
    for options in ({"keep": 0.9}, {"mirror": False}, {"drawn": 0}):
        assert not any(is_drawn(model.transform(1, **options)(IMAGE)) for _ in range(8))
    always = model.transform(1, drawn=1)
    assert not is_drawn(always(IMAGE, tv_tensors.Mask(torch.zeros(32, 32)))[0])
    assert not is_drawn(always(IMAGE.convert("RGBA")))


def augmented(folder, data, out, *flags):
    """For each class, the weights of its drawings, and of all its images."""
    assert main(["augment", str(folder), str(data), "--out", str(out), *flags]) == 0
    drawings = {"common": [], "rare": []}
    totals = dict.fromkeys(drawings, 0.0)
    with (out / "manifest.csv").open(encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            totals[row["label"]] += float(row["weight"])
            if is_drawn(Image.open(out / row["file"])):
                drawings[row["label"]].append(float(row["weight"]))
    return drawings, totals


@pytest.mark.parametrize("size", ["original", "24"])
def test_augment_gives_every_class_as_many_drawings_of_the_same_weight(folder, marked, tmp_path, size):
    data = write_classes(tmp_path / "data", {"common": 6, "rare": 2})
    drawings, totals = augmented(folder, data, tmp_path / "out", "--size", size)
    assert drawings["common"] == drawings["rare"] == pytest.approx([0.5 / 6] * 3, rel=1e-3)
    assert totals == pytest.approx({"common": 1, "rare": 1}, rel=1e-3)


def test_augment_draws_nothing_if_a_class_gets_no_new_image_or_has_boxes(folder, marked, tmp_path, capsys):
    data = write_classes(tmp_path / "data", {"common": 6, "rare": 2})
    assert augmented(folder, data, tmp_path / "filled", "--count", "6")[0] == {"common": [], "rare": []}
    assert "so none gets drawings" in capsys.readouterr().err
    (data / "rare/0.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    assert augmented(folder, data, tmp_path / "boxed")[0] == {"common": [], "rare": []}
    assert "drawings cannot carry masks or boxes" in capsys.readouterr().err
