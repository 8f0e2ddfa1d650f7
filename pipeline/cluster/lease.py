"""One command's hold on Ray. It is taken only when there is work, and kept until the command ends."""

import signal
import threading
from collections.abc import Iterable
from contextlib import ExitStack

from hae.errors import HaeError
from pipeline.cli.options import Options
from pipeline.cluster.session import Cluster, open_cluster
from pipeline.graph import stages_for
from pipeline.store.artifacts import Store

LONG_RUN_STEPS = 20_000


class Interrupted(HaeError):
    """The user has stopped the run.

    Attributes:
        saved: The training stage that was under way, and the step of its last checkpoint, if it has one.
    """

    def __init__(self, signal_number: int, redone: Iterable[str] = (), saved: tuple[str, int] | None = None) -> None:
        where = "the last checkpoint" if saved is None else f"{saved[0]}'s checkpoint of step {saved[1]}"
        advice = "".join(f"; leave out --redo {name}, which would start it anew" for name in redone)
        name = signal.Signals(signal_number).name
        super().__init__(f"stopped by {name}: the same command goes on from {where}{advice}")
        self.exit_code = 128 + signal_number
        self.saved = saved


class Lease(ExitStack):
    """While it holds the cluster, a first SIGINT or SIGTERM sets `stopping`, and a second raises."""

    def __init__(self, options: Options, store: Store, store_id: str) -> None:
        super().__init__()
        self.options = options
        self.store = store
        self.store_id = store_id
        self.stopping = threading.Event()
        self.signal = 0
        self._cluster: Cluster | None = None

    def cluster(self) -> Cluster:
        """Call it from the main thread."""
        if self._cluster is None:
            options = self.options
            self._cluster = self.enter_context(
                open_cluster(
                    options.cluster,
                    options.device,
                    options.precision,
                    self.store,
                    self.store_id,
                    self.stopping,
                    self._is_long(),
                )
            )
            # Only now, as ray.init sets a handler of its own.
            for number in (signal.SIGINT, signal.SIGTERM):
                self.callback(signal.signal, number, signal.signal(number, self._interrupt))
        return self._cluster

    def _is_long(self) -> bool:
        if self.options.command in ("bench", "rehearse"):  # These take only a few of the recipe's steps.
            return False
        recipe = self.options.recipe
        loops = [stage.loop(recipe) for stage in stages_for("all", recipe) if stage.train]
        return any(loop.last_step >= LONG_RUN_STEPS for loop in loops)

    def _interrupt(self, number: int, _frame: object) -> None:
        if self.stopping.is_set():
            raise Interrupted(number)
        self.signal = number
        self.stopping.set()
