"""`data`: decode the images once, into Arrow shards."""

from pathlib import Path

from hae.data.dataset import write_dataset
from hae.data.glyphs import read_glyphs
from hae.data.sources import read_source
from pipeline.job import Job


def run(job: Job, out: Path) -> None:
    config, source = job.recipe.data, job.source
    assert source is not None
    if source.path is None:
        images = read_glyphs(config.glyph_classes, config.glyph_images, config.resolution)
    else:
        images = read_source(source.path, config.resolution)
    mirror = source.path is not None if config.mirror is None else config.mirror
    write_dataset(out, images, source.roles, config.rare_below, mirror)
    validation = [f"{name}\n" for name, role in source.roles.items() if role == "validation"]
    (out / "validation.txt").write_text("".join(validation), "utf-8")
