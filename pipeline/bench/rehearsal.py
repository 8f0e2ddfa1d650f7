"""`rehearse`: run every stage at its real size for a few steps on a few glyphs, and project the full run."""

import json
import logging
import math
from dataclasses import replace
from typing import Any

from hae.data.splits import BY_IMAGE
from hae.errors import require
from hae.metrics.protocol import FIELD_OUTPUTS
from hae.networks.pretrained import WeightsConfig
from hae.recipes.recipe import Recipe
from hae.training.acceleration import LEAST_STEPS_TO_COMPILE
from pipeline.bench.run import scratch_lease
from pipeline.cli.options import Options
from pipeline.cli.progress import Display, duration
from pipeline.cli.startup import check_request, check_writable, gather_weights, networks_of
from pipeline.execution.job import Source
from pipeline.execution.scheduler import Scheduler
from pipeline.execution.stage import Stage
from pipeline.graph import stages_for
from pipeline.inputs.data import read_source
from pipeline.store.artifacts import Store

CLASSES, IMAGES_EACH = 7, 6
# A GPU has captured its last phase, R1, after 17 steps, and is timed over two more rounds of the lazy penalties.
GPU_STEPS, CPU_STEPS = 49, 3
MEMORY = {"peak_memory_mb": "worker", "gpu_peak_memory_mb": "GPU", "head_memory_mb": "head"}

log = logging.getLogger(__name__)


def shortened(recipe: Recipe, gpu: bool, workers: int) -> Recipe:
    """Networks, image sizes and micro-batches stay as they are. On a CPU, a step is one micro-batch for each worker."""
    loops: dict[str, Any] = {}
    for stage in stages_for("all", recipe):
        if stage.train:
            loop = stage.loop(recipe)
            batch = loop.batch if gpu else min(loop.batch, workers * (loop.micro_batch or loop.least_pass))
            loops[stage.name] = replace(loop, steps=GPU_STEPS if gpu else CPU_STEPS, batch=batch)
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


def work(recipe: Recipe, source: Source) -> dict[str, float]:
    """For each stage that trains nothing, a count that its work grows with."""
    counts, edit, metrics = source.counts, recipe.generate, recipe.metrics
    calibrate, classify = recipe.calibrate, recipe.classify
    held = [count for name, count in counts.items() if source.roles[name] != "seen"] or [2]
    references = sum(min(edit.references, count // 2) for count in held)
    outputs = references * edit.outputs if metrics.protocol == "standard" else FIELD_OUTPUTS * len(held)
    validation = sum(count // 2 for name, count in counts.items() if source.roles[name] in ("validation", BY_IMAGE))
    return {
        "latents": (sum(counts.values()) - sum(held)) * (1 + source.mirrors(recipe.data)),
        "calibrate": min(calibrate.references, validation) * (1 + calibrate.outputs * len(calibrate.strengths))
        + sum(min(count, calibrate.real_images) for count in sorted(counts.values())[-calibrate.classes :]),
        "generate": references * edit.outputs,
        "metrics": outputs * (1 + len(recipe.trained)) + sum(min(count, metrics.real_images) for count in held),
        "classify": classify.seen_steps + classify.seeds * (3 + classify.combined) * classify.steps,
    }


def projected(stage: Stage, facts: dict[str, Any], real: Recipe, short: Recipe, growth: float) -> float:
    """The measured seconds, with the part that grows scaled up: the steps, or the items that tasks work through."""
    if not stage.train:
        return facts["seconds"] + facts.get("work_seconds", 0) * max(growth - 1, 0)
    whole, part = stage.loop(real), stage.loop(short)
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
    """`source` is the real data, which gives only its numbers of images."""
    require(not (options.origin or options.redo), "rehearse trains from nothing: leave out --from, --init and --redo")
    real, stages = options.recipe, stages_for("all", options.recipe)
    check_request(options, stages)
    check_writable(options)
    (own := Store(options.store)).initialise()
    weights = gather_weights(options, own, networks := networks_of(stages, options))
    files = WeightsConfig(**{name: str(own.fetch(each) / min(each.files)) for name, each in weights.items()})
    with scratch_lease(options) as lease:
        cluster = lease.cluster()
        short = shortened(real, cluster.gpu, options.cluster.workers or 1)
        glyphs, options = read_source(None, None, short.data, short.seed), replace(options, recipe=short, weights=files)
        if cluster.gpu and options.cluster.compile is None:  # As the real stages will, though these are short.
            longest = max((stage.loop(real).steps for stage in stages if stage.train), default=0)
            options = replace(options, cluster=replace(options.cluster, compile=longest >= LEAST_STEPS_TO_COMPILE))
        scheduler = Scheduler(options, lease, glyphs, gather_weights(options, lease.store, networks))
        scheduler.run(stages, display)
    rows, few, many = {}, work(short, glyphs), work(real, source)
    for stage in stages:
        facts, growth = scheduler.artifacts[stage.name].facts, many.get(stage.name, 1) / few.get(stage.name, 1)
        rows[stage.name] = {key: facts[key] for key in (*MEMORY, "seconds", "exchange_share") if key in facts}
        rows[stage.name]["projected_seconds"] = projected(stage, facts, real, short, growth)
    options.out.write("rehearsal.json", json.dumps(rows, indent=1).encode())
    _report(rows, "GPU" if cluster.gpu else "CPU")
