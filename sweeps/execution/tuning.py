"""The Ray Tune adapter. Tune proposes, schedules and stops trials; nothing is ever read back from its own files."""

import logging
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from ray import tune

from hae.errors import HaeError, one_line, require
from pipeline.cluster.failures import final_error
from pipeline.cluster.lease import Interrupted, Lease
from pipeline.cluster.requeue import job_id
from pipeline.cluster.resources import Node, live_nodes
from pipeline.cluster.session import Cluster
from pipeline.store.artifacts import Attempt
from sweeps.axes import Studied
from sweeps.execution.resources import Share, TrialsConfig, share_for, slots
from sweeps.execution.trials import Params, Result, Search, Trial, carry_out

TUNE_ENVIRONMENT = {
    # The dashboards are written from the store, so that they hold the trials of earlier commands too.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1e9",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S_AUTOSCALER": "1e9",
    "RAY_AIR_NEW_OUTPUT": "0",
}
NODE_CHECK_SECONDS = 2.0
# Of a failed trial. Optuna passes over one that has no score, and would keep drawing near it.
WORST_SCORE = -1.0


def _run_trial(config: Params, trial_for: Callable[[Params], Trial], reduction: int, compute: dict[str, Any]) -> None:
    # Tune would give this thread two seconds to end, and then drop the next trial without a word.
    os.environ["TUNE_FUNCTION_THREAD_TIMEOUT_S"] = "120"
    trial = trial_for(config.get("point", config))
    trial = replace(trial, job=replace(trial.job, **compute))

    def report(rung: int, values: Mapping[str, float]) -> None:
        tune.report({"budget": reduction ** (rung - 1), "score": values.get("score", 0.0)})

    try:
        carry_out(trial, report)
    except Exception as error:  # Raising would end this worker, and the next trial would load everything again.
        stage = Studied(trial.job.config).trains
        final = final_error(error, stage, trains=True) if trial.rungs > 1 or isinstance(error, HaeError) else None
        failure = one_line(final or f"{type(error).__name__}: {error}")
        tune.report({"budget": reduction ** (trial.rungs - 1), "score": WORST_SCORE, "failure": failure, "done": True})
    finally:
        torch.cuda.empty_cache()


class _Watcher(tune.Callback):
    def __init__(self, search: Search, lease: Lease, ended: Callable[[Result], None], tick: Callable[[], None]) -> None:
        self.search = search
        self.lease = lease
        self.ended = ended
        self.tick = tick

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its callbacks for a restore that is never made."""
        return tune.Callback, ()

    def _trial(self, run: Any) -> Trial:
        return self.search.trial_for(run.config.get("point", run.config))

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self.tick()

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.search.proposed(trial.config)

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        ours = self._trial(trial)
        failure = trial.last_result.get("failure")
        if failure:
            self.ended(Result(ours, "failed", error=failure, seconds=trial.last_result.get("time_total_s", 0.0)))
        elif not self.lease.stopping.is_set():
            if not Result.read(ours):
                ours.job.store.storage.write(ours.stop_mark, b"")
            self.ended(Result.read(ours) or Result(ours, "failed", error="its result is not in the store"))

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        cause = one_line(trial.get_error()).partition(" class_name:")[0][:300]
        self.ended(Result(self._trial(trial), "failed", error=f"its worker was lost again and again: {cause}"))


class _Guard(tune.Stopper):
    """Ends the sweep on a signal, or when no node is left for a trial, for which Tune would wait for ever."""

    def __init__(self, cluster: Cluster, share: Share) -> None:
        self.cluster = cluster
        self.share = share
        self.checked = self.last_room = time.monotonic()
        self.stranded = False

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Stopper, ()

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        now = time.monotonic()
        if now - self.checked > NODE_CHECK_SECONDS:
            self.checked = now
            self.last_room = now if slots(live_nodes(), self.share) else self.last_room
            self.stranded = now - self.last_room > self.cluster.config.wait_seconds
        return self.stranded or self.cluster.stopping.is_set()


def _tune_config(search: Search, concurrent: int) -> tune.TuneConfig:
    if not search.suggest:
        return tune.TuneConfig(max_concurrent_trials=concurrent, reuse_actors=True)
    import optuna
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=search.seed, n_startup_trials=min(10, max(search.count // 3, 1)))
    return tune.TuneConfig(
        search_alg=OptunaSearch(search.suggest, "score", "max", search.points, sampler),
        scheduler=ASHAScheduler("budget", "score", "max", search.reduction ** (search.rungs - 1), 1, search.reduction),
        num_samples=search.count,
        max_concurrent_trials=concurrent,
        reuse_actors=True,
    )


def _concurrency(cluster: Cluster, config: TrialsConfig, nodes: list[Node], share: Share) -> int:
    """An autoscaler may bring more room than there is now."""
    room = 1 if cluster.device == "mps" else slots(nodes, share)
    return config.at_once if config.at_once and cluster.config.autoscales else min(config.at_once or room, room)


def run_on_tune(
    lease: Lease,
    config: TrialsConfig,
    gpus: float,
    search: Search,
    ended: Callable[[Result], None],
    tick: Callable[[], None],
) -> None:
    """`gpus` is the study's own share of a GPU for each trial. `ended` is told of each trial, in this process."""
    os.environ.update(TUNE_ENVIRONMENT)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    cluster = lease.cluster()
    nodes = live_nodes()
    share = share_for(config, gpus if cluster.gpu else 0, nodes, search.count or len(search.points))
    concurrent = _concurrency(cluster, config, nodes, share)
    logging.getLogger(__name__).info("%d trial(s) at a time, with %s each", concurrent, share)
    compute = {"device": cluster.device, "precision": cluster.precision, "compiles": cluster.config.compile}
    trainable = tune.with_parameters(
        _run_trial, trial_for=search.trial_for, reduction=search.reduction, compute=compute
    )
    guard = _Guard(cluster, share)
    name = Attempt.begin("tune", "", 0).name
    # In S3, Tune would write its own files through pyarrow, which needs other rights than boto3.
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as unread:
        try:
            tune.Tuner(
                tune.with_resources(trainable, {"CPU": share.cpus, "GPU": share.gpus}),
                param_space=None if search.suggest else {"point": tune.grid_search(search.points)},
                tune_config=_tune_config(search, concurrent),
                run_config=tune.RunConfig(
                    name=name,
                    storage_path=unread,
                    failure_config=tune.FailureConfig(max_failures=cluster.config.restarts),
                    callbacks=[_Watcher(search, lease, ended, tick)],
                    stop=guard,
                    verbose=0,
                ),
            ).fit()
        except tune.TuneError as error:
            cause: BaseException | None = error
            while cause and not isinstance(cause, HaeError):
                cause = cause.__cause__ or cause.__context__
            raise cause or error from None
    if lease.stopping.is_set():
        raise Interrupted(lease.signal, [] if job_id() else sorted(lease.options.redo))
    require(not guard.stranded, "no node is left to run the trials: run the command again when there is one")
