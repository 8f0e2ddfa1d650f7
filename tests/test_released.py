"""What earlier releases stored must keep opening. Each zip is a store of a tiny recipe on rendered characters.

None holds pretrained weights. In the `photos` store, seeded ones stand in for ResNet-18, which `analogy` keeps.
"""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

import hae
from hae import legacy
from hae.configs import build, flatten
from hae.data.dataset import Dataset
from hae.data.images import to_pil, to_pixels
from hae.methods.geodesic.networks.autoencoder import AutoencoderConfig
from hae.methods.geodesic.training.autoencoder import HaeConfig
from hae.metrics.samples import Samples
from hae.recipes.recipe import Recipe
from hae.saving.folder import read_model
from pipeline.cli.options import parse_options
from pipeline.execution.job import StoreJob
from pipeline.graph import STAGES
from pipeline.inputs.data import read_source
from pipeline.store.artifacts import Store
from pipeline.store.backends import Folder
from sweeps.execution.trials import Result
from sweeps.studies import sampling
from tests.helpers import Built, changed, steps_of

RELEASED = Path(__file__).with_name("released")
STORES = sorted(file.stem for file in RELEASED.glob("*.zip"))
PHOTOS = "store-1-photos"
# Stages that only measure. A release may build them again.
MEASURING = {"metrics", "report"}


def stored_settings(store, report):
    return json.loads((store.fetch(report) / "metrics.json").read_text())["config"]


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    opened = {}
    for name in STORES:
        store = Store(Folder(tmp_path_factory.mktemp(name)))
        shutil.unpack_archive(RELEASED / f"{name}.zip", store.storage.root)
        store.check_format()
        artifacts = {stage: next(store.history(stage)) for stage in STAGES if store.storage.listing(f"{stage}/")}
        recipe = build(Recipe, legacy.upgrade_recipe(stored_settings(store, artifacts["report"])))
        opened[name] = Built(recipe, store, read_source(None, None, recipe.data, recipe.seed), artifacts)
    return opened


@pytest.fixture(params=STORES)
def old(request, stores):
    return stores[request.param]


def change_default(monkeypatch, config, name, value):
    """As a later release might."""
    names = list(config.__dataclass_fields__)
    defaults = list(config.__init__.__defaults__)
    defaults[names.index(name) - len(names)] = value
    monkeypatch.setattr(config.__init__, "__defaults__", tuple(defaults))
    monkeypatch.setattr(config.__dataclass_fields__[name], "default", value)
    assert getattr(config(), name) == value


def test_nothing_is_trained_again_under_the_old_settings(old):
    assert len(old.artifacts) >= 9
    rebuilt = {name for name in old.artifacts if old.plan(name).reusable() != old.artifacts[name]}
    assert rebuilt <= MEASURING


@pytest.mark.parametrize("name", ["store-1", PHOTOS])
def test_a_new_report_of_old_results_has_the_same_weights_and_every_score(stores, name):
    old = stores[name]
    now = replace(old, recipe=changed(old.recipe, "report.mapped", 0), artifacts=dict(old.artifacts))
    for stage in ("metrics", "report"):
        now.artifacts[stage] = now.plan(stage).reusable() or now.build(stage)
    before, after = (load_file(each.folder("report") / "model/model.safetensors") for each in (old, now))
    before.pop("data.fingerprints", None)  # A new model has other hashes of the same images.
    assert_close({name: after[name] for name in before}, before, atol=0, rtol=0)

    before, after = (json.loads((each.folder("report") / "metrics.json").read_text()) for each in (old, now))
    default = old.recipe.generate.method
    assert before["unseen"]["scores"]["hae"].keys() <= after["unseen"]["scores"][default].keys()
    assert before["classifier"]["conditions"]["hae"] == after["classifier"]["conditions"]["generated"]
    assert "hae" not in after["unseen"]["scores"]


def test_the_model_generates_the_images_that_it_did(old):
    model = hae.load(old.folder("report") / "model", "cpu")
    samples = Samples(old.folder("generate"))
    places = samples.places("unseen")
    references = to_pil(Dataset(old.folder("data")).pixels(samples.rows(places)))
    made = model.generate(references, old.recipe.generate.outputs, seed=old.recipe.seed)
    assert_close(torch.stack([to_pixels(row) for row in made]).int(), samples.outputs(places).int(), atol=1, rtol=0)


def test_no_setting_of_a_released_model_is_left_to_a_default(old):
    folder = old.folder("report") / "model"
    stored = json.loads((folder / "config.json").read_text())
    version = stored.pop("format")
    spelled_out = flatten(legacy.upgrade_model(stored, version))
    defaulted = flatten(asdict(read_model(folder)[0])).keys() - spelled_out.keys()
    assert not defaulted, "give each a row in hae/legacy.py"


def test_a_changed_default_reuses_no_stale_result(stores, monkeypatch):
    old = stores["store-1"]
    change_default(monkeypatch, HaeConfig, "lambda2_band", 1.2)
    settings = stored_settings(old.store, old.artifacts["report"])
    assert "lambda2_band" not in settings["hae"]
    with_new_default = replace(old.recipe, hae=build(HaeConfig, settings["hae"]))
    assert old.plan("hae", with_new_default).reusable() is None
    assert "hae.lambda2_band was 0.6, now 1.2" in old.plan("hae", with_new_default).reason()
    assert old.plan("hae", build(Recipe, legacy.upgrade_recipe(settings))).reusable() == old.artifacts["hae"]


def test_a_changed_default_reinterprets_no_model(stores, model_folder, monkeypatch):
    change_default(monkeypatch, AutoencoderConfig, "curvature", 2.0)
    for folder in (stores["store-1"].folder("report") / "model", model_folder):
        assert read_model(folder)[0].methods["geodesic"].autoencoder.curvature == 1


def test_settings_that_change_no_weight_find_the_old_networks(stores):
    old = stores["store-1-model-2"]
    recipe = changed(old.recipe, "stylegan2.frechet_every", 2)
    recipe = changed(recipe, "data.mirror", "auto")
    now = replace(old, recipe=recipe, artifacts=dict(old.artifacts))
    assert now.plan("data").reusable() is None
    now.artifacts["data"] = now.build("data")
    for stage in ("stylegan2", "psp", "latents", "hae", "warp"):
        assert now.plan(stage).reusable() == old.artifacts[stage]
    mirrored = replace(now, recipe=changed(recipe, "data.mirror", True))
    mirrored.artifacts["data"] = mirrored.build("data")
    assert mirrored.plan("stylegan2").reusable() is None


def test_an_old_best_yaml_means_what_it_did_under_any_preset(stores, tmp_path):
    old = stores["store-1"]
    settings = stored_settings(old.store, old.artifacts["report"]) | {"methods": None, "origin": None}
    (tmp_path / "best.yaml").write_text(json.dumps(settings))
    recipe = parse_options(["all", "--preset", "cpu", "--config", str(tmp_path / "best.yaml")]).recipe
    assert recipe.methods == ("geodesic",)
    assert old.plan("hae", recipe).reusable() == old.artifacts["hae"]


def test_a_stored_trial_is_found(stores):
    old = stores[PHOTOS]
    inputs = {name: artifact for name, artifact in old.plan("metrics").inputs.items() if name != "generate"}
    job = StoreJob(old.recipe, inputs, old.store)
    assert Result.read(sampling.trial_of(job, {"keep": 0.8}, "validation")).state == "finished"
    assert Result.read(sampling.trial_of(job, {"keep": 0.7}, "validation")) is None


@pytest.mark.parametrize(
    ("name", "stage"),
    [(name, stage) for name in ("store-1", "store-1-model-2") for stage in ("stylegan2", "psp", "hae")]
    + [("store-1-model-2", "warp")],
)
def test_a_checkpoint_is_restored_whole_and_trains_on(stores, name, stage):
    old = stores[name]
    steps = getattr(old.recipe, stage).steps
    longer = changed(old.recipe, f"{stage}.steps", steps + 1)
    file = old.store.storage.root / old.plan(stage, longer).checkpoint(1).name
    training = STAGES[stage].train(old.job(stage, longer))
    training.state.restore(file)
    assert_close(training.state.tensors(), load_file(file), atol=0, rtol=0, check_stride=False)
    assert len(list(steps_of(training))) == 1


@pytest.mark.parametrize("name", ["store-1", "store-1-model-2"])
def test_a_stage_or_its_checkpoint_can_be_imported(stores, name):
    old = stores[name]
    model = hae.load(old.folder("report") / "model", "cpu")
    picture = [old.folder("hae") / "picture.png"]
    for path in (old.folder("hae"), max(old.folder("hae").parent.glob("checkpoints/*.safetensors"))):
        assert_close(hae.import_checkpoint(path, "cpu").embed(picture), model.embed(picture))
