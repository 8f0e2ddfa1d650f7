import itertools
import json
import re
from functools import reduce

from hae.recipes.presets import SMOKE
from pipeline.execution.keys import stage_key
from pipeline.graph import STAGES
from pipeline.store.checkpoints import list_checkpoints
from tests.cluster.running import train_workers
from tests.helpers import PIPELINE, changed

_fresh = itertools.count(20_000)


def workers(services):
    return train_workers(services.processes.find("ray"))


def resumed_steps(output):
    return [int(step) for step in re.findall(r"resumed from step (\d+)", output)]


class Stage:
    """The smoke preset's `stylegan2`, with other settings. Unless they name `ema_images`, its key is a new one."""

    def __init__(self, store, **settings):
        self.store = store
        self.settings = {f"stylegan2.{name}": v for name, v in ({"ema_images": next(_fresh)} | settings).items()}
        self.recipe = reduce(lambda recipe, setting: changed(recipe, *setting), self.settings.items(), SMOKE)
        (data,) = store.history("data")
        self.key = stage_key(STAGES["stylegan2"], self.recipe, {"data": data.digest})

    def command(self, *flags):
        return [
            *(*PIPELINE, "stylegan2", "--preset", "smoke", "--device", "cpu", "--precision", "float32"),
            *(f"--{name}={json.dumps(value)}" for name, value in self.settings.items()),
            *("--cluster.cpus_per_worker", 1, "--cluster.checkpoint_seconds", 1, *flags),
        ]

    def files(self, suffix):
        return [name for name in self.store.storage.listing(f"stylegan2/{self.key}/") if name.endswith(suffix)]

    def checkpoints(self):
        return list_checkpoints(self.store, f"stylegan2/{self.key}/")

    def result(self):
        return self.store.find("stylegan2", self.key)


class Endless(Stage):
    def __init__(self, store):
        super().__init__(store, steps=1_000_000)
        self.attempts = 0

    def saved_step(self):
        return max((checkpoint.step for checkpoint in self.checkpoints()), default=0)

    def trains_again(self, running):
        """Wait until one more attempt has taken steps."""
        self.attempts += 1
        running.until(lambda: len(self.files("progress.json")) >= self.attempts)
