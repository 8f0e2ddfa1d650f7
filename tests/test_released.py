"""What earlier releases stored must keep opening. Each zip is a store of the smoke preset, without its weights/."""

import json
import shutil
from dataclasses import replace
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
from hae.metrics.samples import Samples
from hae.recipes.recipe import Recipe
from hae.training.distributed import ProcessGroup
from pipeline.graph import STAGES
from pipeline.inputs.data import read_source
from pipeline.store.artifacts import Store
from pipeline.store.backends import Folder
from tests.helpers import Built, changed


@pytest.fixture(scope="module", params=sorted(Path(__file__).with_name("released").glob("*.zip")), ids=lambda f: f.stem)
def old(request, tmp_path_factory):
    store = Store(Folder(tmp_path_factory.mktemp("released")))
    shutil.unpack_archive(request.param, store.storage.root)
    store.check_format()
    artifacts = {name: next(store.history(name)) for name in STAGES if store.storage.listing(f"{name}/")}
    settings = json.loads((store.fetch(artifacts["report"]) / "metrics.json").read_text())["config"]
    recipe = build(Recipe, legacy.upgrade_recipe(settings))
    return Built(recipe, store, read_source(None, None, recipe.data, recipe.seed), artifacts)


def test_every_stage_is_found_under_its_key_or_is_rebuilt_into_the_same_model(old):
    assert len(old.artifacts) >= 9
    now = replace(old, recipe=changed(old.recipe, "report.mapped", 0), artifacts=dict(old.artifacts))
    rebuilt = [name for name in old.artifacts if old.plan(name).reusable() != old.artifacts[name]]
    assert set(rebuilt) <= {"metrics", "report"}
    for name in rebuilt:
        now.artifacts[name] = now.build(name)
    before, after = (load_file(each.folder("report") / "model/model.safetensors") for each in (old, now))
    assert_close({name: after[name] for name in before}, before, atol=0, rtol=0)
    before, after = (json.loads((each.folder("report") / "metrics.json").read_text()) for each in (old, now))
    assert flatten(before).keys() <= flatten(after).keys()


def test_the_model_generates_the_images_that_it_did(old):
    model, samples = hae.load(old.folder("report") / "model", "cpu"), Samples(old.folder("generate"))
    places = samples.places("unseen")
    references = to_pil(Dataset(old.folder("data")).pixels(samples.rows(places)))
    made = model.generate(references, old.recipe.generate.outputs, seed=old.recipe.seed)
    assert_close(torch.stack([to_pixels(row) for row in made]).int(), samples.outputs(places).int(), atol=1, rtol=0)


@pytest.mark.parametrize("stage", ["stylegan2", "psp", "hae", "warp"])
def test_a_checkpoint_is_restored_whole_and_trains_on(old, stage):
    if stage not in old.artifacts:
        pytest.skip("that release had no such stage")
    steps = getattr(old.recipe, stage).steps
    longer = changed(old.recipe, f"{stage}.steps", steps + 1)
    file = old.store.storage.root / old.plan(stage, longer).checkpoint(1).name
    training = STAGES[stage].train(old.job(stage, longer), ProcessGroup())
    training.state.restore(file)
    assert_close(training.state.tensors(), load_file(file), atol=0, rtol=0, check_stride=False)
    assert len(list(training.losses)) == 1
