"""`status`: what is done, and why the rest would run. It changes nothing, and starts no Ray."""

from collections.abc import Iterator

from hae.training.job import ORIGIN
from hae.training.stage import Stage
from pipeline.cli.options import Options
from pipeline.cli.startup import networks_of
from pipeline.execution.job import Source
from pipeline.execution.plan import Plan
from pipeline.graph import CHOSEN, STAGES, final_stages, skipped, stages_for, with_skipped
from pipeline.inputs.origin import stored_origin
from pipeline.inputs.weights import stored_weights
from pipeline.store.artifacts import Artifact, Store

Line = tuple[str, str, str]


def _states(
    stages: list[Stage], options: Options, store: Store, source: Source, known: dict[str, Artifact]
) -> Iterator[Line]:
    """Yield each stage's line. `known` gains each stage that is done."""
    for stage in stages:
        name = stage.name
        needs = stage.inputs(options.recipe)
        missing = [ORIGIN if need in skipped(options.recipe) else need for need in needs if need not in known]
        if missing:
            awaited = (need if need in STAGES else f"the {need} weights" for need in dict.fromkeys(missing))
            yield name, "to do", f"waits for {', '.join(awaited)}"
            continue
        plan = Plan(stage, options.recipe, store, source, {need: known[need] for need in needs}, name in options.redo)
        artifact = plan.reusable()
        if artifact:
            known[name] = artifact
            yield name, "done", artifact.attempt.folder
            continue
        checkpoint = plan.checkpoint(store.next_number(name, plan.key))
        remark = plan.reason()
        unused = plan.unused_work(checkpoint.step if checkpoint else 0)
        if unused:
            remark += f"; {unused}"
        if checkpoint:
            yield name, "partial", f"at step {checkpoint.step} of {stage.loop(options.recipe).last_step}; {remark}"
        else:
            yield name, "to do", remark


def stage_states(options: Options, store: Store, source: Source) -> Iterator[Line]:
    """Yield each stage's name, its state (skipped, done, partial or to do) and a remark."""
    recipe = options.recipe
    stages = stages_for("all", recipe)
    networks = networks_of(stages, options)
    stored: dict[str, Artifact | None] = {name: stored_weights(store, name, options.weights) for name in networks}
    stored[ORIGIN] = stored_origin(store, recipe)
    given = with_skipped(recipe, {name: artifact for name, artifact in stored.items() if artifact})
    for name in skipped(recipe):
        yield name, "skipped", f"--from {options.origin}"
    known = dict(given)
    yield from _states(stages, options, store, source, known)
    if options.final:
        given |= {name: known[name] for name in CHOSEN if name in known}
        for name, state, remark in _states(final_stages(recipe), options, store, source.all_seen(), given):
            yield name, state, f"on every class: {remark}"
