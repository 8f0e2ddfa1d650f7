import pytest

from hae.data.parents import read_parents
from hae.errors import HaeError

PARENTS = {"café": "hot drink", "tea": "hot drink", "a∕b": "other"}


def read(tmp_path, content):
    (file := tmp_path / "parents.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_parents(file, PARENTS)


@pytest.mark.parametrize(
    "text",
    [
        "café,hot drink\ntea,hot drink\na/b,other",
        "\ufeffClass;Parent\r\ncafe\u0301;hot drink;\r\n;;\r\ntea ; hot  drink\r\na/b;other\r\nabsent;other\r\n",
        'class\tparent\r"café"\t"hot drink"\rtea\thot\u00a0drink\rtea\thot drink\ra/b\tother\r',
    ],
)
def test_a_file_as_spreadsheets_save_it_reads_as_a_clean_one(tmp_path, text):
    assert read(tmp_path, text) == PARENTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("café,a\ntea,a", "gives no parent for 'a∕b'"),
        ("a,café\na,tea\nb,a/b", "a class, then its parent"),
        ("café,a\ntea,a\na/b,", "must give 'a∕b' one parent"),
        ("café,a,b\ntea,a\na/b,b", "must give 'café' one parent"),
        ("café,a\ntea,a\na/b,b\ntea,b", "gives 'tea' two different parents"),
        ("café,a\ntea,A\na/b,b", "spell them alike"),
        ("café,a\ntea,a\na/b,a", "two parents or more"),
        ("café,a\ntea,b\na/b,c", "one with two classes"),
        ("café,a".encode("utf-16"), "not UTF-8"),
        ("", "gives no parent"),
    ],
)
def test_a_file_that_is_ambiguous_or_incomplete_is_refused(tmp_path, content, message):
    with pytest.raises(HaeError, match=message):
        read(tmp_path, content)
