"""`rehearse`: run every stage at its real size for a few steps on a few glyphs, and project the full run."""

import json
import logging
import math
from dataclasses import replace
from typing import Any

from hae.data.splits import BY_IMAGE
from hae.errors import require
from hae.recipes.recipe import Recipe
from hae.training.acceleration import LEAST_STEPS_TO_COMPILE, STEPS_TO_SETTLE
from hae.training.stage import Census, Stage
from pipeline.bench.run import prepared, scratch_lease
from pipeline.cli.options import Options
from pipeline.cli.progress import Display, duration
from pipeline.cli.startup import check_request, gather_weights, networks_of
from pipeline.execution.job import Source
from pipeline.execution.scheduler import Scheduler
from pipeline.graph import stages_for
from pipeline.inputs.data import read_source

CLASSES = 7
IMAGES_EACH = 6
CPU_STEPS = 3
MEMORY = {"peak_memory_mb": "worker", "gpu_peak_memory_mb": "GPU", "head_memory_mb": "head"}

log = logging.getLogger(__name__)


def shortened(recipe: Recipe, gpu: bool, workers: int) -> Recipe:
    """Networks, image sizes and micro-batches stay as they are. On a CPU, a step is one micro-batch for each worker."""
    loops: dict[str, Any] = {}
    for stage in stages_for("all", recipe):
        if stage.train:
            loop = stage.loop(recipe)
            batch = loop.batch if gpu else min(loop.batch, workers * (loop.micro_batch or loop.least_pass))
            loops[stage.name] = replace(loop, steps=STEPS_TO_SETTLE if gpu else CPU_STEPS, batch=batch)
    few = {"glyph_classes": CLASSES, "glyph_images": IMAGES_EACH, "rare_below": IMAGES_EACH}
    return replace(
        recipe,
        data=replace(recipe.data, **few, unseen_share=0.3, validation_share=0.1, hold_out="classes"),  # type: ignore[arg-type]
        calibrate=replace(recipe.calibrate, strengths=recipe.calibrate.strengths[-1:]),
        generate=replace(recipe.generate, references=1, radii=recipe.generate.radii[:1]),
        classify=replace(recipe.classify, seen_steps=2, steps=2, checks=1, seeds=2),
        report=replace(recipe.report, steps=recipe.report.steps[:1], mapped=0),
        **loops,
    )


def census(recipe: Recipe, source: Source) -> Census:
    counts = source.counts
    held_out = [count for name, count in counts.items() if source.roles[name] != "seen"]
    validation = [count for name, count in counts.items() if source.roles[name] in ("validation", BY_IMAGE)]
    training = (sum(counts.values()) - sum(held_out)) * (2 if source.mirrors(recipe.data) else 1)
    return Census(training, list(counts.values()), held_out or [2], validation)


def work(stage: Stage, recipe: Recipe, source: Source) -> float:
    """A count that the time of a stage grows with, if it trains nothing."""
    return stage.work(stage.config_from(recipe), census(recipe, source))


def projected(stage: Stage, facts: dict[str, Any], real: Recipe, short: Recipe, growth: float) -> float:
    """The measured seconds, with the part that grows scaled up: the steps, or the items that tasks work through."""
    if not stage.train:
        return facts["seconds"] + facts.get("work_seconds", 0) * max(growth - 1, 0)
    whole = stage.loop(real)
    part = stage.loop(short)
    return facts["seconds"] + facts.get("step_seconds", 0) * (whole.steps * whole.batch / part.batch - part.steps)


def _report(rows: dict[str, dict[str, float]], device: str) -> None:
    log.info(
        "\n%-10s %s %9s %20s", "Stage", " ".join(f"{name + ' MB':>10}" for name in MEMORY.values()), "Took", "Projected"
    )
    for name, row in rows.items():
        memory = " ".join(f"{row[key]:10.0f}" if key in row else f"{'':10}" for key in MEMORY)
        log.info("%-10s %s %9s %20s", name, memory, duration(row["seconds"]), duration(row["projected_seconds"]))
    hours = math.fsum(row["projected_seconds"] for row in rows.values()) / 3600
    log.info("The full run would take about %.1f hours on this %s cluster, besides decoding the images.", hours, device)


def rehearse(options: Options, source: Source, display: Display) -> None:
    """Time a short run, and project the real one's. `source` is the real data, of which only the counts are used."""
    require(not (options.origin or options.redo), "rehearse trains from nothing: leave out --from, --init and --redo")
    real = options.recipe
    stages = stages_for("all", options.recipe)
    check_request(options, stages)
    networks = networks_of(stages, options)
    options = prepared(options, networks)
    with scratch_lease(options) as lease:
        cluster = lease.cluster()
        short = shortened(real, cluster.gpu, options.cluster.workers or 1)
        glyphs = read_source(None, None, short.data, short.seed)
        options = replace(options, recipe=short)
        if cluster.gpu and options.cluster.compile is None:  # As the real stages will, though these are short.
            longest = max((stage.loop(real).steps for stage in stages if stage.train), default=0)
            options = replace(options, cluster=replace(options.cluster, compile=longest >= LEAST_STEPS_TO_COMPILE))
        scheduler = Scheduler(options, lease, glyphs, gather_weights(options, lease.store, networks))
        scheduler.run(stages, display)
    rows = {}
    for stage in stages:
        facts = scheduler.artifacts[stage.name].facts
        growth = work(stage, real, source) / work(stage, short, glyphs)
        rows[stage.name] = {key: facts[key] for key in (*MEMORY, "seconds", "exchange_share") if key in facts}
        rows[stage.name]["projected_seconds"] = projected(stage, facts, real, short, growth)
    options.out.write("rehearsal.json", json.dumps(rows, indent=1).encode())
    _report(rows, "GPU" if cluster.gpu else "CPU")
