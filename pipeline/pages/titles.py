"""The data's name and the date in a report's title.

They are added to the copies that users open. A stored report has neither, as it serves the same images under any name.
"""

from datetime import datetime
from pathlib import Path

from hae.figures.pages import with_subtitle
from pipeline.store.artifacts import Artifact, Store


def _data_name(data: str | None) -> str:
    if data is None:
        return "glyphs"
    return data if data.startswith("s3://") else Path(data).resolve().name


def titled(page: str, data: str | None, made: datetime) -> bytes:
    """`data` is the address that --data gave."""
    return with_subtitle(page, _data_name(data), made).encode(errors="replace")


def titled_report(store: Store, artifact: Artifact, data: str | None) -> bytes:
    """A stage's report.html, dated by when the stage was built."""
    page = Path(store.fetch(artifact), "report.html").read_text("utf-8")
    return titled(page, data, artifact.attempt.begun_at)
