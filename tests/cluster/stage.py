import itertools
import json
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
            *(*PIPELINE, "stylegan2", "--preset", "smoke", "--precision", "float32"),
            *(f"--{name}={json.dumps(value)}" for name, value in self.settings.items()),
            *("--cluster.cpus_per_worker", 1, "--cluster.checkpoint_seconds", 1, *flags),
        ]

    def files(self, suffix):
        return [name for name in self.store.storage.listing(f"stylegan2/{self.key}/") if name.endswith(suffix)]

    def checkpoints(self):
        return list_checkpoints(self.store, f"stylegan2/{self.key}/")

    def result(self):
        return self.store.find("stylegan2", self.key)
