import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hae.errors import HaeError
from pipeline.cli.options import model_name
from tests.helpers import write_classes
from tests.sources import content_digest, read_source


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("classes"), {"0": 2, "1": 2})


@pytest.fixture(scope="module")
def images(folder):
    """Of the classes 0, 1, 0, 1."""
    return [{"bytes": (folder / k / f"{i}.png").read_bytes(), "path": None} for i in "01" for k in "01"]


def write(file, columns, **classes):
    features = {column: {"_type": "ClassLabel", "names": names} for column, names in classes.items()}
    pq.write_table(pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})}), file, 3)
    return file


def contents(source):
    return [(name.partition("/")[0], image.tobytes()) for name, image in read_source(source, 32)]


def test_it_reads_as_the_folder_does(folder, images, tmp_path):
    numbered = write(tmp_path / "digits.PARQUET", {"image": images, "label": [0, 1, 0, 1]})
    named = write(tmp_path / "b.parquet", {"label": list("0101"), "image": images, "other": images[::-1]})
    listed = write(tmp_path / "c.parquet", {"img": images, "kind": [1, 0, 1, 0]}, kind=["1", "0"])
    assert contents(numbered) == contents(named) == contents(listed) == contents(folder)
    assert content_digest(numbered) == content_digest(listed)
    assert model_name(None, str(numbered)) == "hae-digits"


def test_a_slash_stays_in_its_class_name(images, tmp_path):
    file = write(tmp_path / "a.parquet", {"image": images, "label": ["../a", "b/a"] * 2})
    assert len({name for name, _ in contents(file)}) == 2


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": [0, 1, -1, 1]}, "row 2 .* label -1, which names no class"),
        ({"label": [0, None, 0, 1]}, "row 1 .* names no class"),
        ({"label": [[0]] * 4}, "names no class"),
        ({"digit": [0, 1, 0, 1]}, "one label column.* are image, digit"),
        ({"label": [0] * 4, "image": ["a.png"] * 4}, "one image column"),
        ({"label": [0] * 4, "image": [{"bytes": None, "path": "a.png"}] * 4}, "a path alone is not read"),
        ({"label": [0] * 4, "image": [{"bytes": b"text"}] * 4}, "not an image"),
    ],
)
def test_a_bad_table_is_named(images, columns, message, tmp_path):
    with pytest.raises(HaeError, match=message):
        contents(write(tmp_path / "a.parquet", {"image": images} | columns))


def test_a_file_that_is_cut_short_is_named(images, tmp_path):
    file = write(tmp_path / "a.parquet", {"image": images, "label": [0] * 4})
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(HaeError, match="not a readable Parquet file"):
        contents(file)
