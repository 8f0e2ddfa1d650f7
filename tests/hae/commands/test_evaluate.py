import csv
import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from PIL import Image

from hae.cli import main
from hae.data.dataset import DataConfig
from hae.data.glyphs import render_glyph
from hae.figures.sheets import sheet
from hae.metrics.evaluation import Evaluation
from hae.metrics.protocol import MetricsConfig, table1_settings
from tests.hae.pictures import write_files

CLASSES = {"=cmd": "A", "tiger": "O", "tiger_lily": "X"}


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    """`good` has outputs of the right class, as `hae generate` names them. `flat` has them of the wrong one."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flat").mkdir()
    for (name, character), wrong in zip(CLASSES.items(), "OXA", strict=True):
        for folder in ("real", "good"):
            (tmp_path / folder / name).mkdir(parents=True)
        for index in range(10):
            render_glyph(character, index, 48).save(f"real/{name}/{index}.png")
        for index in range(4):
            render_glyph(character, 20 + index, 32).save(f"good/{name}/{index // 2}-{index % 2:03}.png")
            render_glyph(wrong, 20 + index, 32).save(f"flat/{name}_{index}.jpg")


def test_two_layouts_are_scored_alike_and_the_right_class_wins(tmp_path, capsys):
    assert main(["evaluate", "real", "good", "flat", "--blind"]) == 0
    result = json.loads((tmp_path / "evaluation/scores.json").read_text())
    good, flat = result["scores"]["good"], result["scores"]["flat"]
    assert (result["real_images"], result["references_left_out"], result["diversity_within"]) == (24, 6, "class")
    assert good["retention_dinov2"] > 0.9 > 0.1 > flat["retention_dinov2"]
    assert (good["images"], good["pairs"]) == (flat["images"], flat["pairs"]) == (12, 18)
    assert (result["protocol"], result["size"], good["sizes"]["fd_dinov2"]) == ("standard", 32, [12, 24])
    assert len(good["intervals"]) == 7 and "one_shot_resnet18" not in flat
    assert list(result["baselines"]) == ["copy", "crop_flip", "trivial"]
    assert result["baselines"]["trivial"]["images"] == 12 and good["one_shot_resnet18"] > 0.8
    assert "real: 30 images of 48 px are resized to 32 (--size)" in result["changes"]
    assert all(
        low <= good[name] <= high and low < high for name, (low, high) in good["intervals"].items() if "kid" in name
    )
    assert "kid_dinov2" in capsys.readouterr().out
    key = list(csv.DictReader((tmp_path / "evaluation/key.csv").read_text().splitlines()))
    assert {row["class"] for row in key} == {"'=cmd", "tiger", "tiger_lily"}
    assert Image.open("evaluation/sheet.png").height > 3 * 64


def test_a_real_class_of_copies_of_one_image_is_refused(tmp_path, capsys):
    for index in range(3, 10):  # 0 and 1 are references.
        shutil.copy("real/tiger/2.png", f"real/tiger/{index}.png")
    assert main(["evaluate", "real", "good"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "2 different images of 'tiger'" in line and "its 8 are copies of one" in line
    shutil.copy("real/tiger/0.png", "real/tiger/9.png")
    assert (
        len(Evaluation(tmp_path / "real", [tmp_path / "good"], None, ExitStack(), DataConfig()).held_out["tiger"]) == 8
    )


def test_the_key_says_whose_images_stand_in_each_shuffled_column(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr("hae.metrics.evaluation.sheet", lambda *parts: drawn.append(parts) or sheet(*parts))
    evaluation = Evaluation(tmp_path / "real", [tmp_path / "good", tmp_path / "flat"], None, ExitStack(), DataConfig())
    folders, firsts = {str(folder.path): folder for folder in evaluation.folders}, set()
    for seed in range(3):
        _, (_, *key) = evaluation.side_by_side(True, seed)
        rows, row_labels, column_labels = drawn[-1]
        assert (row_labels, column_labels) == (["1", "2", "3"], ["Real", "A", "B"])
        for row, name, letter, folder in key:
            own = folders[folder].read(folders[folder].classes[name], 32)
            assert all(
                any(torch.equal(shown, o) for o in own) for shown in rows[int(row) - 1][column_labels.index(letter)]
            )
        firsts |= {folder for _, _, letter, folder in key if letter == "A"}
    assert len(firsts) == 2


def test_the_fields_protocol_takes_128_of_a_class_from_all_its_references_whatever_stands_beside(tmp_path):
    for name in CLASSES:
        for index in range(4, 256):
            (tmp_path / f"good/{name}/{index % 2}-{index:03}.png").hardlink_to(tmp_path / f"good/{name}/0-000.png")
            (tmp_path / f"flat/{name}_{index}.jpg").hardlink_to(tmp_path / f"flat/{name}_0.jpg")
    evaluation = Evaluation(tmp_path / "real", [tmp_path / "good", tmp_path / "flat"], None, ExitStack(), DataConfig())
    good, flat = evaluation.scored_files(MetricsConfig(protocol="field"))
    assert [list(map(len, groups)) for groups in good.values()] == [[64, 64]] * 3
    assert flat["tiger"] == [[file] for file in evaluation.folders[1].classes["tiger"][::2]]

    for index in range(10, 80):
        (tmp_path / f"real/tiger/{index}.png").hardlink_to(next((tmp_path / "real/tiger").iterdir()))
    evaluation = Evaluation(tmp_path / "real", [tmp_path / "good"], 128, ExitStack(), DataConfig())
    faces = MetricsConfig(**table1_settings("vggfaces"))
    assert list(map(len, evaluation.scored_real(MetricsConfig()))) == [8, 78, 8]
    assert list(map(len, evaluation.scored_real(MetricsConfig(protocol="field")))) == [8, 30, 8]
    notes = "\n".join(evaluation.changes(faces))
    assert "8 images are left out, as the field protocol takes 70" in notes and "to 64 px" in notes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("real absent", "no such folder or file"),
        ("real good --blind", "--blind needs two or more"),
        ("real good good", "named twice"),
        ("real good fewer", "'tiger' is in only one of"),
        ("fewer good", "'tiger' of good is not in fewer"),
        ("real good/tiger", "have no classes"),
        ("real good --protocol field", "needs 128 outputs a class, and good has 4"),
        ("real good --table1 roses", "table1 must be one of flowers, animal_faces, vggfaces"),
        ("real good --size 8", "--size"),
        ("real good --out taken", "scores.json exists"),
        ("real good --weights.dinov2 absent.pth", "absent.pth"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, capsys, arguments, message):
    shutil.copytree("good", "fewer", ignore=shutil.ignore_patterns("tiger"))
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/scores.json").write_text("mine")
    assert main(["evaluate", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert (tmp_path / "taken/scores.json").read_text() == "mine"


@pytest.mark.parametrize(("real", "made"), [("", ""), ("roses", "samples"), ("roses", "")])
def test_one_domain_gets_the_scores_that_need_no_classes(tmp_path, capsys, real, made):
    names = [Path("photos", real, f"{number}.png") for number in range(5)]
    write_files(tmp_path, names + [Path("made", made, f"seed{number}.png") for number in range(5)])
    assert main(["evaluate", str(tmp_path / "photos"), str(tmp_path / "made"), "--judge-size", "28"]) == 0
    printed = capsys.readouterr().out
    assert "fd_dinov2" in printed and "diversity_resnet18" in printed and "retention_dinov2" not in printed
