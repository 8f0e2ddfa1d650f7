"""`augmentation`: whether outputs at each value of an option help a classifier (Tables 3 to 6)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from hae.edits.options import in_words
from hae.errors import require, require_between
from hae.figures.sections import Cell, Section, Table, text, verdict
from hae.figures.tables import heading
from hae.intervals import Estimate, share_of
from hae.methods import taking
from hae.metrics.baselines import BASELINES
from hae.metrics.classifier import ClassifyConfig, fine_tune, split_images
from hae.metrics.scores import Scorer
from hae.networks.pretrained import resnet18, save_weights
from hae.recipes.recipe import Recipe
from hae.seeding import derive_seed
from hae.training.stage import Stage, StageConfig
from pipeline.execution.job import StoreJob
from pipeline.outputs import baselines_of, make_outputs
from pipeline.stages.classify import GENERATED, seen_trunk
from sweeps.axes import Studied
from sweeps.edits import OptionLists, with_edit
from sweeps.execution.measuring import dataset_of, evaluator_of, flat_scores, held, model_of, sample_grid
from sweeps.execution.trials import Outcome, Params, Result, Trial, finished
from sweeps.results import plots, published
from sweeps.results.findings import Findings, over_seeds, paired
from sweeps.studies.benchmark import in_the_field

if TYPE_CHECKING:
    from sweeps.execution.sweep import Sweep

LABELS = {"nothing": "Real images only"} | {name: label for name, label in BASELINES.items() if name != "copy"}


@dataclass(frozen=True)
class AugmentationConfig(OptionLists):
    """The values of one option, all of which are reported. The `classify` section sets the classifier itself.

    Args:
        radii: Values of generate.radius.
        keeps: Values of generate.keep.
        seeds: Models, each with its own split of the images.
    """

    radii: tuple[float, ...] = (6.0, 5.5, 5.0, 4.5, 4.0, 3.5, 3.0)
    keeps: tuple[float, ...] = (0.95, 0.9, 0.8, 0.7)
    seeds: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(1, 100, seeds=self.seeds)

    def axis(self, recipe: Recipe) -> tuple[str, tuple[Any, ...]]:
        axes = self.axes(recipe, "augmentation")
        require(len(axes) == 1, f"augmentation.values takes one option, not {' and '.join(axes)}")
        return next(iter(axes.items()))


def _train_trunk(job: StoreJob, out: Path) -> None:
    save_weights(job.on_worker(seen_trunk), out / "trunk.safetensors")


@dataclass(frozen=True)
class TrunkSettings(StageConfig):
    classify: ClassifyConfig


TRUNK = Stage("trunk", ("data",), TrunkSettings, run=_train_trunk, pretrained=lambda _: {"resnet18"})


def _work(trial: Trial, _reach: Callable[[int, Outcome], None]) -> Outcome:
    job = trial.job
    recipe = job.config
    config = recipe.classify
    added = trial.params["added"]
    data = dataset_of(job)
    seed = derive_seed(recipe.seed, 0)
    names = data.scored("unseen")
    train, select, test = split_images([data.rows[name] for name in names], data.pixels, config, seed)
    classes = [(train.labels == label).nonzero()[:, 0].tolist() for label in range(len(names))]

    values = {}
    references = train.pixels
    outputs = list(references[:, None][:, :0])
    if added != "nothing":
        varied = {name: value for name, value in trial.params.items() if taking(name)}
        source = with_edit(recipe, varied).generate.edit() if added == GENERATED else added
        outputs = make_outputs(source, model_of(job), references, [config.added] * len(references), data.mirror, seed)
        evaluator = evaluator_of(job)

        def scorer() -> Scorer:
            real = [torch.cat([part.pixels[part.labels == i] for part in (select, test)]) for i in range(len(names))]
            return Scorer(recipe.metrics, map(evaluator.features, real), list(map(len, real)), len(references))

        measured = [
            evaluator.measure([outputs[p] for p in places], [config.added] * len(places), references=references[places])
            for places in classes
        ]
        values = flat_scores(held("scorer", (evaluator, data, config, seed), scorer).scores(measured))
        # An inversion is repeated, so that every condition has the same share of real images.
        train = train.plus(torch.stack(outputs).expand(-1, config.added, -1, -1, -1))

    trunk = resnet18(job.input("trunk") / "trunk.safetensors")
    tested = len(test.labels)
    right = round(tested * fine_tune(trunk, train, select, test, config, seed, job.compute))
    share = share_of([1] * right + [0] * (tested - right), [1] * tested)
    assert share.low is not None and share.high is not None
    accuracy = {"accuracy": 100 * share.value, "accuracy_low": 100 * share.low, "accuracy_high": 100 * share.high}
    sizes = {"train_images": len(train.labels), "test_images": tested, "real_images": len(select.labels) + tested}
    firsts = [places[0] for places in classes]
    picture = sample_grid(names, list(references[firsts]), [outputs[first] for first in firsts])
    return Outcome(accuracy | values | sizes, {"samples": picture})


def _gain(groups: dict[str, list[Result]], label: str, baseline: str) -> Estimate | None:
    def accuracies(condition: str) -> dict[int, float]:
        return {result.params["seed"]: result.values["accuracy"] for result in groups.get(condition, ())}

    return paired(accuracies(label), accuracies(baseline))


def run(sweep: "Sweep", config: AugmentationConfig) -> Findings:
    recipe = in_the_field(sweep.recipe)
    method = Studied(recipe)
    names = recipe.metrics.names
    built = sweep.build([*method.up_to(method.shared), TRUNK])
    option, tried = config.axis(recipe)
    baselines = {added: label for added, label in LABELS.items() if added in ("nothing", *baselines_of([method.name]))}
    conditions: dict[str, Params] = {label: {"added": added, option: None} for added, label in baselines.items()}
    conditions |= {in_words({option: value}).capitalize(): {"added": GENERATED, option: value} for value in tried}
    trials = []
    sections = (*method.sections, "classify")
    for seed in range(recipe.seed, recipe.seed + config.seeds):
        seeded = replace(recipe, seed=seed)
        job = sweep.job(seeded, sweep.build_own(seeded, built) | {"trunk": built["trunk"]}, recipe.metrics.networks)
        trials += [
            Trial("augmentation", params | {"seed": seed}, job, _work, sections=sections)
            for params in conditions.values()
        ]
    scores = [names[kind] for kind in ("retention", "diversity", "frechet", "one_shot")]
    results = sweep.run(trials, ["accuracy", *scores])
    groups = {label: finished(results, **params) for label, params in conditions.items()}
    groups = {label: seeds for label, seeds in groups.items() if seeds}

    rows: dict[str, dict[str, Cell]] = {}
    for label, seeds in groups.items():
        values = [result.values for result in seeds]
        rows[label] = {
            "Added": label,
            "Seeds": str(len(seeds)),
            "accuracy": over_seeds(values, "accuracy").within(0, 100),
        }
        for column, baseline in (
            ("Over real only", "nothing"),
            ("Over crop+flip", "crop_flip"),
            ("Over TrivialAugment", "trivial"),
        ):
            gain = None if label == LABELS[baseline] else _gain(groups, label, LABELS[baseline])
            rows[label][column] = gain or ""
        rows[label] |= {name: over_seeds(values, name) for name in scores if name in values[0]}
    edits = {p[option]: label for label, p in conditions.items() if p["added"] == GENERATED and label in groups}

    def panel(name: str) -> tuple[dict[float, Estimate], dict[str, float]]:
        cells = {label: row.get(name) for label, row in rows.items()}
        means = {label: cell for label, cell in cells.items() if isinstance(cell, Estimate)}
        levels = {label: means[label].value if label in means else float("nan") for label in baselines.values()}
        return {value: means[label] for value, label in edits.items()}, levels

    _, baseline_levels = panel("accuracy")
    best = max(baseline_levels, key=lambda label: baseline_levels[label] if label in groups else -1)
    summary = []
    for label in edits.values():
        gain = _gain(groups, label, best)
        if gain:
            points = f"{text(gain)} points of accuracy over the best baseline ({best})"
            summary.append(f"{label} helps: {verdict(gain)}, {points}.")
    table = Table(list(rows.values()))
    first = finished(results)[0].values
    classifier = recipe.classify
    report = [
        Section(
            "Tables 3 to 6",
            f"A ResNet-18 from the seen classes is fine-tuned on up to {classifier.shots} real images of each unseen "
            f"class, with {classifier.added} added for each, and tested on {first['test_images']} others. Accuracy is "
            "in percent, and its gains are paired by seed. The other scores are of the added images, against "
            f"{first['real_images']} real ones. Among many values of {option}, one may seem to help by chance.",
            table,
            plots.along(option, {heading(name): panel(name) for name in ("accuracy", *scores[:2])}) if edits else None,
        ),
        Section("The published accuracies", "At 224 px, with no seeds or intervals.", published.tables_3_to_6()),
        Section("What was added", sheets={label: seeds[0].picture().read_bytes() for label, seeds in groups.items()}),
    ]
    return Findings(summary, report, table.files("table5"))
