"""`data`: decode the images once, into Arrow shards."""

from functools import partial
from pathlib import Path

from hae.data.dataset import write_dataset
from hae.data.glyphs import read_glyphs
from hae.data.sources import open_source
from pipeline.execution.job import Job


def run(job: Job, out: Path) -> None:
    config, source = job.recipe.data, job.source
    assert source is not None
    mirror = source.path is not None if config.mirror is None else config.mirror
    write = partial(write_dataset, out, roles=source.roles, rare_below=config.rare_below, mirror=mirror)
    write = partial(write, train_on_validation=config.train_on_validation)
    if source.path is None:
        write(read_glyphs(config.glyph_classes, config.glyph_images, config.resolution))
    else:
        with open_source(source.path, config) as listing:
            images = listing.each(partial(listing.image, size=config.resolution, fit=config.fit))
            write(images, skipped=listing.skipped)
    validation = [f"{name}\n" for name, role in source.roles.items() if role == "validation"]
    (out / "validation.txt").write_text("".join(validation), "utf-8")
