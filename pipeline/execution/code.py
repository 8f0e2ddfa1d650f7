"""The version of the project's own source."""

import hashlib
from functools import cache
from pathlib import Path

import hae

ROOT = Path(hae.__file__).parents[1]
PACKAGES = ("hae", "pipeline", "sweeps")


@cache
def code_version() -> str:
    """The release, and a digest that tells edited copies of it apart."""
    files = sorted(file for package in PACKAGES for file in (ROOT / package).rglob("*.py"))
    # As text, so that a checkout with other line ends counts as the same code.
    source = "\0".join(file.read_text("utf-8") for file in files)
    return f"{hae.__version__}+{hashlib.sha256(source.encode()).hexdigest()[:12]}"
