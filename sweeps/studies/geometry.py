"""`geometry`: the second paper. Each trial trains one model, and measures its latent space."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, get_args

from safetensors.torch import load_file

from hae.data.holdout import LEAST_IMAGES
from hae.data.splits import Role, SplitConfig, class_of, require_known
from hae.errors import require
from hae.geometry.disentangling.analysis import RANK_TOLERANCE, LatentAnalysis
from hae.geometry.disentangling.figures import pictures
from hae.geometry.disentangling.networks import Activation, Kind
from hae.geometry.disentangling.stage import holdout
from hae.geometry.measures import rank_of
from hae.seeding import seeded
from hae.text import some
from pipeline.graph import stages_for
from sweeps.edits import require_distinct
from sweeps.execution.measuring import with_trained
from sweeps.execution.trials import Outcome, Params, Trial
from sweeps.results.findings import Findings
from sweeps.studies.geometry_findings import findings

if TYPE_CHECKING:
    from sweeps.execution.sweep import Sweep

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GeometryConfig:
    """Which models are compared. The `disentangle` section says how they train, and `survey` what is measured.

    Args:
        models: The VAE, and those of Szabó, Mathieu and Jha et al.
        sizes: Dimensions of the class code.
        activations: The first is tried at every size, and another at the first size only.
    """

    models: tuple[Kind, ...] = get_args(Kind)
    sizes: tuple[int, ...] = (16, 64)
    activations: tuple[Activation, ...] = get_args(Activation)

    def __post_init__(self) -> None:
        for name, values in vars(self).items():
            require_distinct(name, values)
        require(all(2 <= size <= 1024 for size in self.sizes), "sizes must be between 2 and 1024")

    @property
    def grid(self) -> list[Params]:
        shapes = [*product(self.sizes, self.activations[:1]), *product(self.sizes[:1], self.activations[1:])]
        return [{"model": model, "size": size, "activation": how} for size, how in shapes for model in self.models]


def split(ids: Sequence[str], _config: SplitConfig, _seed: int, unseen: Sequence[str] | None) -> dict[str, Role]:
    """No class is drawn as unseen: unless the user names some, images are held out of every class."""
    counts = Counter(map(class_of, ids))
    require("" not in counts, f"the geometry study needs a label for every image, and {counts['']} have none")
    require_known(unseen or (), counts)
    roles: dict[str, Role] = {name: "unseen" if name in (unseen or ()) else "seen" for name in sorted(counts)}
    usable = Counter[str](role for name, role in roles.items() if counts[name] >= LEAST_IMAGES)
    small = [f"{name} ({counts[name]})" for name in roles if counts[name] < LEAST_IMAGES]
    for role in set(roles.values()) | {"seen"}:
        require(
            usable[role] >= 2,
            f"the geometry study needs 2 {role} classes of at least {LEAST_IMAGES} images, and the data has "
            f"{usable[role]}" + (f"; these have too few: {some(small)}" if small else ""),
        )
    if small:
        log.warning("geometry: left out, with under %d images: %d class(es), %s", LEAST_IMAGES, len(small), some(small))
    return roles


def _work(trial: Trial, _reach: Callable[[int, Outcome], None]) -> Outcome:
    job = with_trained(trial, "disentangle")
    data = holdout(job)
    with seeded(job.config.seed, "disentangle"):
        untrained = job.config.disentangle.network(data).requires_grad_(False)
        model = job.config.disentangle.network(data).requires_grad_(False)
    model.load_state_dict(load_file(job.input("disentangle") / "model.safetensors"))
    job.compute.place(untrained, model)

    analysis = LatentAnalysis(model, data, job.config.survey)
    spectra = {"": analysis.spectrum(model), "_null": analysis.spectrum(untrained)}
    shapes = {
        suffix: (spectrum / spectrum[:, :1].clamp_min(1e-30)).median(0).values.tolist()
        for suffix, spectrum in spectra.items()
    }
    values = {f"rank{suffix}": rank_of(spectrum, RANK_TOLERANCE).value for suffix, spectrum in spectra.items()}
    values |= {f"least_singular{suffix}": shape[-1] for suffix, shape in shapes.items()}
    curve = [{"singular": a, "singular_null": b} for a, b in zip(*shapes.values(), strict=True)]
    return Outcome(analysis.numbers() | values, pictures(analysis), curve)


def run(sweep: "Sweep", config: GeometryConfig) -> Findings:
    recipe = sweep.recipe
    inputs = sweep.build(stages_for("data", sweep.recipe))
    trials = [
        Trial(
            "geometry",
            params,
            sweep.job(replace(recipe, disentangle=replace(recipe.disentangle, **params)), inputs, set()),
            _work,
            sections=("disentangle", "survey"),
        )
        for params in config.grid
    ]
    results = sweep.run(trials, ["margin", "correlation", "angle", "f_euclidean", "f_riemannian", "probe_s", "rank"])
    return findings(results, "unseen" in sweep.source.roles.values())
