"""A short real training must give outputs that vary and keep their class, by either objective."""

import zipfile
from dataclasses import replace
from itertools import groupby

import pytest
import torch

from hae.data.dataset import Dataset
from hae.data.images import to_signed
from hae.data.photos import as_photos
from hae.metrics.probe import LinearProbe
from hae.networks.extractors import Dinov2
from hae.networks.perceptual import perceptual_distance
from hae.networks.pretrained import download
from hae.recipes.presets import DEMO
from hae.seeding import stream
from pipeline.models import load_model
from tests.helpers import build_in_process

pytestmark = pytest.mark.slow

CLASSES, IMAGES, REFERENCES, OUTPUTS = 48, 20, 4, 4


def test_the_reconstruction_objective_on_characters(tmp_path):
    retention, diversity = trained_and_scored(tmp_path, threshold=4)
    assert retention > 0.8 and diversity > 0.12


def test_the_diversity_objective_on_flowers(shared, tmp_path):
    with zipfile.ZipFile(shared / "data/flowers102-64px.zip") as archive:
        files = sorted(name for name in archive.namelist() if not name.endswith("/"))
        classes = [list(own)[:IMAGES] for _, own in groupby(files, lambda name: name.partition("/")[0])]
        archive.extractall(tmp_path / "data", [name for own in classes[:CLASSES] for name in own])
    retention, diversity = trained_and_scored(tmp_path / "store", threshold=0, photos=tmp_path / "data")
    assert retention > 0.85 and diversity > 0.25


def trained_and_scored(store, threshold, photos=None):
    recipe = replace(
        DEMO,
        methods=("warp",),
        data=replace(DEMO.data, glyph_classes=CLASSES, glyph_images=IMAGES),
        warp=replace(DEMO.warp, steps=120, diversity_threshold=threshold),
    )
    built = build_in_process(recipe, store, "warp", photos)
    job = replace(built.job("warp"), config=recipe, inputs=built.artifacts)
    warp, data = load_model(job).method("warp"), Dataset(built.folder("data"))
    evaluator, distance = Dinov2(download("dinov2"), 56), perceptual_distance("resnet18", download("resnet18"))

    classes = torch.stack([data.pixels(data.rows[name]) for name in data.scored("unseen")])
    references, real = classes[:, :REFERENCES].flatten(0, 1), classes[:, REFERENCES:]
    made = torch.stack(
        [torch.stack([*warp.generate([each], OUTPUTS, stream(0), {"strength": 1})]) for each in as_photos(references)]
    )
    with torch.no_grad():
        probe = LinearProbe(evaluator(real.flatten(0, 1)), torch.arange(len(real)).repeat_interleave(real.shape[1]))
        kept = [probe.kept(evaluator(each.flatten(0, 1)), label) for label, each in enumerate(made.split(REFERENCES))]
        diversity = distance(to_signed(made[:, ::2].flatten(0, 1)), to_signed(made[:, 1::2].flatten(0, 1))).mean()
    return float(torch.cat(kept).float().mean()), float(diversity)
