"""The manual's links lead somewhere, and the code that its equation table names exists."""

import pkgutil
import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from hae.metrics.published import TABLE_1

PROJECT = Path(__file__).parents[1]
PAGES = sorted([*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")])


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them: no punctuation, a dash for each space, and a number on a repeat."""
    headings = re.findall(r"(?m)^#+ +(.+?) *$", prose(page))
    counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{slug}-{repeat}" if repeat else slug for slug, count in counts.items() for repeat in range(count)}


def broken_links(page):
    for link in re.findall(r"\]\(([^)\s]+)[^)]*\)", re.sub(r"`[^`]*`", "", prose(page))):
        address = urlsplit(link)
        if address.scheme or address.netloc:
            continue
        target, anchor = page.parent / unquote(address.path or page.name), unquote(address.fragment)
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "# HAE's `own` ball\n```sh\n# comment\n```\n"
        "[a](#haes-own-ball) [`b`](a.md#haes-own-ball) [c](https://example.org/c.md) `f[0](x)`\n"
        "[d](b.md) [e](#comment) [f](a.md#other)\n"
    )
    assert list(broken_links(page)) == ["b.md", "#comment", "a.md#other"]


def test_every_picture_is_shown():
    shown = {Path(link).name for page in PAGES for link in re.findall(r"!\[[^]]*\]\(([^)]+)\)", prose(page))}
    assert {file.name for file in PROJECT.glob("docs/*") if file.suffix != ".md"} <= shown


def test_the_equation_table_names_code_that_exists():
    section = prose(PROJECT / "docs/architecture.md").partition("\n## Equations\n")[2].partition("\n## ")[0]
    assert re.findall(r"(?m)^\| (\d+) \|", section) == [str(number) for number in range(1, 17)]
    names = re.findall(r"`(\w+(?:\.\w+)+)`", section)
    assert names
    for name in names:
        assert callable(pkgutil.resolve_name(name)), name


def test_the_manuals_table_1_has_the_figures_that_a_run_prints():
    page = prose(PROJECT / "docs/reproducing.md")
    rows = {" ".join(re.findall(r"[\w.-]+", line)) for line in page.splitlines()}
    assert {f"{method} {figures}" for method, figures in TABLE_1.items()} <= rows
