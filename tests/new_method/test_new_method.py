"""A method that trains is one folder and one line of a table."""

import os
import shutil
import sys
from pathlib import Path

from tests.helpers import PROJECT, run

HERE = Path(__file__).parent


def test_a_new_method_reaches_every_part_of_the_product(built, tmp_path):
    """It is added to a copy of the source, in which `checks.py` then runs."""
    for package in ("hae", "pipeline", "sweeps"):
        shutil.copytree(PROJECT / package, tmp_path / package)
    shutil.copytree(HERE / "tint", tmp_path / "hae/methods/tint")
    table = tmp_path / "hae/methods/__init__.py"
    source = table.read_text().replace("import analogy,", "import tint, analogy,")
    table.write_text(source.replace('    "auto": auto.', '    "tint": tint.DECLARATION,\n    "auto": auto.'))

    shutil.copytree(PROJECT / "tests", tmp_path / "tests", ignore=shutil.ignore_patterns("released", "cluster"))
    built.fork(tmp_path / "before")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    result = run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "--basetemp", "scratch", "tests/new_method/checks.py"],
        cwd=tmp_path,
        env=environment | {"PYTHONPATH": str(tmp_path)},
    )
    assert result.returncode == 0 and "8 passed" in result.stdout, result.stdout
