"""Few classes and no labels: how they are read, split and clustered, and that they reach a model."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from hae.cli import main
from hae.data.dataset import Dataset
from hae.data.glyphs import CHARACTERS, render_glyph
from hae.data.groups import clusters, form_groups
from hae.data.images import read_whole
from hae.data.splits import SplitConfig, split_classes
from hae.errors import HaeError
from hae.recipes.presets import PHOTOS, SMOKE
from hae.seeding import stream
from pipeline.inputs.data import read_source
from tests.hae.data.test_layouts import listed, write
from tests.helpers import build_in_process, write_classes

TINY = replace(
    SMOKE,
    methods=PHOTOS.methods,
    data=replace(PHOTOS.data, resolution=64),
    warp=replace(SMOKE.warp, steps=2, network=replace(SMOKE.warp.network, resolution=32)),
    analogy=replace(SMOKE.analogy, guides=8),
    auto=replace(SMOKE.auto, references=2),
    calibrate=replace(SMOKE.calibrate, strengths=(1.0,), references=2, real_images=4),
    generate=replace(PHOTOS.generate, references=1, outputs=2),
    metrics=replace(SMOKE.metrics, real_images=4),
)


def ids_of(**counts):
    return [f"{name.strip('_')}/{index}" for name, count in counts.items() for index in range(count)]


def groups_of(ids, unseen=None):
    roles = split_classes(ids, SplitConfig(hold_out="auto"), 0, unseen)
    return form_groups(ids, roles, 20, lambda rows: torch.randn(len(rows), 4, generator=stream(0)), 0)


def test_clusters_follow_the_features_and_none_is_too_small():
    truth = torch.arange(140) % 3
    features = F.one_hot(truth).float() + 0.05 * torch.randn(140, 3, generator=stream(0))
    assert sorted(truth[rows].unique().tolist() for rows in clusters(features, 20)) == [[0], [1], [2]]
    assert list(map(len, clusters(torch.ones(40, 3), 20))) == [20, 20]


@pytest.mark.parametrize(
    ("counts", "held_out", "validation"),
    [
        ({"a": 300, "b": 300, "c": 12, "d": 4}, "images", ["a/validation", "b/validation"]),
        ({"a": 30, "b": 30, "_": 50}, "images", ["a/validation", "b/validation"]),
        ({"a": 50}, "clusters", ["cluster 1/validation", "cluster 2/validation"]),
        ({"_": 50}, "clusters", ["cluster 1/validation", "cluster 2/validation"]),
        ({f"n{k}": 1 + k % 2 for k in range(40)}, "clusters", ["cluster 1/validation", "cluster 2/validation"]),
    ],
)
def test_every_image_is_trained_on_or_held_out_and_never_both(counts, held_out, validation):
    found = groups_of(ids := ids_of(**counts))
    assert found["held_out"] == held_out
    assert [name for name, role in found["roles"].items() if role == "validation"] == validation
    assert sorted(row for rows in found["groups"].values() for row in rows) == list(range(len(ids)))
    assert found["rare"] == sorted(n for n, count in counts.items() if count < 20 and n in found["groups"])


def test_enough_classes_are_held_out_whole_and_named_ones_always():
    found = groups_of(ids_of(**{f"n{k}": 20 for k in range(12)}, _=45))
    assert found["held_out"] == "classes" and found["roles"]["cluster/2"] == "seen"
    roles = groups_of(ids_of(a=20, b=20, c=20, d=20), ["c", "d"])["roles"]
    assert [name for name in roles if roles[name] == "unseen"] == ["c", "d"]


@pytest.mark.parametrize(
    "files",
    [
        ["a/1.png", "b/1.png", "2.png"],
        ["a/1.png", "b/1.png", "Unlabeled/2.png"],
        {"1.png": "", "3.png": "", "2.png": "", "l.csv": "path,label\n1.png,a\n3.png,b"},
        {"1.png": "", "3.png": "", "2.png": "", "l.csv": "path,label\n1.png,a\n3.png,b\n2.png,"},
    ],
)
def test_unlabelled_images_beside_labelled_ones_are_used(tmp_path, files):
    records = listed(write(tmp_path, files), hold_out="auto").records
    assert [image_id.partition("/")[0] for image_id in records] == ["", "a", "b"]


def test_refusals_point_to_what_would_work(tmp_path):
    data = write_classes(tmp_path, {"a": 15, "b": 15})
    for source in (data, data / "a"):
        with pytest.raises(HaeError, match="--preset photos"):
            read_source(str(source), None, SMOKE.data, 0)
        with pytest.raises(HaeError, match=r"too few to learn from.*builtin"):
            read_source(str(source), None, PHOTOS.data, 0)


@pytest.mark.parametrize(
    ("counts", "said"),
    [
        ({"one": 48}, "Clusters of similar images"),
        ({"a": 300, "b": 300, "c": 12, "d": 4}, "images were held out"),
        (None, "48 of them with no label"),
    ],
)
def test_any_folder_goes_through_inspect_all_and_generate(tmp_path, capsys, counts, said):
    data = write_classes(tmp_path / "data", counts or {})
    for index in range(0 if counts else 48):
        data.mkdir(exist_ok=True)
        render_glyph(CHARACTERS[index % 2], index, 40).resize((50, 40)).save(data / f"IMG_{index}.jpg")
    assert main(["inspect", str(data), "--out", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert "Preset   photos" in printed and "by image" in printed and "- training would stop" not in printed

    built = build_in_process(TINY, tmp_path / "store", data=data)
    report, table = built.folder("report"), Dataset(built.folder("data"))
    assert said in (report / "report.html").read_text()
    assert {"auto", "warp", "analogy", "trivial"} <= json.loads((report / "metrics.json").read_text())["unseen"][
        "scores"
    ].keys()
    assert not torch.isin(table.training().rows, table.rows[table.scored("unseen")[0]]).any()

    shutil.copy(reference := next(data.rglob("*.*g")), tmp_path / "photo.png")
    assert main(["generate", str(report / "model"), str(tmp_path / "photo.png"), "--out", str(tmp_path / "new")]) == 0
    made = list(map(read_whole, (tmp_path / "new").iterdir()))
    assert {image.size for image in made} == {read_whole(reference).size}
    assert len({image.tobytes() for image in made}) > 4
