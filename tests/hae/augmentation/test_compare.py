import json
import shutil
from dataclasses import replace

import pytest

from hae.augmentation import arms, generation
from hae.cli import main
from hae.data.glyphs import render_glyph
from pipeline.execution.job import Job
from pipeline.methods import save_model
from tests.hae.data.test_groups import TINY
from tests.helpers import build_in_process, changed, write_classes

LETTERS = {"a": "O", "b": "X", "c": "H", "d": "S"}


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr(arms, "MOST", 40)
    monkeypatch.setattr(arms.Probing, "repeats", 4)


@pytest.fixture
def data(tmp_path):
    for label, letter in LETTERS.items():
        for part, numbers in (("train", range(20 if label < "c" else 3)), ("test", range(50, 80))):
            (folder := tmp_path / "data" / part / label).mkdir(parents=True)
            for number in numbers:
                render_glyph(letter, number, 32).save(folder / f"{number}.png")
    return tmp_path / "data"


def compare(model, data, *flags):
    out = data.with_name("out")
    arguments = ["augment", model, data, "--out", out, "--compare", "--input-size", 32, "--device", "cpu", *flags]
    return main(list(map(str, arguments))) or json.loads((out / "comparison.json").read_text())


def making_copies(monkeypatch, source):
    def copy(_run_of, task):
        for index, path in enumerate(task.outputs):
            shutil.copy(source(task.references[index % len(task.references)], index), path)

    monkeypatch.setattr(generation.OutputWriter, "__call__", copy)


def test_copies_of_the_references_give_no_gain(model_folder, data, monkeypatch, capsys):
    making_copies(monkeypatch, lambda reference, _: reference)
    found = compare(model_folder, data)
    gain = found["means"]["All rare classes"]["Gain over TrivialAugmentWide"]
    assert gain["low"] < 0 < gain["high"] and "raised" not in found["verdict"]
    assert list(found["rare_classes"]) == ["c", "d"] and "120 real images, of the test split" in capsys.readouterr().out
    assert found["verdict"].replace("'", "&#39;") in (data.parent / "out/comparison.html").read_text()


def test_images_of_the_wrong_class_give_a_loss(model_folder, data, monkeypatch):
    making_copies(monkeypatch, lambda reference, index: reference.parent.with_name("a") / f"{index}.png")
    found = compare(model_folder, data, "--count", 20)
    assert found["means"]["All rare classes"]["Gain over TrivialAugmentWide"]["high"] < 0
    assert "lowered" in found["verdict"]


def test_in_folds_every_arm_learns_from_as_many_samples_and_none_from_a_test_image(data, monkeypatch):
    drawn, draw, guided = [], arms.Probing._drawn, []
    monkeypatch.setattr(arms.Probing, "_drawn", lambda *a: drawn.append((a[3], found := draw(*a))) or found)
    monkeypatch.setattr("hae.model.Model.guide", lambda *_: True)
    monkeypatch.setattr("hae.augmentation.filling.Filling.guides", lambda *_: guided)
    guided += [f"a/{number}.png" for number in range(10)]
    (data / "train/e").mkdir()
    shutil.copy(data / "test/a/50.png", data / "train/e")
    making_copies(monkeypatch, lambda reference, _: reference)
    notes = " ".join(compare("builtin", data / "train")["notes"])
    assert "36 real images, in 5 folds" in notes and "needs two images: e" in notes and "not trained on any" in notes
    assert {len(samples) for _, samples in drawn} == {40}
    assert not any(entry.source in left_out for left_out, samples in drawn for entry, _ in samples)
    assert not any(left_out & {*guided} for left_out, _ in drawn)


def test_it_says_when_the_model_was_trained_on_the_test_images(data, tmp_path):
    recipe = replace(changed(TINY, "generate.method", "warp"), methods=("warp",))
    built = build_in_process(recipe, tmp_path / "store", "calibrate", data / "test")
    save_model(Job(recipe, built.artifacts, built.store), tmp_path / "model")
    notes = " ".join(compare(tmp_path / "model", data, "--fine-tune", "--check-steps", 1)["notes"])
    assert "was trained on 72 of the 120 test images" in notes and "fine-tuned for 1 steps" in notes


@pytest.mark.parametrize(
    ("counts", "flags", "message"),
    [
        ({"a": 12, "b": 2}, ["--backbone", "resnet1"], "timm has no pretrained model 'resnet1'"),
        ({"a": 12, "b": 2}, ["--backbone", "resnet18.none"], "resnet18.none"),
        ({"a": 12, "b": 1}, [], "cannot test any rare class (b): a class needs two images"),
        ({"a": 3, "b": 2}, [], "--compare needs two classes, and 10 real images"),
    ],
)
def test_what_cannot_be_compared_gets_one_line_before_any_work(model_folder, tmp_path, capsys, counts, flags, message):
    assert compare(model_folder, write_classes(tmp_path / "data", counts), *flags) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "out").exists()


@pytest.mark.parametrize(("flags", "advised"), [(("--count", "20"), True), ((), False)])
def test_filling_all_is_advised_and_keeps_the_rare_classes(model_folder, data, monkeypatch, capsys, flags, advised):
    making_copies(monkeypatch, lambda reference, _: reference)
    assert list(compare(model_folder, data, *flags)["rare_classes"]) == ["c", "d"]
    assert ("--count 40 or model.transform()" in capsys.readouterr().out) == advised
