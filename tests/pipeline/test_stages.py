import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import hae
from hae.data.dataset import Dataset
from hae.data.images import to_pil
from hae.data.table import Shards
from hae.errors import HaeError
from hae.recipes.presets import SMOKE
from pipeline.graph import stages_for
from pipeline.inputs.data import read_source
from pipeline.models import save_model
from tests.helpers import build_in_process, changed, only, write_classes

RARE = "<img src=x onerror=alert(1)> & co"
PAPERS = only(SMOKE, "geodesic")
COUNTS = dict.fromkeys("abcdefg", 6) | {RARE: 1}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    (folder / "unseen.txt").write_text("a\nd\n")
    data = write_classes(folder / "data", COUNTS)
    return build_in_process(SMOKE, folder / "store", data=data, unseen=folder / "unseen.txt")


def test_no_unseen_or_validation_image_affects_the_weights(photos, tmp_path):
    data = write_classes(tmp_path / "data", COUNTS)
    (tmp_path / "unseen.txt").write_text("a\nd\n")
    noise = np.random.default_rng(0)
    for name, role in photos.source.roles.items():
        for index in range(9 if role != "seen" else 0):
            Image.fromarray(noise.integers(0, 255, (32, 32, 3), np.uint8)).save(data / name / f"{index}.png")
    source = read_source(str(data), str(tmp_path / "unseen.txt"), SMOKE.data, SMOKE.seed)
    other = photos.fork(tmp_path / "store", source=source)
    other.ensure(*(stage.name for stage in stages_for("generate", SMOKE)[:-1]))
    assert other.artifacts["data"].digest != photos.artifacts["data"].digest
    assert other.artifacts["warp"].attempt != photos.artifacts["warp"].attempt
    save_model(replace(other.job("generate"), config=SMOKE), tmp_path / "model")
    folders = (photos.folder("report") / "model", tmp_path / "model")
    assert len({(folder / "model.safetensors").read_bytes() for folder in folders}) == 1
    configs = [json.loads((folder / "config.json").read_text()) for folder in folders]
    for config in configs:
        del config["methods"]["warp"]["calibration"]
    assert configs[0] == configs[1]

    Image.new("RGB", (32, 32)).save(data / RARE / "0.png")
    control = build_in_process(SMOKE, tmp_path / "control", "stylegan2", data, tmp_path / "unseen.txt")
    assert control.artifacts["stylegan2"].digest != photos.artifacts["stylegan2"].digest


def test_the_gans_frechet_distance_is_logged_at_its_steps_and_changes_no_weight(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("hae.methods.geodesic.training.convergence.IMAGES", 32)
    monkeypatch.setattr("pipeline.execution.recorder.CURVE_POINTS", 1)
    fork = photos.fork(tmp_path)
    shutil.rmtree(tmp_path / "stylegan2")
    measured = fork.build("stylegan2", changed(SMOKE, "stylegan2.frechet_every", 2))
    assert measured.attempt.key == photos.artifacts["stylegan2"].attempt.key
    assert measured.files["generator.safetensors"] == photos.artifacts["stylegan2"].files["generator.safetensors"]
    curves = json.loads((fork.store.fetch(measured) / "curves.json").read_text())
    assert [row["step"] for row in curves] == [2, 4, 6]
    assert len({row["fd_resnet18"] for row in curves}) == 3 and curves[0]["fd_resnet18"] > 0.1


def test_latents_are_the_inversions_of_each_image_and_its_mirror(photos):
    data, latents = Dataset(photos.folder("data")).training(), Shards(photos.folder("latents") / "w_plus")
    assert len(latents) == 2 * (3 * 6 + 1)
    items = torch.arange(len(latents))
    model = hae.load(photos.folder("report") / "model", "cpu")
    assert_close(latents.read(items), model.invert(to_pil(data.pixels(items))), atol=1e-4, rtol=1e-4)


def test_the_report_shows_rare_classes_is_self_contained_and_keeps_names_as_text(photos):
    page = (photos.folder("report") / "report.html").read_text()
    assert "<details open><summary>Rare classes" in page and "The preset is smoke." in page
    assert RARE not in page
    assert "&lt;img src=x onerror=alert(1)&gt; &amp; co" in page
    assert {link[:22] for link in re.findall(r'(?:src|href)="([^#].*?)"', page)} == {"data:image/png;base64,"}


def test_scores_stand_beside_their_baselines_with_sizes_and_networks(built):
    metrics = json.loads((built.folder("report") / "metrics.json").read_text())
    assert metrics["networks"] == {
        "retention": "dinov2",
        "diversity": "resnet18",
        "frechet": "dinov2",
        "one_shot": "resnet18",
    }
    for role in ("validation", "unseen"):
        result, scores = metrics[role], metrics[role]["scores"]
        assert (result["classes"], result["references"], result["real_images"]) == (2, 4, 12)
        assert {name: row["images"] for name, row in scores.items()} == {
            "geodesic": 8,
            "warp": 8,
            "copy": 4,
            "inversion": 4,
            "crop_flip": 8,
            "trivial": 8,
        }
        assert scores["warp"] != scores["geodesic"]
        assert scores["copy"]["diversity_resnet18"] < 1e-4 < 0.01 < scores["crop_flip"]["diversity_resnet18"]
        assert scores["copy"]["fd_dinov2"] < scores["inversion"]["fd_dinov2"]
    conditions = metrics["classifier"]["conditions"]
    assert {name: row["train_images"] for name, row in conditions.items()} == {
        "real": 4,
        "crop_flip": 8,
        "generated": 8,
        "trivial": 8,
    }
    assert all(row["mean"] == pytest.approx(np.mean(row["accuracies"])) for row in conditions.values())


def test_a_diverging_classifier_is_an_error_and_no_score(built):
    with pytest.raises(HaeError, match=r"lower --classify\.lr"):
        built.build("classify", changed(changed(SMOKE, "classify.lr", 1e30), "classify.steps", 3))


def test_the_euclidean_ablation_trains_and_generates_outside_the_ball(built, tmp_path):
    flat = built.fork(tmp_path, recipe=changed(PAPERS, "hae.network.geometry", "euclidean"))
    flat.ensure("hae", "generate", "metrics", "classify", "report")
    model = hae.load(flat.folder("report") / "model")
    images = to_pil(Dataset(flat.folder("data")).pixels(torch.arange(9)))
    assert model.embed(images).norm(dim=1).max() > 1
    assert len({image.tobytes() for image in model.generate(images[:1], 4, method="geodesic")[0]}) > 1
