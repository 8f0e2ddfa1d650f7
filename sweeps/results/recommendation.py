"""The setting that a study chose, set against today's default and the baselines."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hae.figures.sections import Cell, Section, Table
from hae.metrics.baselines import BASELINES
from hae.recipes.recipe import Recipe
from pipeline.pages.comparison import FEWEST_REFERENCES, is_comparable
from pipeline.pages.scores import NOT_COMPARABLE
from sweeps.execution.measuring import flat_scores
from sweeps.execution.trials import Result
from sweeps.results.findings import estimates
from sweeps.results.front import point

Values = Mapping[str, float]
# The same edit's diversity can differ by this much between a trial and the `metrics` stage.
ROUNDING = 1e-3


def above_chance(values: Values, names: Mapping[str, str], classes: float) -> bool:
    """Whether the whole interval of the retention lies above that of a guess."""
    retention = names["retention"]
    return values.get(f"{retention}_low", values[retention]) > 1 / classes


def usable(results: list[Result], names: Mapping[str, str]) -> list[Result]:
    """The trials whose outputs keep their validation class more often than chance."""
    return [result for result in results if above_chance(result.values, names, result.values["classes"])]


def nothing_recommended(method: str, results: list[Result], names: Mapping[str, str]) -> list[str]:
    highest = max(result.values[names["retention"]] for result in results)
    chance = 1 / results[0].values["classes"]
    return [
        f"Nothing is recommended for {method}: no trial clearly keeps the validation classes more often than chance. "
        f"The highest retention is {highest:.3f}, and chance is {chance:.3f}.",
        "No best.yaml is written, and no model is registered. Train for longer, try milder edits, or raise "
        "--generate.references for narrower intervals.",
    ]


def advice(values: Values, names: Mapping[str, str], retention: float) -> str:
    """A sentence on why an edit was chosen, from its validation scores."""
    kept, variety = point(values, names)
    if kept < retention:
        return f"No edit reaches a validation retention of {retention:g}. The chosen one comes nearest, at {kept:.3f}."
    return (
        f"Of the edits with a retention of {retention:g} or more on the validation classes, the chosen one is the most "
        f"diverse: retention {kept:.3f}, diversity {variety:.3f}."
    )


@dataclass(frozen=True)
class Recommendation:
    """A method's chosen setting.

    Attributes:
        model: The user's recipe, as it was before the study.
        scores: That recipe's `metrics` stage's result for the unseen classes.
        unseen: The chosen setting's scores on those classes.
    """

    method: str
    setting: str
    model: Recipe
    scores: dict[str, Any]
    unseen: Values

    @property
    def _names(self) -> dict[str, str]:
        return self.model.metrics.names

    @property
    def _rivals(self) -> dict[str, str]:
        """Labels, by the source's name in `scores`: today's default method, the studied one, and the baselines."""
        labels = {}
        for method in dict.fromkeys([self.model.generate.method, self.method]):
            role = "Today's default" if method == self.model.generate.method else "Today's setting"
            edit = str(self.model.generate.edit(method))
            labels[method] = f"{role} ({method} at {edit})" if edit else f"{role} ({method})"
        return {source: label for source, label in (labels | BASELINES).items() if source in self.scores["scores"]}

    def _in_words(self, values: Values) -> str:
        return "retention {:.3f}, diversity {:.3f}".format(*point(values, self._names))

    def _beats_it(self, source: str) -> bool:
        theirs = point(self.scores["scores"][source], self._names)
        ours = point(self.unseen, self._names)
        return theirs[0] >= ours[0] and theirs[1] > ours[1] + ROUNDING

    def _headline(self) -> str:
        classes = self.scores["classes"]
        if not above_chance(self.unseen, self._names, classes):
            failure = f"its retention is not clearly above chance, which is {1 / classes:.3f}"
        else:
            winners = [label for source, label in self._rivals.items() if self._beats_it(source)]
            if not winners:
                return f"Recommended for {self.method}: {self.setting}."
            failure = f"it is beaten on both scores by: {'; '.join(winners)}"
        return (
            f"Not recommended: the best that was found for {self.method} is {self.setting}, "
            f"but on the unseen classes {failure}."
        )

    def summary(self) -> list[str]:
        lines = [self._headline(), f"On the unseen classes it has {self._in_words(self.unseen)}. Higher is better."]
        for source, label in self._rivals.items():
            if source not in ("copy", "inversion"):  # They have no diversity.
                lines.append(f"{label} has {self._in_words(self.scores['scores'][source])}.")
        if self.scores["references"] < FEWEST_REFERENCES:
            lines.append(f"With {self.scores['references']} references, these figures are only a rough guide.")
        return lines

    def section(self) -> Section:
        scores = self.scores["scores"]

        def row(label: str, values: Values) -> dict[str, Cell]:
            return {"Outputs": label, **estimates(values, list(self._names.values())), "Images": str(values["images"])}

        rows = [row(f"Chosen ({self.method} at {self.setting})", self.unseen)]
        for source, label in self._rivals.items():
            left_out = {
                name: NOT_COMPARABLE for name in self._names.values() if not is_comparable(scores, source, name)
            }
            rows.append(row(label, flat_scores(scores[source])) | left_out)
        text = (
            "These took no part in the choice: {classes} classes, {references} references and {real_images} other "
            "real images. An arrow points the better way."
        )
        return Section("On the unseen classes", text.format_map(self.scores), Table(rows, [0]))
