"""`status`: what is done, and why the rest would run. It changes nothing, and starts no Ray."""

from collections.abc import Iterator

from pipeline.graph import STAGES, stages_for
from pipeline.inputs import stored_weights
from pipeline.job import Source
from pipeline.options import Options
from pipeline.plan import Plan
from pipeline.store.artifacts import Artifact, Store


def stage_states(options: Options, store: Store, source: Source) -> Iterator[tuple[str, str, str]]:
    """Yield each stage's name, its state (done, partial or to do) and a remark."""
    stages = stages_for("all", options.recipe)
    networks = {name for stage in stages for name in stage.networks(options.recipe)}
    known: dict[str, Artifact | None] = {name: stored_weights(store, name, options.weights) for name in networks}
    for stage in stages:
        name = stage.name
        known[name] = None
        needs = [*stage.needs, *sorted(stage.networks(options.recipe))]
        inputs = {need: artifact for need in needs if (artifact := known[need])}
        if missing := [need if need in STAGES else f"the {need} weights" for need in needs if need not in inputs]:
            yield name, "to do", f"waits for {', '.join(missing)}"
            continue
        plan = Plan(stage, options.recipe, store, source, inputs, name in options.redo)
        if found := plan.reusable():
            known[name] = found
            yield name, "done", found.attempt.folder
        elif checkpoint := plan.checkpoint(store.next_number(name, plan.key)):
            yield name, "partial", f"at step {checkpoint.step} of {stage.loop(options.recipe).steps}; {plan.reason()}"
        else:
            yield name, "to do", plan.reason()
