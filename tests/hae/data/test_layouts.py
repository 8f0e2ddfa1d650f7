import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from scipy.io import savemat

from hae.data.source_config import SourceConfig
from hae.data.sources import open_source
from hae.data.splits import class_of
from hae.errors import HaeError
from tests.sources import content_digest, list_ids, read_source

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 2, 8, 8, 3), np.uint8)
CELLS = [(label, index) for index in range(2) for label in range(4)]
TABLE = [(str(label), image.tobytes()) for label, images in enumerate(PIXELS) for image in images]


def png(label=0, index=0):
    Image.fromarray(PIXELS[label, index]).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write(folder, files):
    """`files` maps names to bytes or text, or lists names for any image."""
    for name, content in (files if isinstance(files, dict) else dict.fromkeys(files, png())).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def named(pattern):
    return {pattern.format(label=k, index=i, n=n): png(k, i) for n, (k, i) in enumerate(CELLS, 1)}


def parquet(cells, **columns):
    table = {"image": [{"bytes": png(*cell)} for cell in cells], "label": [label for label, _ in cells]} | columns
    pq.write_table(pa.table(table), file := io.BytesIO())
    return file.getvalue()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def mat(**arrays):
    savemat(file := io.BytesIO(), arrays)
    return file.getvalue()


def listed(source, **settings):
    with open_source(source, SourceConfig(**settings)) as listing:
        return listing


def classes(source, **settings):
    return {record.name: record.label for record in listed(source, **settings).records.values()}


LABELS = [label for label, _ in CELLS]
NVIDIA = named("0000{index}/img{n:08}.png")
OXFORD = named("jpg/image_{n:05}.png") | {"imagelabels.mat": mat(labels=LABELS)}
LAYOUTS = {
    "folders": named("{label}/{index}.png"),
    "wrapped": named("my photos/2024/{label}/été {index}.PNG") | {"my photos/@eaDir/x/1.png": "", "Thumbs.db": ""},
    "image split": named("train/{label}/{index}.png") | {"test/0/9.png": png(), "test/1/9.png": png()},
    "flat": named("{label}_{index}.png"),
    "flat, wrapped": named("photos/{label}_image_{n:05}.png"),
    "oxford": OXFORD,
    "nvidia": NVIDIA | {"dataset.json": json.dumps({"labels": list(zip(NVIDIA, LABELS, strict=True))})},
    "csv": named("images/{n}.png") | {"a.csv": "".join(f"images/{n}.png,{k}\n" for n, k in enumerate(LABELS, 1))},
    "parquet": {f"data/train-0000{n}-of-00002.parquet": parquet(CELLS[4 * n :][:4]) for n in range(2)},
    "npy": {"a.npy": npy(PIXELS)},
    "npy of floats": {"a.npy": npy(PIXELS / 255)},
    "npy of signed floats": {"a.npy": npy(PIXELS / 127.5 - 1)},
    "npy of floats to 255": {"a.npy": npy(PIXELS.astype(np.float32))},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_table_as_a_folder_and_in_any_archive(tmp_path, layout):
    folder = write(tmp_path / "data", LAYOUTS[layout])
    sources = [folder, *(Path(shutil.make_archive(folder, kind, folder)) for kind in ("zip", "tar", "gztar"))]
    sources += folder.glob("a.*")
    for source in sources:
        assert [(class_of(name), image.tobytes()) for name, image in read_source(source, 8)] == TABLE
        assert listed(source).notes == []
    assert len(set(map(content_digest, sources))) == 1


def test_ids_and_digests_are_those_that_stores_hold(tmp_path):
    folder = write(tmp_path / "a", {"x/b c/1.png": "1", "x/b/1.png": "2", "x/rose\u0301/1.JPG": "3", "x/l.csv": "a,b"})
    assert list_ids(folder) == ["b c/1.png", "b/1.png", "rosé/1.JPG"]
    assert content_digest(folder)[:16] == "570a7201a3a1d328"
    write(tmp_path, {"a.parquet": parquet(CELLS[:2], split=["test", "train"])})
    assert list_ids(tmp_path / "a.parquet") == ["0/000000000", "1/000000001"]


@pytest.mark.parametrize(
    "expected",
    [
        {"great_pyrenees_1": "great_pyrenees", "great_dane_1": "great_dane", "pug_10": "pug"},
        {"n01_25.JPEG_238_24_392_167": "n01", "n01_26.JPEG_1_2_3_4": "n01", "n02_7.JPEG_1_2_3_4": "n02"},
        {"class_1_1": "class_1", "class_1_2": "class_1", "class_2_1": "class_2", "class_2_2": "class_2"},
        {"rose_IMG_1": "rose", "rose_DSC_2": "rose", "lily_3 (copy)": "lily"},
        {"rose_front": "rose", "lily_seen_from_above": "lily"},
    ],
)
def test_a_flat_name_gives_its_class(tmp_path, expected):
    assert classes(write(tmp_path, [f"{stem}.jpg" for stem in expected])) == {
        f"{s}.jpg": c for s, c in expected.items()
    }


GRID = [f"{kind}_{n}_{i}.png" for kind in "ab" for n in "12" for i in "12"]


@pytest.mark.parametrize(
    ("names", "layout", "expected"),
    [
        (GRID, "first_underscore", ["a", "b"]),
        (GRID, "last_underscore", ["a_1", "a_2", "b_1", "b_2"]),
        (["x/a/1.png", "y/a/1.png", "y/b/1.png"], "parent_folder", ["a", "b"]),
        (["w/x/a/1.png", "w/x/b/1.png", "w/y/1.png"], "top_folder", ["x", "y"]),
    ],
)
def test_an_ambiguous_layout_names_the_flag_that_settles_it(tmp_path, names, layout, expected):
    with pytest.raises(HaeError, match=f"--data.layout .*{layout}"):
        listed(write(tmp_path, names))
    found = classes(tmp_path, layout=layout)
    assert (sorted(set(found.values())), len(found)) == (expected, len(names))


def test_class_folders_hold_against_a_label_file_and_say_so(tmp_path):
    write(tmp_path, {"p/1.png": "", "p/2.png": "", "q/3.png": "", "l.csv": "file,label\n1.png,a\n2.png,b\n3.png,a"})
    assert list(classes(tmp_path).values()) == ["p", "p", "q"]
    assert "--data.layout labels" in listed(tmp_path).notes[0]
    assert classes(tmp_path, layout="labels") == {"p/1.png": "a", "q/3.png": "a", "p/2.png": "b"}


@pytest.mark.parametrize(
    ("folders", "split", "used", "aside", "held"),
    [
        ("train/a train/b test/c test/d", "auto", "abcd", "", {"c": "unseen", "d": "unseen"}),
        ("train/a train/b valid/c", "auto", "abc", "", {"c": "unseen"}),
        ("train/a val/b test/c", "auto", "abc", "", {"b": "validation", "c": "unseen"}),
        ("train/a train/b val/a test/c", "auto", "abc", "a", {"c": "unseen"}),
        ("w/Training/a w/Training/b w/Testing/a", "auto", "ab", "a", {}),
        ("seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/b", "auto", "ab", "b", {}),
        ("a/train a/test b/train", "auto", "ab", "a", {}),
        ("train/a train/b test", "auto", "ab", "-", {}),
        ("train/a train/b test/images", "auto", "ab", "-", {}),
        ("train/a train/b test/b test/c", "classes", "abc", "b", {"c": "unseen"}),
        ("train/a train/b test/b test/c", "images", "ab", "bc", {}),
        ("train/a train/b test/b test/c", "none", "abbc", "", {}),
        ("bus train test", "auto", "bustesttrain", "", {}),
    ],
)
def test_the_split_that_folders_carry_is_kept(tmp_path, folders, split, used, aside, held):
    listing = listed(write(tmp_path, [f"{folder}/1.png" for folder in folders.split()]), split=split)
    assert "".join(map(class_of, listing.records)) == used
    assert "".join(record.label or "-" for record in listing.set_aside) == aside
    assert listing.held == held


@pytest.mark.parametrize(
    "files",
    [
        ["train/a_1.png", "train/b_1.png", "valid/a_2.png"],
        {
            "i/1.png": "",
            "i/2.png": "",
            "i/3.png": "",
            "l.csv": "path,y,split\n1.png,a,train\n2.png,b,Train\n3.png,a,test",
        },
        {"i/1.png": "", "i/2.png": "", "i/3.png": "", "train.csv": "1.png,a\n2.png,b", "test.csv": "3.png,a"},
        {"train/1.png": "", "train/2.png": "", "test/1.png": "", "train.csv": "1.png,a\n2.png,b", "test.csv": "1.png,"},
        {"train/1.png": "", "train/2.png": "", "test/1.png": "", "l.csv": "train/1.png,a\ntrain/2.png,b\ntest/1.png,a"},
        {"data/train-0.parquet": parquet(CELLS[:2]), "data/test-0.parquet": parquet(CELLS[:1], label=[-1])},
    ],
)
def test_other_layouts_carry_an_image_split_too(tmp_path, files):
    listing = listed(write(tmp_path, files))
    assert (len(listing.records), len(listing.set_aside), listing.held) == (2, 1, {})


def test_oxfords_split_counts_on_request_and_a_missing_image_shifts_no_label(tmp_path):
    write(tmp_path, OXFORD | {"setid.mat": mat(trnid=[1, 2, 3, 4], valid=[5], tstid=[6, 7, 8])})
    assert (len(listed(tmp_path).records), len(listed(tmp_path, split="images").records)) == (8, 4)
    assert "--data.split images" in listed(tmp_path).notes[0]
    (tmp_path / "jpg/image_00001.png").unlink()
    assert classes(tmp_path)["jpg/image_00002.png"] == "1"


@pytest.mark.parametrize(("rows", "seen"), [(102, 85), (149, 119), (2354, 1802), (30, 25)])
def test_an_arrays_last_rows_are_unseen(tmp_path, rows, seen):
    write(tmp_path, {"a.npy": npy(np.zeros((rows, 1, 5, 5), np.uint8))})
    assert listed(tmp_path / "a.npy").held == dict.fromkeys(map(str, range(seen, rows)), "unseen")


class Touches:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


def test_a_pickled_array_is_refused_and_not_run(tmp_path):
    folder = write(tmp_path / "data", {"a.npy": npy(np.array([Touches(tmp_path / "ran")]))})
    for source in (folder, Path(shutil.make_archive(folder, "zip", folder))):
        with pytest.raises(HaeError, match="could run code"):
            listed(source)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["train/a/1.png", "train/b/1.png", "test/b/1.png", "test/c/1.png"], r"\(b\).*\(c\): --data.split classes"),
        (["a_1.png", "b_1.png", "cover.png"], "cannot tell the class of cover.png"),
        (["IMG_1.png", "DSC_1.png"], "cannot tell the class"),
        ({"i/1.png": "", "a.csv": "1.png,a", "b.csv": "1.png,b"}, r"several label files \(a.csv, b.csv\)"),
        ({"i/1.png": "", "train.csv": "1.png,a", "test.csv": "1.png,a"}, "both to train on and to hold out"),
        (NVIDIA | {"dataset.json": '{"labels": null}'}, "has no labels"),
        (NVIDIA | {"dataset.json": '{"labels": [["a.png", [0.5]]]}'}, r"\[path, class number\]"),
        (NVIDIA | {"dataset.json": "{"}, "not valid JSON"),
        (OXFORD | {"imagelabels.mat": mat(labels=[1, 2])}, "2 labels for 8 images"),
        (OXFORD | {"imagelabels.mat": "text"}, "holds no numbers"),
        ({"a.npy": npy(PIXELS[0])}, r"must have the shape .* not \[2, 8, 8, 3\]"),
        ({"a.npy": npy(PIXELS * 2.0)}, "has values from"),
        ({"a.npy": npy(PIXELS)[:-9]}, "not a whole array"),
        ({"a.npy": npy(PIXELS), "b.npy": npy(PIXELS)}, "give the path of one"),
        ({"102flowers.tgz": "", "imagelabels.mat": ""}, "unpack 102flowers.tgz"),
        (["d/" * 33 + "1.png"], "over 32 deep"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, files, message):
    with pytest.raises(HaeError, match=message):
        listed(write(tmp_path, files))


def test_a_link_that_loops_is_refused(tmp_path):
    (write(tmp_path, ["a/1.png"]) / "a/again").symlink_to(tmp_path)
    with pytest.raises(HaeError, match="a link to a folder that contains it"):
        listed(tmp_path)


def test_no_name_or_link_in_an_archive_leads_outside_it(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, ["private.png", "work/keep.txt"]) / "work")
    with tarfile.open("a.tgz", "w:gz") as archive:
        for name, kind, target in [
            ("./a/1.png", tarfile.REGTYPE, ""),
            ("../escaped.png", tarfile.REGTYPE, ""),
            ("a/2.png", tarfile.LNKTYPE, "./a/1.png"),
            ("a/3.png", tarfile.SYMTYPE, str(tmp_path / "private.png")),
        ]:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.size = kind, target, 0 if target else len(png())
            archive.addfile(member, io.BytesIO(png()))
    before = sorted(tmp_path.rglob("*"))
    with open_source(Path("a.tgz")) as listing:
        assert list(dict(listing.each(lambda name: listing.image(name, 8)))) == ["a/1.png", "a/2.png"]
    assert "not followed" in listing.skipped["a/3.png"]
    assert sorted(tmp_path.rglob("*")) == before

    write(tmp_path / "work/set", {"1.png": png(), "dataset.json": '{"labels": [["../../private.png", 0]]}'})
    with pytest.raises(HaeError, match="no such file"):
        list(read_source(Path("set"), 8))


@pytest.mark.parametrize(("sizes", "message"), [([3 << 30], "over 2 GB"), ([1 << 29] * 3, "over 200 times its size")])
def test_an_archive_is_refused_by_the_sizes_that_it_declares(tmp_path, sizes, message):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for number, size in enumerate(sizes):
            archive.writestr(f"a/{number}.png", b"")
            archive.filelist[-1].file_size = size
    member = tarfile.TarInfo("a/1.png")
    member.size = sum(sizes)
    for file in ("a.zip", "a.tar"):
        with pytest.raises(HaeError, match=message):
            listed(write(tmp_path, {"a.tar": member.tobuf()}) / file)


def test_a_zip_with_backslashes_reads_and_a_cut_archive_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("photos\\a\\1.png", png())
    assert list_ids(tmp_path / "a.zip") == ["a/1.png"]
    folder = write(tmp_path / "data", LAYOUTS["folders"])
    for kind in ("zip", "gztar"):
        file = Path(shutil.make_archive(folder, kind, folder))
        file.write_bytes(file.read_bytes()[:-400])
        with pytest.raises(HaeError, match="nor a readable zip or tar"):
            listed(file)


CLEAN = "path,label\nimg/1.png,rosé\nimg/2.png,7\nimg/3.png,tiger lily\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("r l", "r\u00a0l"),
        CLEAN.partition("\n")[2],
        "My flowers,\nTaken,2024\n,\n" + CLEAN.replace("\n", ",,\n\n") + "Total,3\n",
        CLEAN + CLEAN.replace("7", "７"),
        CLEAN.replace("/", "\\").replace("png", "PNG").replace("é", "e\u0301").replace("7", "7.0"),
        CLEAN.replace("img/", "C:\\Users\\me\\set\\img\\"),
        CLEAN.replace("img/", "").replace(".png", "").replace("path,label", "id,breed"),
        ',Notes,Class,File Name\n0,"a, b\nc",rosé,./img/1.png\n1,,7,./img/2.png\n2,,"tiger lily",./img/3.png',
    ],
)
def test_a_csv_as_people_save_it_reads_as_the_clean_one(tmp_path, text):
    write(tmp_path, {f"img/{n}.png": "" for n in "123"} | {"labels.csv": text})
    for source in (tmp_path, tmp_path / "labels.csv"):
        assert list_ids(source) == ["7/2.png", "rosé/1.png", "tiger lily/3.png"]
        assert sorted(classes(source)) == ["img/1.png", "img/2.png", "img/3.png"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.encode("utf-16"), "save it as 'CSV UTF-8'"),
        (CLEAN.encode("cp1252"), "save it as 'CSV UTF-8'"),
        (CLEAN + "img/1.png,7", "line 5 .* again, with another label"),
        *((CLEAN.replace("7", missing), "line 3 .* no label") for missing in ("", "NaN", "#N/A", "#REF!")),
        (CLEAN.replace("r l", "r, l"), "line 4 .* more cells than headings"),
        (CLEAN.replace("img/1", "1"), "line 2 .* may be img/1.png or old/1.png"),
        ("path,colour,kind\nimg/1.png,red,rose", "'colour', 'kind'.* heading 'label'"),
        ("photo,mask,label\nimg/1.png,old/1.png,a", "heading 'path'"),
        ("path,label,split\nimg/1.png,a,holdout", "line 2 .* 'holdout': write train, valid or test"),
        ("file,rose,lily\n-,-,-\nimg/1.png,1,0", "cannot tell which column"),
        ("file,rose,lily\nimg/1.png,1,1", "cannot tell which column"),
        ("a,b\n", "must have a column of image paths"),
    ],
)
def test_an_ambiguous_csv_gets_its_line_and_the_cure(tmp_path, text, message):
    write(tmp_path, {f"img/{n}.png": "" for n in "123"} | {"old/1.png": "", "labels.csv": text})
    with pytest.raises(HaeError, match=message):
        listed(tmp_path / "labels.csv")
