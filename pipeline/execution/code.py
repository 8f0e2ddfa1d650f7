"""Digests of the project's own source."""

import ast
import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import hae

ROOT = Path(hae.__file__).parents[1]
PACKAGES = ("hae", "pipeline", "sweeps")
# These reach all of the code, and say nothing of what one stage computes.
NOT_FOLLOWED = {"hae.recipes.recipe", "pipeline.execution.job"}


def _digest(files: Iterable[Path]) -> str:
    # As text, so that a checkout with other line ends counts as the same code.
    return hashlib.sha256("\0".join(file.read_text("utf-8") for file in sorted(files)).encode()).hexdigest()[:12]


@cache
def code_version() -> str:
    """The release, and a digest that tells edited copies of it apart."""
    files = (file for package in PACKAGES for file in (ROOT / package).rglob("*.py"))
    return f"{hae.__version__}+{_digest(files)}"


@cache
def source_digest(module: str) -> str:
    """Of a module, its templates, and whatever of this project it imports, directly or not."""
    files: set[Path] = set()
    waiting = [module]
    while waiting:
        name = waiting.pop()
        file = ROOT.joinpath(*name.split(".")).with_suffix(".py")
        file = file if file.is_file() or name == "hae" else file.with_suffix("") / "__init__.py"
        if name.partition(".")[0] not in PACKAGES or name in NOT_FOLLOWED:
            continue
        if file.is_file() and file not in files:
            files |= {file, *file.parent.glob(f"{file.stem}.*.jinja")}
            for node in ast.walk(ast.parse(file.read_text("utf-8"))):
                if isinstance(node, ast.ImportFrom) and node.module:
                    waiting += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return _digest(files)
