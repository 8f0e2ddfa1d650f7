"""What a study says of the setting that it chose, and of the stages that it builds."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from hae.configs import with_settings
from hae.recipes.presets import SMOKE
from sweeps.results.recommendation import Recommendation, usable
from tests.helpers import only

NAMES = SMOKE.metrics.names


def scored(retention, diversity):
    return {NAMES["retention"]: retention, f"{NAMES['retention']}_low": retention - 0.1, NAMES["diversity"]: diversity}


@pytest.mark.parametrize(
    ("unseen", "start", "end"),
    [
        (scored(0.8, 0.4), "Recommended for geodesic: radius 5.", ""),
        (scored(0.6, 0.25), "Not recommended", "beaten on both scores by: Crop+flip."),
        (scored(0.6, 0.1), "Not recommended", "by: Today's default (warp at keep 0.9); Crop+flip."),
        (scored(0.15, 0.9), "Not recommended", "not clearly above chance, which is 0.100."),
    ],
)
def test_the_first_line_admits_a_failure_on_the_unseen_classes(unseen, start, end):
    rivals = {"copy": scored(1, 0), "warp": scored(0.92, 0.2), "crop_flip": scored(0.7, 0.3)}
    scores = {"classes": 10, "references": 20, "scores": rivals}
    first, *rest = Recommendation("geodesic", "radius 5", SMOKE, scores, unseen).summary()
    assert first.startswith(start)
    assert first.endswith(end)
    assert rest[1:] == [
        "Today's default (warp at keep 0.9) has retention 0.920, diversity 0.200.",
        "Crop+flip has retention 0.700, diversity 0.300.",
    ]


def test_a_trial_whose_interval_reaches_chance_is_never_chosen():
    lucky, skilled = (SimpleNamespace(values=scored(retention, 1) | {"classes": 2}) for retention in (0.55, 0.65))
    assert usable([lucky, skilled], NAMES) == [skilled]


def test_the_reason_for_a_build_is_short_and_names_only_what_changed(built):
    plan = built.plan("generate")
    reason = replace(plan, recipe=only(SMOKE, "geodesic")).reason()
    assert reason == "it no longer covers calibrate, warp; generate.method was warp, now geodesic"
    many = {f"hae.{name}": 0.123 for name in ("lambda1", "lambda2", "lambda3", "lr")} | {"psp.lr": 0.1, "seed": 5}
    assert replace(plan, recipe=with_settings(SMOKE, many)).reason().endswith("; and 2 more")
