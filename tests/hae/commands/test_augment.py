import csv
import shutil
import zipfile
from collections import Counter
from contextlib import ExitStack

import pytest
from PIL import Image, ImageCms

import hae
from hae.augmentation.originals import Originals
from hae.cli import main
from hae.data.glyphs import render_glyph
from hae.data.source_config import SourceConfig
from hae.data.sources import open_source
from tests.helpers import write_classes
from tests.sources import list_ids


@pytest.fixture
def augment(model_folder, tmp_path):
    def call(data, *flags, out=tmp_path / "out"):
        return main(list(map(str, ["augment", model_folder, data, "--out", out, "--device", "cpu", *flags])))

    return call


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def manifest(folder):
    with (folder / "manifest.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_rare_classes_are_filled_from_the_files_that_the_manifest_names(augment, model_folder, tmp_path, capsys):
    data, out = write_classes(tmp_path / "data", {"common": 5, "rare": 2, "rosé, wild": 1}), tmp_path / "out"
    before = contents(data)
    assert augment(data, "--step", 0, "--count", 5) == 0
    assert contents(data) == before
    assert capsys.readouterr().err == ""

    rows, model = manifest(out), hae.load(model_folder, "cpu")
    assert {row["file"] for row in rows} | {"manifest.csv"} == contents(out).keys()
    assert set(Counter(row["label"] for row in rows).values()) == {5}
    assert sorted(row["source"] for row in rows if row["kind"] == "real") == sorted(before)
    assert sorted(Counter(row["source"] for row in rows if row["kind"] == "generated").values()) == [1, 2, 4]
    for row in rows:
        source = hae.read_image(data / row["source"], 32)
        wanted = source if row["kind"] == "real" else model.generate([source], 1, step=0)[0][0]
        pairs = zip(hae.read_image(out / row["file"], 32).tobytes(), wanted.tobytes(), strict=True)
        assert max(abs(a - b) for a, b in pairs) <= 1


def test_a_zip_gives_what_its_folder_does_and_a_full_class_loses_nothing(augment, tmp_path):
    data = write_classes(tmp_path / "data", {"a": 4, "b": 1})
    assert augment(data, "--count", 3) == 0
    assert augment(shutil.make_archive(data, "zip", data), "--count", 3, out=tmp_path / "again") == 0
    assert contents(tmp_path / "out") == contents(tmp_path / "again")
    assert Counter(row["label"] for row in manifest(tmp_path / "out")) == {"a": 4, "b": 3}


def test_no_file_gives_away_its_kind_or_replaces_another(augment, tmp_path, capsys):
    (folder := tmp_path / "data/a").mkdir(parents=True)
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    photo = render_glyph("A", 0, 200)
    photo.resize((300, 200)).save(folder / "x.JPG", icc_profile=profile, dpi=(300, 300))
    photo.convert("P").save(folder / "X.png", transparency=0)
    photo.convert("L").save(folder / "X-000.bmp")
    assert augment(folder.parent, "--count", 6) == 0
    assert "about 200 px" in capsys.readouterr().err
    files = list((tmp_path / "out/a").iterdir())
    assert len({file.name.casefold() for file in files}) == 6
    for file in files:
        with Image.open(file) as image:
            assert (file.suffix, image.format, image.size, image.mode) == (".png", "PNG", (32, 32), "RGB")
            assert image.info == {}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--count", 1], "pass a higher --count"),
        (["--count", 0], "--count must be at least 1"),
        (["--count", 10**9], "at most 10000"),
        (["--compare"], "--compare needs"),
        (["--radius", 9], "radius must be"),
        (["--data.skip_share", 0], "b/9.png"),
        (["--data.split", "rows"], "data.split must be one of"),
    ],
)
def test_a_refusal_leaves_no_half_of_a_data_set(augment, tmp_path, capsys, flags, message):
    data = write_classes(tmp_path / "data", {"a": 1, "b": 2})
    (data / "b/9.png").write_bytes(b"not a picture")
    assert augment(data, *flags) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("out/*"))


def test_nothing_is_written_among_the_originals_or_outside_the_folder(augment, tmp_path, capsys):
    data = write_classes(tmp_path / "data", {"a": 2, "b": 1})
    (tmp_path / "link").symlink_to(data)
    with zipfile.ZipFile(tmp_path / "rooted.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo("/x.png"), (data / "a/0.png").read_bytes())
    before = contents(tmp_path)
    for out, message in ((data, "outside"), (tmp_path / "link/new", "outside"), (tmp_path, "not empty")):
        assert augment(data, out=out) == 1
        assert message in capsys.readouterr().err
    assert contents(tmp_path) == before
    assert augment(tmp_path / "rooted.zip") == 0
    assert contents(tmp_path / "out").keys() == {"x.png", "x-000.png", "manifest.csv"}


def test_test_images_are_copied_and_nothing_is_made_from_them(augment, tmp_path, capsys):
    data = write_classes(tmp_path / "data", {"train/a": 3, "train/b": 1, "test/a": 1, "test/b": 9})
    for name in ("train/b/broken.png", "test/a/broken.png"):
        (data / name).write_bytes(b"")
    assert augment(data, "--count", 3) == 0
    rows, warned = manifest(tmp_path / "out"), capsys.readouterr().err
    assert Counter((row["file"].rpartition("/")[0], row["kind"]) for row in rows) == {
        ("train/a", "real"): 3,
        ("train/b", "real"): 1,
        ("train/b", "generated"): 2,
        ("test/a", "real"): 1,
        ("test/b", "real"): 9,
    }
    assert {row["source"] for row in rows if row["kind"] == "generated"} == {"train/b/0.png"}
    assert "train/b/broken.png" in warned and "test/a/broken.png" in warned
    with open_source(tmp_path / "out") as again:
        assert (len(again.records), len(again.set_aside), again.notes) == (6, 10, [])


def test_any_label_gives_a_folder_of_its_own_inside_out(augment, tmp_path):
    write_classes(tmp_path / "data", {"images": 7})
    labels = ["..", "../up", "/root", "manifest.csv", "=1+1", "x" * 300, "x" * 301]
    (tmp_path / "data/labels.csv").write_text("".join(f"images/{i}.png,{label}\n" for i, label in enumerate(labels)))
    assert augment(tmp_path / "data", "--count", 2) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "out"]
    assert len({image_id.partition("/")[0] for image_id in list_ids(tmp_path / "out")}) == 7
    assert "'=1+1" in {row["label"] for row in manifest(tmp_path / "out")}


def test_with_a_count_a_lone_folder_is_one_class_whatever_its_files_are_named(tmp_path):
    folder = write_classes(tmp_path / "data", {"orchid": 4}) / "orchid"
    for index, name in enumerate(("front_1", "front_2", "side_1", "side_2")):
        (folder / f"{index}.png").rename(folder / f"{name}.png")
    with ExitStack() as opened:
        originals = Originals(folder.parent, SourceConfig(), opened, 5)
        assert originals.added == {"orchid": 1} and "first_underscore" in originals.problems[0]
        named = Originals(folder.parent, SourceConfig(layout="first_underscore"), opened, 5)
        assert named.added == {"front": 3, "side": 3}


def test_by_default_every_class_is_edited_and_its_real_images_weigh_half(augment, tmp_path):
    assert augment(write_classes(tmp_path / "data", {"train/a": 3, "train/b": 1, "test/a": 1})) == 0
    rows = manifest(tmp_path / "out")
    weights = Counter()
    for row in rows:
        weights[row["file"].rpartition("/")[0], row["kind"]] += float(row["weight"])
    halves = {(folder, kind): 0.5 for folder in ("train/a", "train/b") for kind in ("real", "generated")}
    assert weights == pytest.approx(halves | {("test/a", "real"): 0})
    assert Counter(row["label"] for row in rows if row["kind"] == "generated") == {"a": 3, "b": 5}
