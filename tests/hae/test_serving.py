import base64
import itertools
from types import SimpleNamespace

import pytest

import hae
from hae.data.glyphs import render_glyph
from hae.data.images import png
from hae.errors import HaeError
from hae.serving import answer

REFERENCE = render_glyph("A", 0, 32)


def encoded(image):
    return base64.b64encode(png(image)).decode()


@pytest.fixture(scope="module")
def model(model_folder):
    return hae.load(model_folder)


@pytest.fixture
def clock(monkeypatch):
    """Each output takes one second."""
    seconds = itertools.count()
    monkeypatch.setattr("hae.serving.time", SimpleNamespace(monotonic=seconds.__next__))
    return seconds


def test_a_request_that_fits_the_timeout_gets_the_images_of_generate(model, clock):
    expected = [encoded(image) for image in model.generate([REFERENCE], 25, seed=3)[0]]
    assert answer(model, [encoded(REFERENCE)] * 2, {"n": 25, "seed": 3, "method": ""}, timeout=60) == [expected] * 2


@pytest.mark.parametrize(("n", "refused_by"), [(280, 10), (70, 59)])
def test_a_request_that_would_time_out_is_refused_before_it_does(model, clock, n, refused_by):
    with pytest.raises(HaeError, match=f"needs about {n} s, too long for the server's timeout of 60 s"):
        answer(model, [encoded(REFERENCE)], {"n": n}, timeout=60)
    assert next(clock) <= refused_by


@pytest.mark.parametrize("text", ["A", "é", None])
def test_a_row_that_is_not_base64_is_named(model, text):
    with pytest.raises(HaeError, match="row 1 is not base64"):
        answer(model, [encoded(REFERENCE), text], {"n": 1})
