"""What the report, the console and the registry make of the scores."""

import copy
import json
from datetime import datetime
from types import SimpleNamespace

import mlflow
import pytest
import torch

from hae.figures.canvas import NARROW, NARROW_DPI, WIDE
from hae.figures.tables import with_interval
from hae.training.failures import collapsed, near_chance
from pipeline.pages.scores import score_sections
from pipeline.pages.titles import titled
from pipeline.pages.verdict import verdict
from pipeline.store.artifacts import Artifact, Attempt
from pipeline.tracking import registry


@pytest.fixture
def metrics(built):
    return json.loads((built.folder("report") / "metrics.json").read_text())


def with_scores(metrics, by_class, retention=1.0):
    """The method `warp` has these accuracies, and the best baseline 0.5 in each class."""
    metrics = copy.deepcopy(metrics) | {"warnings": []}
    metrics["unseen"]["references"] = 20
    for name, scores in metrics["unseen"]["scores"].items():
        own = by_class if name == "warp" else [0.5 if name == "trivial" else 0.3] * 4
        scores |= {"one_shot_by_class": own, "one_shot_resnet18": sum(own) / 4, "fd_dinov2": 100}
        scores["retention_dinov2"], scores["intervals"]["fd_dinov2"] = retention if name == "warp" else 1, [90, 110]
    return metrics


@pytest.mark.parametrize(
    ("by_class", "retention", "said", "marked"),
    [
        ([0.6, 0.62, 0.58, 0.6], 1, "beats the baselines: one-shot accuracy 60.0% against 50.0% (Trivial", [1]),
        ([0.9, 0.3, 0.7, 0.5], 1, "is not clearly better", []),
        ([0.4, 0.41, 0.39, 0.4], 1, "loses to a baseline", []),
        ([0.6, 0.62, 0.58, 0.6], 0.3, "keeps the class in only 30%", []),
    ],
)
def test_only_a_real_winner_is_called_one(metrics, by_class, retention, said, marked):
    changed = with_scores(metrics, by_class, retention)
    assert verdict(changed)[0].startswith(f"warp {said}")
    assert score_sections(changed)[0].table.marked == marked


def test_each_baseline_is_named_and_the_copy_is_no_rival_in_frechet_distance(metrics):
    changed = with_scores(metrics, [0.5] * 4)
    changed["data"]["mirror"] = True
    scores = changed["unseen"]["scores"]
    for name, distance in (("copy", 10), ("inversion", 20), ("crop_flip", 95)):
        scores[name]["fd_dinov2"] = distance
    lines = verdict(changed)
    assert lines[0].endswith("50.0% (TrivialAugmentWide), Fréchet distance 100 against 95 (Crop+flip).")
    assert lines[2].startswith("A higher accuracy is better, and so is a lower distance")
    rows = {row["Outputs"]: row for row in score_sections(changed)[0].table.rows}
    assert rows["The reference, copied"]["fd_dinov2"] == "too few images"
    assert rows["Crop+flip"]["fd_dinov2"].value == 95


def test_too_few_references_give_no_figures_and_no_winner(metrics):
    changed = with_scores(metrics, [0.6, 0.62, 0.58, 0.6])
    changed["unseen"]["references"] = 9
    assert verdict(changed)[0].startswith("9 references are too few")
    assert "%" not in " ".join(verdict(changed))
    assert score_sections(changed)[0].table.marked == []


@pytest.mark.parametrize(
    ("test_images", "accuracies", "said"),
    [
        (200, [0.6, 0.61, 0.62], "helped a fine-tuned classifier: +11.0 points"),
        (200, [0.49, 0.5, 0.51], "made no clear difference"),
        (200, [0.4, 0.5, 0.7], "200 test images and 3 seeds are too few"),
        (8, [0.75, 0.75, 0.75], "8 test images and 3 seeds are too few"),
    ],
)
def test_a_classifier_is_quoted_only_if_its_test_can_tell(metrics, test_images, accuracies, said):
    metrics["classifier"]["test_images"] = test_images
    for name, row in metrics["classifier"]["conditions"].items():
        row["accuracies"] = accuracies if name == "generated" else [0.5] * 3
    assert said in verdict(metrics)[-2]
    assert (score_sections(metrics)[-1].table is None) == (test_images == 8)


def test_the_advice_names_inversion_where_no_radius_could_keep_the_class(metrics):
    changed = with_scores(metrics, [0.5] * 4)
    changed["config"]["generate"]["method"], scores = "geodesic", changed["unseen"]["scores"]
    scores["geodesic"]["retention_dinov2"] = 0.3
    assert "--generate.radius" in verdict(changed)[-1]
    scores["inversion"]["retention_dinov2"] = 0.4
    assert "--psp.steps" in verdict(changed)[-1]


def test_no_interval_is_zero_wide_and_few_images_are_called_few(metrics):
    for name in ("warp", "geodesic", "crop_flip", "trivial"):
        intervals = metrics["unseen"]["scores"][name]["intervals"]
        assert {"retention_dinov2", "diversity_resnet18", "fd_dinov2"} <= intervals.keys()
        assert [score for score, (low, high) in intervals.items() if low is None or low >= high] == []
    assert with_interval(0.5, 0.4999, 0.5001) == "0.5000 (0.4999 to 0.5001)"
    assert "too few images" in score_sections(metrics)[0].text


def test_a_classifier_at_chance_and_a_collapsed_gan_are_warnings_in_the_report(built, metrics):
    assert near_chance([{"accuracy": 0.03}], 106, "") and not near_chance([{"accuracy": 0.1}], 1802, "")
    real = torch.rand(8, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    assert collapsed(real[:1] + real / 50, real) and not collapsed(real / 2, real)
    assert any(warning.startswith("hae: its classifier") for warning in metrics["warnings"])
    assert "Warning from hae: its classifier" in (built.folder("report") / "report.html").read_text()


def test_after_the_champion_is_deleted_the_best_comparable_version_has_the_alias(metrics, tmp_path, monkeypatch):
    client = mlflow.MlflowClient(*[f"sqlite:///{tmp_path}/mlflow.db"] * 2)
    client.create_registered_model("m")
    parent = client.create_run(client.create_experiment("e", tmp_path.as_uri())).info.run_id
    store = SimpleNamespace(fetch=lambda _: tmp_path)
    tracker = SimpleNamespace(client=client, store=store, parent=parent, experiment="1", data=None)
    tracker.tags = {"hae.data_digest": "d"}
    tracker.log_numbers = tracker.describe = print
    monkeypatch.setattr(registry, "_log_model", lambda *_: SimpleNamespace(model_uri=str(tmp_path)))
    monkeypatch.setattr(
        mlflow, "register_model", lambda uri, name, tags: client.create_model_version(name, uri, tags=tags)
    )

    def champion_after(diversity):
        metrics["validation"]["scores"]["warp"] |= {"retention_dinov2": 1, "diversity_resnet18": diversity}
        for file in ("metrics.json", "report.html"):
            (tmp_path / file).write_text(json.dumps(metrics))
        registry.register(
            tracker, "m", Artifact(Attempt.begin("report", "", 1), {"model/weights": str(diversity)}, {}, {})
        )
        return int(client.get_registered_model("m").aliases["champion"])

    assert [champion_after(0.2), champion_after(0.3)] == [1, 2]
    client.delete_model_version("m", "2")
    assert champion_after(0.1) == 1
    client.set_registered_model_alias("m", "champion", "3")
    assert champion_after(0.2) == 1


def test_scores_of_another_size_are_not_comparable(metrics):
    before = registry.standing(metrics, "data")
    metrics["config"]["data"]["resolution"] = 128
    assert not registry.verdict(registry.standing(metrics, "data") | {"hae.merit": "9"}, before)[0]


@pytest.mark.slow
@pytest.mark.parametrize(("width", "height"), [(1280, 720), (390, 844)])
def test_in_a_browser_the_verdict_is_on_the_first_screen(built, page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    page.goto((built.folder("report") / "report.html").as_uri())
    box = page.locator("#verdict").bounding_box()
    assert box["y"] + box["height"] < height
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".scroll").first.evaluate("table => table.scrollWidth <= table.clientWidth")


@pytest.mark.parametrize("width", [1280, 390])
def test_in_a_browser_links_unfold_sections_and_pictures_are_large_enough(built, page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((built.folder("report") / "report.html").as_uri())
    assert page.locator(".gallery img").first.bounding_box()["width"] >= 112
    for title in ("geodesic: radius against step", "Training: hae"):
        page.get_by_role("link", name=title).click()
        section = page.locator("details", has_text=title)
        assert section.get_attribute("open") is not None
        assert section.locator(".sheet").first.evaluate("sheet => sheet.width / sheet.naturalWidth") > 0.6
    assert section.locator(".sheet").bounding_box()["height"] >= 2 * 80  # Its two rows of images.
    inches = NARROW if width < 700 else WIDE
    assert section.locator(".plot").evaluate("plot => plot.naturalWidth") == inches * (
        NARROW_DPI if width < 700 else 130
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_title_names_the_data_as_text_and_the_date():
    page = titled("<title>Report</title><h1>Report</h1>", "photos/<b>/", datetime(2026, 3, 4, 12)).decode()
    assert page.count("&lt;b&gt;, 2026-03-04") == 2
