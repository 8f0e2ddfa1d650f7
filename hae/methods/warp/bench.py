"""The row of `hae bench` for the training loop."""

from hae.bench.workloads import Benchmark, BenchSetup, Workload
from hae.methods.warp import training
from hae.methods.warp.pairs import Pairs
from hae.networks.perceptual import ResnetDistance
from hae.training.trainer import Trainer


def _training(setup: BenchSetup) -> Workload:
    config, pairs, resnet = setup.config("warp"), Pairs(setup.data), setup.perceptual("resnet18")
    assert isinstance(resnet, ResnetDistance)
    state = training.start(config, pairs, resnet, 0, setup.compute)
    steps = Trainer(training.loop(state, config, pairs, resnet, setup.compute), 0, setup.compute)
    return Workload(steps, 2 * config.batch, 1, state, "classes")


BENCHMARKS = {"warp": Benchmark(_training)}
