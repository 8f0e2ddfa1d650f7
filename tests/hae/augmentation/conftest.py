import pytest

from hae.cli import main


@pytest.fixture
def fill(tmp_path):
    """Runs `hae augment builtin` from data/ to out/."""

    def call(*flags, data=tmp_path / "data", out=tmp_path / "out", model="builtin"):
        return main(list(map(str, ["augment", model, data, "--out", out, "--device", "cpu", *flags])))

    return call
