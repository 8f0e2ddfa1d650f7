"""Part of `ablation`: whether the ball finds parent classes that training never saw."""

from collections import Counter
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from hae import ball
from hae.data.dataset import Dataset
from hae.data.same_class import labels_of
from hae.data.splits import Role
from hae.errors import require
from hae.figures.sections import Cell, Section, Table
from hae.intervals import Estimate, mean_of
from hae.methods.geodesic.figures import WALK, walk_to_centre
from hae.methods.geodesic.method import Geodesic
from hae.methods.geodesic.perturbation import shrink
from hae.metrics.hierarchy import HierarchyProbe, clustering_agreement, half_radius, nearest_shares_parent
from hae.metrics.references import pictured_references
from hae.networks.extractors import in_batches
from hae.seeding import shuffled
from pipeline.execution.job import StoreJob
from sweeps.execution.measuring import dataset_of, evaluator_of, held
from sweeps.execution.trials import Outcome, Result
from sweeps.results import plots
from sweeps.results.findings import Findings
from sweeps.studies.ablation_findings import claims_summary, claims_table

ROLES: tuple[Role, ...] = ("unseen", "seen")
LEVELS = ("class", "parent")
# Of all classes of a role together: the images that are moved to the centre, and those that distances are taken in.
MOST_CLASSES = 128
WALKED = 112
EMBEDDED = 640
BALL = "Hyperbolic"
SPACES = {"w_plus": "W+", "pixels": "pixels"}
MEASURES = {"nearest": nearest_shares_parent, "rand_index": clustering_agreement}
HEADINGS = {"nearest": "Nearest shares the parent", "rand_index": "Adjusted Rand index"}


def _with_siblings(data: Dataset, role: Role, parents: Mapping[str, str]) -> list[str]:
    """The classes that share their parent with another of the role. Empty if those have under two parents."""
    names = sorted((name for name in data.scored(role) if name in parents), key=parents.__getitem__)[:MOST_CLASSES]
    sizes = Counter(parents[name] for name in names)
    return [name for name in names if sizes[parents[name]] > 1] if sum(n > 1 for n in sizes.values()) > 1 else []


def _distances(method: Geodesic, pixels: Tensor) -> Iterator[tuple[str, Tensor]]:
    spaces = {"code": method.points(pixels), "w_plus": method.invert(pixels), "pixels": pixels}
    for space, values in spaces.items():
        rows = values.flatten(1).double()
        curved = space == "code" and method.hyperbolic
        yield space, ball.distances(rows) if curved else torch.cdist(rows, rows)


def _scores(job: StoreJob, method: Geodesic, role: Role, names: list[str], parents: Tensor) -> dict[str, float]:
    """The probes' real images are the same at every seed, and none of them is walked."""
    data = dataset_of(job)
    seed = job.config.seed
    dinov2 = in_batches(evaluator_of(job).networks["dinov2"], job.compute.device)
    half = min(len(data.rows[name]) for name in names) // 2
    order = [shuffled(data.rows[n], 0, "hierarchy", n) for n in names]
    fitted = [rows[: min(half, EMBEDDED // len(names))] for rows in order]
    probe = held(
        f"hierarchy of {role}",
        (data, evaluator_of(job), names, parents.tolist()),
        lambda: HierarchyProbe([dinov2(data.pixels(rows)) for rows in fitted], parents),
    )
    others = [shuffled(rows[half:], seed, "hierarchy") for rows in order]

    walked = [rows[: min(half, -(-WALKED // len(names)))] for rows in others]
    z = method.points(data.pixels(torch.cat(walked)))
    # At the centre every image is the same one, so both scores are at chance.
    walk = [
        probe.above_chance(dinov2(method.render(shrink(z, radius, method.hyperbolic))), labels_of(walked))
        if radius
        else dict.fromkeys(LEVELS, 0.0)
        for radius in WALK
    ]
    scores = {f"{level}_at_{r:.3g}": row[level] for r, row in zip(WALK, walk, strict=True) for level in LEVELS}
    for level in LEVELS:
        radius = half_radius(WALK, [row[level] for row in walk])
        if radius is not None:
            scores[f"{level}_half_radius"] = radius

    embedded = [rows[: min(half, EMBEDDED // len(names))] for rows in others]
    for space, distances in _distances(method, data.pixels(torch.cat(embedded))):
        scores |= {
            f"{name}_{space}": score(distances, labels_of(embedded), parents) for name, score in MEASURES.items()
        }
    return scores


def measure(job: StoreJob, method: Geodesic, parents: Mapping[str, str]) -> Outcome:
    data = dataset_of(job)
    values: dict[str, float] = {}
    for role in ROLES:
        names = _with_siblings(data, role, parents)
        if names:
            kinds = sorted({parents[name] for name in names})
            scores = _scores(job, method, role, names, torch.tensor([kinds.index(parents[name]) for name in names]))
            scores |= {"classes": len(names), "parents": len(kinds)}
            values |= {f"{role}_{name}": value for name, value in scores.items()}
    require(values, "neither the seen nor the unseen classes hold two parents with two classes each")
    names, pictured = pictured_references(data, job.config.seed)
    return Outcome(values, {"samples": walk_to_centre(method, torch.stack([pair[0] for pair in pictured]), names)})


def _mean(results: list[Result], name: str, less: str | None = None) -> Estimate | None:
    """The mean over the seeds of a value, or of its difference from another. None if a seed lacks one."""
    if not all({name, less or name} <= result.values.keys() for result in results):
        return None
    return mean_of([result.values[name] - (result.values[less] if less else 0) for result in results])


def _claims(role: Role, seeds: list[Result]) -> dict[str, Estimate | None]:
    walk = _mean(seeds, f"{role}_class_half_radius", f"{role}_parent_half_radius")
    return {f"On {role} classes, the class is lost at a greater radius than its parent": walk} | {
        f"On {role} classes, the ball finds the parents better than {label} ({HEADINGS[name]})": _mean(
            seeds, f"{role}_{name}_code", f"{role}_{name}_{space}"
        )
        for space, label in SPACES.items()
        for name in MEASURES
    }


def _cell(mean: Estimate | None) -> Cell:
    """Seeds that agree exactly give no interval."""
    if mean is None:
        return "at chance"
    return Estimate(mean.value) if mean.low == mean.high else mean


def _table(role: Role, groups: Mapping[str, list[Result]]) -> Table:
    def row(label: str, seeds: list[Result], space: str) -> dict[str, Cell]:
        columns = {heading: f"{name}_{space}" for name, heading in HEADINGS.items()}
        if space == "code":
            columns |= {f"Half radius of the {level}": f"{level}_half_radius" for level in LEVELS}
        return {"Space": label, **{heading: _cell(_mean(seeds, f"{role}_{name}")) for heading, name in columns.items()}}

    rows = [row(label, seeds, "code") for label, seeds in groups.items()]
    rows.append(row("Pixels", next(iter(groups.values())), "pixels"))
    return Table(rows)


def _curves(role: Role, seeds: list[Result]) -> dict[str, dict[float, Estimate]]:
    return {
        level: {r: mean_of([seed.values[f"{role}_{level}_at_{r:.3g}"] for seed in seeds]) for r in WALK}
        for level in LEVELS
    }


def findings(groups: Mapping[str, list[Result]]) -> Findings:
    """The findings on parent classes, from each variant's seeds under its label."""
    groups = {label: seeds for label, seeds in groups.items() if seeds}
    if not groups:
        return Findings([], [])
    first = next(iter(groups.values()))[0].values
    roles = [role for role in ROLES if f"{role}_classes" in first]
    claims = claims_table({k: v for role in roles if BALL in groups for k, v in _claims(role, groups[BALL]).items()})
    tables = {role: _table(role, groups) for role in roles}
    sections = [
        Section(
            "Claims about the parent classes",
            "A probe on DINOv2 names each output's parent, and another its class among the true parent's. A half "
            "radius is where that accuracy, above chance, has fallen to half of its value on the boundary. The other "
            "scores use each space's own distance: how often the nearest image of another class has the same parent, "
            "and how well clusters of the classes match the parents.",
            claims,
        ),
        *(
            Section(
                f"Parents of the {role} classes",
                f"{first[f'{role}_classes']:g} classes of {first[f'{role}_parents']:g} parents. A class with no "
                "sibling among them is left out.",
                tables[role],
                plots.by_radius({label: _curves(role, seeds) for label, seeds in groups.items()}, "above chance"),
            )
            for role in roles
        ),
        Section(
            "Walk to the centre (Fig. 7)", sheets={k: seeds[0].picture().read_bytes() for k, seeds in groups.items()}
        ),
    ]
    files = {name: data for role in roles for name, data in tables[role].files(f"parents_{role}").items()}
    return Findings(claims_summary(claims), sections, files | claims.files("parents_claims"))
