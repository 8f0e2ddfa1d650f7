"""How much of the cluster a trial asks for."""

from collections.abc import Sequence
from dataclasses import dataclass

from hae.errors import require, require_at_least
from pipeline.cluster.resources import Node, cpus_each, room


@dataclass(frozen=True)
class TrialsConfig:
    """What each trial holds. None of this makes a trial run again.

    Args:
        cpus: By default the CPUs are shared out evenly among the trials that can run at once, up to 16 each.
        gpus: A share of one GPU, where there are any. By default a quarter for `sampling` and `geometry`, else one.
        at_once: The most trials that run together. By default as many as fit.
    """

    cpus: int | None = None
    gpus: float | None = None
    at_once: int | None = None

    def __post_init__(self) -> None:
        require_at_least(
            1, **{name: v for name, v in {"cpus": self.cpus, "at_once": self.at_once}.items() if v is not None}
        )
        require(self.gpus is None or 0.01 <= self.gpus <= 1, f"gpus must be between 0.01 and 1, not {self.gpus}")


@dataclass(frozen=True)
class Share:
    cpus: int
    gpus: float

    def __str__(self) -> str:
        return f"{self.cpus} CPU(s)" + (f" and {self.gpus:g} GPU" if self.gpus else "")


def slots(nodes: Sequence[Node], share: Share) -> int:
    return room(nodes, share.cpus, share.gpus)


def share_for(config: TrialsConfig, gpus: float, nodes: Sequence[Node], trials: int) -> Share:
    """`gpus` is the study's default, or 0 on CPUs. A share that fits no node is refused: Tune would wait for ever."""
    least = Share(config.cpus or 1, gpus and (config.gpus or gpus))
    together = min(slots(nodes, least), trials, config.at_once or trials)
    require(together, f"no node has the {least} that a trial asks for: lower --trials.cpus")
    return Share(config.cpus or cpus_each(nodes, together, least.gpus), least.gpus)
