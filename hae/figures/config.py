"""How much the report pictures."""

from dataclasses import dataclass

from hae.errors import require, require_between


@dataclass(frozen=True)
class ReportConfig:
    """The report's figures of the paper's method.

    Args:
        steps: The steps that are shown for each of generate.radii.
        mapped: Images of each class on the UMAP figure, which is drawn where the `umap` extra is installed.
    """

    steps: tuple[float, ...] = (6.0, 7.0, 8.0, 9.0)
    mapped: int = 48

    def __post_init__(self) -> None:
        require(self.steps and all(0 <= step < 100 for step in self.steps), "steps must be between 0 and 100")
        require_between(0, 400, mapped=self.mapped)
        require(self.mapped not in (1, 2, 3), f"mapped must be 0, or at least 4, not {self.mapped}")
