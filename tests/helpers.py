import logging
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from hae.compute import Compute
from hae.configs import with_settings
from hae.data.glyphs import CHARACTERS, render_glyph
from hae.networks.pretrained import WeightsConfig
from hae.recipes.recipe import Recipe
from hae.training.job import ORIGIN
from hae.training.trainer import Trainer
from pipeline.execution.inline import build_here
from pipeline.execution.job import Source, StoreJob
from pipeline.execution.plan import Plan
from pipeline.graph import EVERY_STAGE, FINAL, stages_for, with_skipped
from pipeline.inputs.data import read_source
from pipeline.inputs.origin import ensure_origin
from pipeline.inputs.weights import ensure_weights
from pipeline.store.artifacts import Store
from pipeline.store.backends import Folder

PROJECT = Path(__file__).resolve().parents[1]
# The glyph F at 64 px, stored on its side as a phone stores a portrait. The HEIC library that we use cannot write.
HEIC = PROJECT / "tests/hae/data/turned-f.heic"
SWEEPS = [sys.executable, "-m", "sweeps.run"]
PIPELINE = [sys.executable, "-m", "pipeline.run"]


@dataclass
class Built:
    recipe: Recipe
    store: Store
    source: Source
    artifacts: dict = field(default_factory=dict)

    def folder(self, stage):
        return self.store.fetch(self.artifacts[stage])

    def fork(self, folder, **changes):
        """The same results in another store, for a test to add to."""
        shutil.copytree(self.store.storage.root, folder, copy_function=os.link, dirs_exist_ok=True)
        return replace(self, **{"store": Store(Folder(folder)), "artifacts": dict(self.artifacts)} | changes)

    def plan(self, name, recipe=None, redo=False):
        recipe = recipe or self.recipe
        stage = (FINAL if name == "final" else EVERY_STAGE[name]).under(recipe)
        inputs = {need: self.artifacts[need] for need in stage.needs}
        inputs |= {net: ensure_weights(self.store, net, WeightsConfig()) for net in stage.networks(recipe)}
        return Plan(stage, recipe, self.store, self.source, inputs, redo)

    def job(self, name, recipe=None):
        plan = self.plan(name, recipe)
        return StoreJob(plan.stage.config_from(plan.recipe), plan.inputs, self.store, self.source)

    def training(self, name, recipe=None):
        return EVERY_STAGE[name].train(self.job(name, recipe))

    def build(self, name, recipe=None):
        return build_here(self.plan(name, recipe), self.job(name, recipe))

    def ensure(self, *names):
        """Find each stage in the store or build it, and make it an input of those that follow."""
        for name in names:
            self.artifacts[name] = self.plan(name).reusable() or self.build(name)


def build_in_process(recipe, folder, target="all", data=None, unseen=None, origin=None):
    source = read_source(data and str(data), unseen and str(unseen), recipe.data, recipe.seed)
    built = Built(recipe, Store(Folder(folder)), source)
    built.store.initialise()
    if origin:
        built.artifacts = with_skipped(recipe, {ORIGIN: ensure_origin(built.store, recipe, str(origin))})
    for stage in stages_for(target, recipe):
        built.ensure(stage.name)
    return built


def steps_of(training, group=None):
    """Each remaining step's losses, with seed 0 on the CPU. Restore any checkpoint first."""
    return Trainer(training.loop, 0, Compute(), group)


def changed(config, path, value):
    """A copy with one dotted field replaced."""
    return with_settings(config, {path: value})


def only(recipe, method):
    """A copy that trains one method alone."""
    return with_settings(recipe, {"methods": (method,), "generate.method": method})


def write_classes(folder, counts):
    """One folder of small PNG files for each class name."""
    for character, (name, count) in zip(CHARACTERS, counts.items(), strict=False):
        (folder / name).mkdir(parents=True)
        for index in range(count):
            render_glyph(character, index, 40).save(folder / name / f"{index}.png")
    return folder


def assert_shown_whole(browser, file):
    """A report has pictures, all of which load, fetches nothing, and fits a narrow window."""
    page = browser.new_page(viewport={"width": 900, "height": 700})
    page.goto(file.as_uri())
    seen = page.evaluate("""({
        pictures: document.images.length,
        broken: [...document.images].filter(image => !image.naturalWidth).length,
        fetched: performance.getEntriesByType("resource").length,
        too_wide: document.documentElement.scrollWidth > innerWidth})""")
    page.close()
    assert seen.pop("pictures") >= 2
    assert seen == {"broken": 0, "fetched": 0, "too_wide": False}


def restore_logs():
    """After a command's `main` has run in this process."""
    for log in map(logging.getLogger, ("pipeline", "sweeps")):
        log.handlers, log.propagate = [], True


def run(command, **options):
    """Its stdout holds both streams."""
    options = {"cwd": PROJECT, "timeout": 900} | options
    return subprocess.run(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


@contextmanager
def one_thread():
    """As a worker with one CPU has. The number of threads changes how sums are rounded."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
