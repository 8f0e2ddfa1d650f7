"""What the studies compute, with a plain loop in Tune's place. cluster/test_sweeps.py runs two on Tune itself."""

import csv
import json
import re
import shutil
import sys
from dataclasses import replace

import mlflow
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import hae
from hae import ball
from hae.data.dataset import Dataset
from hae.data.images import quantise
from hae.data.table import Shards
from hae.edits.options import Edit
from hae.errors import HaeError
from hae.methods.geodesic.training.autoencoder import latent_weight
from hae.recipes.presets import SMOKE
from pipeline.cli.options import parse_options
from pipeline.execution.inline import build_here
from pipeline.execution.job import StoreJob
from pipeline.execution.plan import Plan
from pipeline.inputs.data import read_source
from pipeline.models import load_model
from pipeline.store.artifacts import Store
from pipeline.store.backends import Folder
from sweeps.execution import measuring
from sweeps.execution.trials import Result, carry_out
from sweeps.results.front import point, variety_at
from sweeps.studies import augmentation, geometry, losses
from tests.helpers import Built, build_in_process, changed, only, write_classes

PAPER = only(SMOKE, "geodesic")


@pytest.fixture(scope="module")
def copy(built, tmp_path_factory):
    return built.fork(tmp_path_factory.mktemp("studies") / "store", recipe=PAPER)


@pytest.fixture
def skilled(monkeypatch):
    """No edit counts as being at chance, where those of the smoke preset's untrained generator are."""
    monkeypatch.setattr("sweeps.results.recommendation.above_chance", lambda *_: True)


def runs_tagged(tag, value):
    return mlflow.search_runs(filter_string=f"tags.`{tag}` = '{value}'", output_format="list")


def build_trunk(copy, store):
    inputs = copy.plan("warp").inputs
    build_here(Plan(augmentation.TRUNK, SMOKE, store, copy.source, inputs, False), StoreJob(SMOKE, inputs, store))


def test_sampling_scores_as_the_pipeline_does_loads_one_model_and_applies_its_choice(sweep, copy, monkeypatch, skilled):
    loads, load = [], load_model
    monkeypatch.setattr(measuring, "load_model", lambda *given: loads.append(given) or load(*given))
    monkeypatch.setattr(measuring, "_held", {})
    grid = [
        "--method",
        "geodesic",
        "--sampling.radii",
        "[6.21, 4]",
        "--sampling.steps",
        "[8]",
        "--sampling.retention",
        "0",
    ]
    folder = sweep("sampling", *grid)
    trials = pd.read_parquet(folder / "trials.parquet").set_index("radius")
    own = json.loads((copy.folder("metrics") / "scores.json").read_text())["validation"]["scores"]["geodesic"]
    assert {name: trials.loc[6.21, name] for name in own["intervals"]} == pytest.approx(
        {name: own[name] for name in own["intervals"]}, 1e-3
    )
    assert trials.diversity_resnet18.idxmax() == 4
    assert len(loads) == 1
    page = (folder / "report.html").read_text()
    assert "Today&#39;s default (warp at keep 0.9) has retention" in page
    assert "Today&#39;s setting (geodesic at radius 6.21, step 8) has retention" in page
    assert re.search("<h2.*>(.*)</h2>", page)[1] == "The chosen edit"
    assert re.search(r"<small>glyphs, \d{4}-", page)
    (chosen,) = runs_tagged("hae.chosen", "true")
    assert chosen.data.params["radius"] == "4.0"
    assert chosen.info.end_time - chosen.info.start_time == pytest.approx(1000 * trials.seconds[4])

    best = parse_options(["all", "--config", str(folder / "best.yaml")]).recipe
    assert best == changed(SMOKE, "generate.radius", 4)
    replace(copy, recipe=best, artifacts=dict(copy.artifacts)).ensure("generate", "metrics", "classify", "report")
    sweep("sampling", *grid, "--apply")
    assert sweep.ran == []
    image = [hae.read_image(folder.parents[1] / "store" / copy.artifacts["psp"].name_of("picture.png"), 32)]
    applied = hae.load("models:/hae/1")
    before = hae.load(copy.folder("report") / "model")
    assert applied.generate(image, method="geodesic") == before.generate(image, radius=4)
    assert applied.methods == before.methods == ("geodesic", "warp")
    assert applied.generate(image) == before.generate(image)
    assert json.loads((folder.parents[1] / "model/config.json").read_text())["options"]["radius"] == 4
    assert "<small>glyphs, " in (folder.parents[1] / "report.html").read_text()
    version = mlflow.MlflowClient().get_model_version("hae", "1")
    assert set(version.tags) == {"hae.merit", "hae.measured_on", "hae.model_digest"}
    assert f"export MLFLOW_TRACKING_URI=sqlite:///{folder.parents[1]}/mlflow.db" in version.description
    (training,) = [run for run in runs_tagged("hae.stage", "hae") if "hae.build" in run.data.tags]
    assert training.info.end_time - training.info.start_time == round(1000 * training.data.metrics["seconds"])
    description = mlflow.get_run(training.data.tags["mlflow.parentRunId"]).data.tags["mlflow.note.content"]
    assert f"{training.info.run_id}/model-metrics?workflowType=machine_learning" in description

    sweep("sampling", "--method=geodesic", "--sampling.values={generate: {radius: [6.21], step: [8]}}", "--redo=trials")
    assert sweep.ran == [{"radius": 6.21, "step": 8}]
    assert len(list((folder / "tensorboard").glob("*/events*"))) == 1


def test_sampling_recommends_and_registers_nothing_that_is_at_chance(sweep, copy, capsys):
    earlier = copy.store.storage.root.parent / "sweeps/sampling/best.yaml"
    earlier.parent.mkdir(parents=True, exist_ok=True)
    earlier.write_text("seed: 0")
    sweep("sampling", "--method=geodesic", "--sampling.radii=[6.21, 4]", "--sampling.steps=[8]", "--apply", "--name=no")
    printed = "".join(capsys.readouterr())
    assert "Nothing is recommended for geodesic" in printed
    assert "?workflowType=machine_learning" in printed
    assert not earlier.exists()
    assert not mlflow.MlflowClient().search_model_versions("name = 'no'")
    assert not runs_tagged("hae.chosen", "true")


SMALL_ABLATION = [
    "--method=geodesic",
    *("--ablation.seeds", "2"),
    *("--ablation.radii", "[5]"),
    *("--ablation.variants", "[hyperbolic, truncation]"),
]


def test_ablation_pairs_each_variant_with_the_ball_by_seed(sweep, copy):
    before = len(list(copy.store.history("hae")))
    flags = [*SMALL_ABLATION, "--ablation.retention", "0.99"]
    folder = sweep("ablation", *flags)
    assert len(list(copy.store.history("hae"))) == before + 1
    fd = (
        pd.read_parquet(folder / "trials.parquet")
        .dropna(subset="seed")
        .pivot(index="seed", columns="variant", values="fd_dinov2")
    )
    assert fd.stack().nunique() == 4
    table = pd.read_csv(folder / "table2.csv").set_index("Variant")
    assert table.loc["W+ truncation", "fd_dinov2"] == pytest.approx(fd.truncation.mean())
    claim = pd.read_csv(folder / "claims.csv").set_index("Claim").loc["Hyperbolic beats “W+ truncation” on fd_dinov2"]
    assert set(table.variety_at_retention) == {"not crossed"}
    assert "on diversity at retention 0.99: not measured" in (folder / "report.html").read_text()
    gains = fd.truncation - fd.hyperbolic
    assert claim["By how much"] == pytest.approx(gains.mean())
    assert claim["By how much_high"] == pytest.approx(gains.mean() + 12.706 * gains.sem(), 1e-3)


def test_ablation_tests_each_variant_against_the_parents_in_a_file(sweep, copy, tmp_path):
    data = Dataset(copy.folder("data"))
    names = data.scored("seen") + [name for name in data.roles if name not in data.scored("seen")]
    (file := tmp_path / "parents.csv").write_text("".join(f"{name},{n % 2}\n" for n, name in enumerate(names)))
    folder = sweep("ablation", *SMALL_ABLATION, "--ablation.parents", str(file))
    trials = pd.read_parquet(folder / "trials.parquet").dropna(subset="hierarchy").set_index("hierarchy")
    assert list(trials.seen_parents) == [2] * 4
    own, truncation = trials.loc["hyperbolic"], trials.loc["truncation"]
    assert list(truncation.seen_nearest_code) == list(own.seen_nearest_w_plus)
    claims = pd.read_csv(folder / "parents_claims.csv").set_index("Claim")["By how much"]
    claim = "On seen classes, the ball finds the parents better than pixels (Nearest shares the parent)"
    assert claims[claim] == pytest.approx((own.seen_nearest_code - own.seen_nearest_pixels).mean())
    assert list(pd.read_csv(folder / "parents_seen.csv").Space) == ["Hyperbolic", "W+ truncation", "Pixels"]

    file.write_text(f"{names[0]},0")
    with pytest.raises(AssertionError, match="a class, then its parent"):
        sweep("ablation", *SMALL_ABLATION, "--ablation.parents", str(file))
    assert sweep.ran == []


def test_ablation_trains_each_geometry_and_surveys_the_flat_one(sweep):
    flags = ["--method=geodesic", "--ablation.seeds=1", "--ablation.radii=[6.21]", "--ablation.curvatures=[0.5]"]
    folder = sweep(
        "ablation", *flags, "--ablation.ball_sizes=[12]", "--ablation.variants=[euclidean, no_hyperbolic_loss]"
    )
    table = pd.read_csv(folder / "table2.csv")
    assert list(table.Variant) == ["Euclidean", "No hyperbolic loss", "Curvature -0.5", "12 dimensions"]
    assert table.fd_dinov2.nunique() == 4
    assert "Euclidean" in (folder / "spaces.csv").read_text()


def test_augmentation_of_the_papers_method_has_plain_inversion_as_a_baseline(sweep, copy):
    build_trunk(copy, copy.store)
    folder = sweep("augmentation", "--method=geodesic", "--augmentation.seeds=1", "--augmentation.radii=[5]")
    assert {"Plain inversion", "Radius 5"} < set(pd.read_csv(folder / "table5.csv").Added)
    assert pd.read_parquet(folder / "trials.parquet").train_images.tolist() == [4, 8, 8, 8, 8]


def test_benchmark_states_its_sizes_and_keeps_other_networks_out_of_the_published_columns(sweep, copy, tmp_path):
    data = write_classes(tmp_path / "=a_b", dict.fromkeys("abcdef", 6))
    build_in_process(PAPER, copy.store.storage.root, "hae", data)
    folder = sweep(
        "benchmark",
        "--method=geodesic",
        "--benchmark.seeds",
        "1",
        "--benchmark.sets",
        json.dumps([{"data": str(data)}]),
    )
    rows = {
        (row["Data"], row["Method"]): row for row in csv.DictReader((folder / "table1.csv").read_text().splitlines())
    }
    ours, theirs = rows["'-a_b", "HAE"], rows["Flowers", "HAE (published)"]
    columns = ("References", "Real images", "Size", "Images", "fid_legacy")
    assert [ours[name] for name in columns] == ["3", "3", "32 px", "24", ""]
    assert [rows["Flowers", "WaveGAN (published)"][name] for name in columns] == ["10", "30", "128 px", "", "42.17"]
    assert (theirs["fid_legacy"], theirs["fd_dinov2"]) == ("50.10", "")
    assert r"-a\_b & HAE & 1 & 3 & 3 & 32 px & 2 & 24" in (folder / "table1.tex").read_text()


def test_a_broken_off_trial_goes_on_from_its_checkpoint_and_scoring_does_not_change_its_weights(copy, monkeypatch):
    inputs = copy.plan("hae").inputs | copy.plan("metrics").inputs
    job = replace(copy.job("hae"), config=PAPER, inputs={name: inputs[name] for name in inputs if name != "hae"})
    trial = losses.trial_maker(job, losses.LossesConfig(radii=(5,), steps=(8,), rungs=2))({"lambda3": 0.05})
    trial, reported, steps = replace(trial, checkpoint_seconds=0), [], []
    monkeypatch.setattr("pipeline.store.background.TRAINING_PER_SAVING", 0)
    monkeypatch.setattr(
        "hae.methods.geodesic.training.autoencoder.latent_weight",
        lambda *given: steps.append(1) or latent_weight(*given),
    )

    with pytest.raises(SystemExit):
        carry_out(trial, lambda *_: sys.exit())
    assert Result.read(trial) is None
    carry_out(trial, lambda rung, values: reported.append((rung, values["steps"])))
    assert reported == [(1, 3), (2, 6)]
    assert len(steps) == 6 * 2  # Each step has two passes, and none was taken twice.
    measuring.with_trained(replace(trial, retrain_before="2000"), "hae")
    assert len(steps) == 6 * 2
    measuring.with_trained(replace(trial, retrain_before="3000"), "hae")
    assert len(steps) == 2 * 6 * 2
    plan = copy.plan("hae", changed(SMOKE, "hae.lambda3", 0.05))
    scored, plain = (a for a in copy.store.history("hae") if a.attempt.key == plan.key)
    assert scored.digest == plain.digest


def test_a_trial_that_has_diverged_is_not_scored_at_its_first_rung(copy):
    inputs = copy.plan("hae").inputs | copy.plan("metrics").inputs
    job = replace(copy.job("hae"), config=PAPER, inputs={name: inputs[name] for name in inputs if name != "hae"})
    config = losses.LossesConfig(radii=(5,), steps=(8,), rungs=2, reduction=6)
    trial = losses.trial_maker(job, config)({"adaptive_lambda2": False, "lambda2": 1e38})
    with pytest.raises(HaeError, match="hae diverged by step 1 "):
        carry_out(trial, lambda *_: pytest.fail("it was scored"))


def test_truncation_is_the_inversion_at_the_rim_and_the_mean_at_the_centre(built):
    seen = Shards(built.folder("latents") / "w_plus").read(torch.arange(20))
    model = load_model(built.job("generate"))
    model.geodesic.truncate(seen)
    pixels = Dataset(built.folder("data")).pixels(torch.tensor([0]))
    for radius, w_plus in (
        (ball.BOUNDARY, model.geodesic.invert(pixels)),
        (ball.BOUNDARY / 2, (model.geodesic.invert(pixels) + seen.mean(0)) / 2),
    ):
        made = model.outputs(pixels[0], 1, 0, model.edit(radius=radius, step=0))
        assert_close(made.int(), quantise(model.synthesize(w_plus)).int(), atol=1, rtol=0)


def test_geometry_takes_few_classes_names_the_small_ones_and_measures_again_without_training(
    sweep, copy, tmp_path, capsys
):
    data = write_classes(tmp_path / "few", {"a": 8, "<b>": 8, "lone": 1})
    flags = ["--data", str(data), "--geometry.models", "[vae, jha]", "--geometry.sizes", "[4]"]
    Built(SMOKE, copy.store, read_source(str(data), None, SMOKE.data, 0, geometry.split)).build("data")
    capsys.readouterr()
    folder = sweep("geometry", *flags)
    assert "left out, with under 4 images: 1 class(es), lone (1)" in "".join(capsys.readouterr())
    trials = pd.read_parquet(folder / "trials.parquet").set_index(["model", "activation"])
    assert (trials.state == "finished").all() and trials.margin.nunique() == 4
    assert pd.read_csv(folder / "table1.csv").Margin.tolist() == pytest.approx(trials.margin[:, "elu"].tolist())
    claims = pd.read_csv(folder / "claims.csv").Models
    assert claims[0] == f"{int(trials.margin['jha', 'elu'] > trials.margin['vae', 'elu'])} of 1"

    sweep("geometry", *flags, "--geometry.activations", "[elu]", "--survey.pairs", "3")
    assert (len(sweep.ran), len(list(copy.store.history("disentangle")))) == (2, 4)
    sweep("geometry", *flags, "--geometry.activations", "[relu]", "--redo", "disentangle")
    assert len(list(copy.store.history("disentangle"))) == 6
    with pytest.raises(HaeError, match="a label for every image, and 1 have none"):
        geometry.split(["/0", *(f"{name}/{i}" for name in "ab" for i in range(4))], SMOKE.data, 0, None)
    with pytest.raises(HaeError, match=r"needs 2 seen classes .* too few: lone \(1\)"):
        geometry.split(["lone/0", *(f"a/{i}" for i in range(4))], SMOKE.data, 0, None)


def test_a_strength_gives_the_pixels_of_the_keep_that_stands_for_it(built):
    job, pixels = built.job("generate"), Dataset(built.folder("data")).pixels(torch.tensor([0]))[0]
    alone, whole = load_model(job, ["warp"]), load_model(job)
    strength = Edit("warp", {"strength": whole.method("warp").strength({"keep": 0})})
    assert torch.equal(alone.outputs(pixels, 3, 1, strength), whole.outputs(pixels, 3, 1, whole.edit(keep=0)))


def test_sampling_takes_the_presets_method_scores_as_the_pipeline_does_and_recommends_a_keep(
    sweep, built, capsys, skilled
):
    flags = ["--sampling.keeps", "[0.9, 0]", "--sampling.retention", "0", "--sampling.radii", "[5]"]
    folder = sweep("sampling", *flags)
    assert "sampling.radii is read only with --method geodesic" in "".join(capsys.readouterr())
    assert "The method studied is warp" in (folder / "report.html").read_text()
    trials = pd.read_parquet(folder / "trials.parquet").set_index("keep")
    own = json.loads((built.folder("metrics") / "scores.json").read_text())["validation"]["scores"]["warp"]
    assert trials.loc[0.9, "fd_dinov2"] == pytest.approx(own["fd_dinov2"], 1e-3)
    best = parse_options(["all", "--config", str(folder / "best.yaml")]).recipe
    assert best == changed(SMOKE, "generate.keep", best.generate.keep)
    assert trials.diversity_resnet18[best.generate.keep] == trials.diversity_resnet18.max()


def test_sampling_varies_any_options_of_the_method(sweep, skilled):
    folder = sweep("sampling", "--sampling.values={generate.strength: [0.5, 2], generate.mirror: [false]}")
    trials = pd.read_parquet(folder / "trials.parquet").set_index("strength")
    assert trials.diversity_resnet18[0.5] < trials.diversity_resnet18[2]
    best = parse_options(["all", "--config", str(folder / "best.yaml")]).recipe.generate
    assert best.strength in (0.5, 2) and best.mirror is False


def test_three_studies_of_the_warp_need_none_of_the_papers_networks(sweep, copy, tmp_path):
    home = copy.fork(tmp_path / "store").store.storage.root
    for stage in ("stylegan2", "psp", "latents", "hae"):
        shutil.rmtree(home / stage)
    store = Store(Folder(home))

    flags = ["--method", "warp", "--ablation.seeds", "1", "--ablation.parts", "[adversarial_weight]"]
    folder = sweep("ablation", *flags, "--ablation.strength", "1", home=home)
    weights = [artifact.facts["settings"]["warp.adversarial_weight"] for artifact in store.history("warp")]
    assert sorted(weights) == [0, SMOKE.warp.adversarial_weight]
    table, curves = (pd.read_csv(folder / f"{name}.csv").set_index("Variant") for name in ("parts", "strengths"))
    assert curves.Strength["No discriminator"].tolist() == [0, *SMOKE.calibrate.strengths]
    assert table.fd_dinov2.equals(curves[curves.Strength == 1].fd_dinov2)
    gain = pd.read_csv(folder / "claims.csv").set_index("Claim")["By how much"]
    expected = table.fd_dinov2["No discriminator"] - table.fd_dinov2["The whole warp"]
    assert gain["The whole warp beats “No discriminator” on fd_dinov2"] == pytest.approx(expected)

    folder = sweep("benchmark", "--method", "warp", "--benchmark.seeds", "1", "--benchmark.published", "[]", home=home)
    assert pd.read_csv(folder / "table1.csv").Method.tolist() == [
        "HAE (warp)",
        "The reference, copied",
        "Crop+flip",
        "TrivialAugmentWide",
    ]

    build_trunk(copy, store)
    folder = sweep(
        "augmentation", "--method", "warp", "--augmentation.seeds", "1", "--augmentation.keeps", "[0]", home=home
    )
    assert pd.read_csv(folder / "table5.csv").Added.tolist() == [
        "Real images only",
        "Crop+flip",
        "TrivialAugmentWide",
        "Keep 0",
    ]
    assert pd.read_parquet(folder / "trials.parquet").train_images.tolist() == [4, 8, 8, 8]


@pytest.mark.parametrize("method", ["warp", "geodesic"])
def test_a_search_begins_with_the_recipes_own_weights_and_keeps_the_models_methods(sweep, method, skilled):
    flags = ["--losses.trials=1", "--losses.rungs=1", "--losses.radii=[6.21]", "--losses.steps=[8]", "--name=searched"]
    folder = sweep("losses", "--method", method, *flags)
    assert "finished (the recipe&#39;s own)" in (folder / "report.html").read_text()
    assert parse_options(["all", "--config", str(folder / "best.yaml")]).recipe == SMOKE
    assert hae.load(folder / "best/model", "cpu").methods == ("geodesic", "warp")


def test_a_trial_of_the_warps_losses_is_scored_along_the_strengths_at_each_rung(copy):
    inputs = copy.plan("warp").inputs | copy.plan("calibrate").inputs
    job = StoreJob(SMOKE, {name: inputs[name] for name in inputs if name != "warp"}, copy.store)
    trial = losses.trial_maker(job, losses.LossesConfig(rungs=2))({"class_weight": 0.77})
    carry_out(trial, lambda *_: None)
    result = Result.read(trial)
    assert [values["steps"] for values in result.history.values()] == [3, 6]
    assert [row["strength"] for row in result.curve] == [0, *SMOKE.calibrate.strengths]
    points = [point(row, SMOKE.metrics.names) for row in result.curve]
    assert result.values["score"] == pytest.approx(variety_at(points, 0.9 * points[0][0]), abs=1e-3)
    assert copy.plan("warp", changed(SMOKE, "warp.class_weight", 0.77)).reusable()


def test_the_grid_trains_only_what_its_settings_change_and_tables_every_combination(sweep, copy, tmp_path):
    before = {name: len(list(copy.store.history(name))) for name in ("psp", "warp", "hae")}
    (file := tmp_path / "grid.yaml").write_text(
        "grid:\n  values:\n    hae.lambda3: [0.01, 2]\n    hae.lr: [1e-3]\n  seeds: 2"
    )
    folder = sweep("grid", "--config", str(file))
    assert {name: len(list(copy.store.history(name))) - count for name, count in before.items()} == {
        "psp": 0,
        "warp": 0,
        "hae": 4,
    }
    table = pd.read_csv(folder / "grid.csv")
    assert list(table.Method) == ["geodesic"] * 2 + ["The reference, copied", "Crop+flip", "TrivialAugmentWide"]
    assert list(table.fd_dinov2.isna()) == [False, False, True, False, False]
    assert list(table["hae.lambda3"][:2]) == [0.01, 2] and set(table.Seeds) == {2}
    assert table.nearest_neighbour_ball_low[:2].notna().all() and table.fd_dinov2[0] != table.fd_dinov2[1]
    sweep("grid", "--grid.values", "{hae: {lambda3: [0.01, 2], lr: [0.001]}}")
    assert sweep.ran == []
    sweep("grid", "--grid.values", "{generate.keep: [0.5, 1]}")
    assert [params["method"] for params in sweep.ran[:2]] == ["warp", "warp"]


def test_a_job_that_restarts_redoes_each_trial_once(sweep, monkeypatch):
    def redone(job, radii):
        monkeypatch.setenv("HAE_JOB_ID", job)
        sweep("sampling", "--method=geodesic", f"--sampling.radii={radii}", "--sampling.steps=[7]", "--redo=trials")
        return [params["radius"] for params in sweep.ran]

    monkeypatch.setattr("tests.sweeps.in_process.assert_shown_whole", lambda *_: None)
    assert redone("first", [5]) == [5]
    assert redone("first", [5, 4]) == [4]
    monkeypatch.setattr("pipeline.cluster.requeue.timestamp", lambda: "99990101000000")
    assert redone("second", [5]) == [5]
