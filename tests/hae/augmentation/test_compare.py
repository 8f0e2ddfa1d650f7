import json
import shutil
from contextlib import ExitStack

import pytest
import torch
from PIL import Image
from torch import nn

from hae.augmentation import arms, compare, generation
from hae.augmentation.originals import Originals
from hae.augmentation.splits import plan_tests
from hae.builtin import builtin_parts
from hae.data import fingerprints
from hae.data.glyphs import render_glyph
from hae.data.images import fit_image, to_pixels
from hae.data.source_config import SourceConfig
from hae.networks.backbones import Backbone
from hae.saving.folder import write_model
from tests.hae.pictures import blobs, resaved, write_files
from tests.helpers import write_classes

COLOURS = {"a": (255, 0, 0), "b": (0, 255, 0), "c": (0, 0, 255), "d": (255, 255, 0)}


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr(arms, "MOST", 24)
    monkeypatch.setattr(arms.Probing, "repeats", 2)


@pytest.fixture
def colour_backbone(monkeypatch):
    """It sees the mean colour, which tells the classes of `data` apart with a wide margin."""
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    backbone = Backbone("colour", network, 32, torch.tensor(0.5), torch.tensor(0.5))
    monkeypatch.setattr(compare, "load_backbone", lambda *_: backbone)


@pytest.fixture
def data(tmp_path):
    """Classes of 12, 12, 2 and 2 images, with 12 test images each."""
    names = [f"train/{label}/{number}.png" for label in COLOURS for number in range(12 if label < "c" else 2)]
    names += [f"test/{label}/{number}.png" for label in COLOURS for number in range(12)]
    tints = {label: Image.new("RGB", (64, 48), colour) for label, colour in COLOURS.items()}
    images = {name: Image.blend(blobs(seed), tints[name.split("/")[1]], 0.6) for seed, name in enumerate(names)}
    return write_files(tmp_path / "data", images)


@pytest.fixture
def run(fill, tmp_path):
    def call(*flags, **paths):
        return fill("--compare", *flags, **paths) or json.loads((tmp_path / "out/comparison.json").read_text())

    return call


def write_copies(monkeypatch, source=lambda reference: reference):
    def copy(_writer, task):
        for path in task.outputs:
            shutil.copy(source(task.reference), path)

    monkeypatch.setattr(generation.OutputWriter, "__call__", copy)


def plan_of(folder):
    with ExitStack() as opened:
        return plan_tests(Originals(folder, SourceConfig(), opened, None), 0)


@pytest.mark.usefixtures("colour_backbone")
def test_where_nothing_helps_the_advice_is_to_add_nothing(run, data, tmp_path, monkeypatch, capsys):
    write_copies(monkeypatch)
    result = run()
    printed = capsys.readouterr().out
    assert "did not clearly change" in result["verdict"] and list(result["rare_classes"]) == ["c", "d"]
    assert result["best"] == arms.NOTHING and "To use it, add nothing" in printed
    assert "48 real images, of the test split" in printed
    assert result["verdict"].replace("'", "&#39;") in (tmp_path / "out/comparison.html").read_text()


@pytest.mark.usefixtures("colour_backbone")
def test_images_of_the_wrong_class_give_a_loss(run, data, monkeypatch):
    other = {"a": "c", "b": "d", "c": "a", "d": "b"}
    write_copies(monkeypatch, lambda reference: reference.parent.with_name(other[reference.parent.name]) / "0.png")
    result = run("--count", 60)
    assert result["means"]["All rare classes"]["Gain over TrivialAugmentWide"]["high"] < -50
    assert "lowered" in result["verdict"]


@pytest.mark.usefixtures("colour_backbone")
@pytest.mark.parametrize(
    ("arm", "advice"),
    [(arms.TRANSFORM, "hae.load('builtin').transform(p=0.5, method="), (arms.WEIGHTED, "weight column")],
)
def test_the_best_arm_is_named_with_how_to_use_it(run, data, monkeypatch, arm, advice):
    write_copies(monkeypatch)
    monkeypatch.setattr(arms.Probing, "hits", lambda _, tried, __, tests, ___: torch.full([len(tests)], tried == arm))
    result = run()
    assert result["best"] == arm and advice in result["notes"][0] and "may be chance" not in result["notes"][0]


@pytest.mark.usefixtures("colour_backbone")
def test_in_folds_each_arm_has_its_own_mix_and_nothing_of_a_test_image(run, data, monkeypatch):
    drawn = []
    training_samples = arms.Probing.training_samples

    def record(probing, label, arm, left_out, repeat):
        samples = training_samples(probing, label, arm, left_out, repeat)
        assert left_out and not any(sample.entry.source in left_out for sample in samples)
        generated = sum(sample.entry.kind == "generated" for sample in samples)
        drawn.append((label, arm, len(samples), generated, sum(sample.edited for sample in samples)))
        return samples

    monkeypatch.setattr(arms.Probing, "training_samples", record)
    write_files(data, {"train/e/0.png": blobs(999)})
    write_copies(monkeypatch)
    notes = " ".join(run(data=data / "train")["notes"])
    assert "28 real images, in 5 folds" in notes and "two different images: e" in notes
    mixes = {arm: tuple(counts) for label, arm, *counts in drawn if label == "c"}
    assert mixes == dict(zip(arms.ARMS, [(24, 0, 0), (24, 0, 0), (24, 22, 0), (24, 12, 0), (24, 0, 12)], strict=True))


def test_copies_and_descendants_stay_on_one_side_of_every_fold(tmp_path):
    files = {}
    for number in range(12):
        image = blobs(number)
        folder = "ab"[number % 2]
        files[f"{folder}/{number}.png"] = image
        files[f"{folder}/{number}_small.jpg"] = image.resize((48, 36))
        files[f"{'ba'[number % 2]}/{number}_turned.png"] = image.transpose(Image.Transpose.TRANSPOSE)
        files[f"{folder}/{number}-000.png"] = blobs(100 + number)
    plan = plan_of(write_files(tmp_path, files))
    assert len(plan.labels) == 12 and plan.copies == 36
    for split in plan.splits:
        numbers = {name[2:].replace("-", "_").replace(".", "_").split("_")[0] for name in split.left_out}
        assert len(numbers) == len(split.tests) and len(split.left_out) == 4 * len(numbers)


def test_test_images_that_repeat_training_images_are_not_tested(data):
    resaved(Image.open(data / "train/a/0.png")).save(data / "test/b/copy.png")
    plan = plan_of(data)
    assert (plan.in_folds, plan.copies, len(plan.labels)) == (False, 1, 48)
    shutil.rmtree(data / "test")
    shutil.copytree(data / "train", data / "test")
    assert plan_of(data).in_folds


def model_trained_on(files, folder):
    """It has seen each file as it was before it was saved again."""
    config, weights = builtin_parts()
    squares = to_pixels(fit_image(resaved(Image.open(file)), config.resolution, config.fit) for file in files)
    write_model(config, weights | {fingerprints.GROUP: fingerprints.record_training_images([squares])}, folder)
    return folder


@pytest.mark.usefixtures("colour_backbone")
@pytest.mark.parametrize(
    ("pattern", "note", "tested"),
    [
        ("*/[0-3].png", "16 of the 48 test images, so those are left out", 32),
        ("c/*", "12 of the 48 test images, and", 48),
    ],
)
def test_images_that_the_model_was_trained_on_are_left_out_or_named(run, data, tmp_path, pattern, note, tested):
    result = run("--count", 13, model=model_trained_on((data / "test").glob(pattern), tmp_path / "model"))
    notes = " ".join(result["notes"])
    assert note in notes and f"tested on {tested} real" in notes
    assert ("may flatter" in result["verdict"]) == (tested == 48)


def test_a_pretrained_network_is_fine_tuned_in_every_arm(run, tmp_path, monkeypatch):
    monkeypatch.setattr(arms.Tuning.__init__, "__defaults__", (1, arms.ARMS))
    names = [f"{part}/{letter}/{number}.png" for part in ("train", "test") for letter in "OX" for number in range(2)]
    write_files(tmp_path / "data", {name: render_glyph(name[-7], seed, 32) for seed, name in enumerate(names)})
    result = run("--fine-tune", "--fine-tune-steps", 1, "--input-size", 32)
    assert "resnet18.a1_in1k at 32 px, fine-tuned for 1 steps" in result["notes"][1]
    assert result["means"]["All classes"].keys() >= set(arms.ARMS)


@pytest.mark.parametrize(
    ("counts", "flags", "message"),
    [
        ({"a": 12, "b": 2}, ["--backbone", "resnet1"], "timm has no pretrained model 'resnet1'"),
        ({"a": 12, "b": 2}, ["--backbone", "resnet18.none"], "resnet18.none"),
        ({"a": 12, "b": 1}, [], "cannot test any rare class (b): a class needs two different images"),
        ({"a": 3, "b": 2}, [], "--compare needs two classes, and 10 real images"),
    ],
)
def test_what_cannot_be_compared_gets_one_line_before_any_work(run, tmp_path, capsys, counts, flags, message):
    write_classes(tmp_path / "data", counts)
    assert run(*flags) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "out").exists()
