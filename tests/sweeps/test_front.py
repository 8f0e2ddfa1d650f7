import pytest
from hypothesis import given
from hypothesis import strategies as st

from hae.errors import HaeError
from hae.recipes.generate import GenerateConfig
from pipeline.cluster.resources import Node
from sweeps.aim import Aim
from sweeps.execution.resources import Share, TrialsConfig, share_for
from sweeps.results.front import front, recommend, variety_at

POINTS = [(0.4, 0.3), (0.9, 0.1), (0.6, 0.05), (0.8, 0.2), (0.1, 0.25)]
shares = st.integers(0, 20).map(lambda n: n / 20)
points = st.lists(st.tuples(shares, shares), min_size=1, max_size=12)


@given(points)
def test_the_front_is_the_points_that_none_beats(points):
    unbeaten = {p for p in points if not any(q != p and q[0] >= p[0] and q[1] >= p[1] for q in points)}
    assert [points[place] for place in front(points)] == sorted(unbeaten, reverse=True)


@pytest.mark.parametrize(
    ("retention", "chosen", "score"), [(0.8, 3, 0.2), (0.6, 3, 0.25), (0.2, 0, 0.3), (0.95, 1, -0.05)]
)
def test_the_most_variety_at_a_retention(retention, chosen, score):
    assert recommend(POINTS, retention) == chosen
    assert variety_at(POINTS, retention) == pytest.approx(score)


def test_the_warp_aims_at_a_share_of_the_references_retention_unless_one_is_named():
    warp = GenerateConfig("warp", keep=0.75)
    assert [Aim.of(asked, warp).given(0.5) for asked in (None, 0, 0.8)] == [0.375, 0, 0.8]
    assert Aim.of(None, GenerateConfig()).given(0.9) == 0.5
    assert Aim(None, 1).given(2 / 3) <= 2 / 3


@given(points, shares, shares)
def test_asking_for_more_retention_never_raises_the_score(points, one, other):
    assert variety_at(points, max(one, other)) <= variety_at(points, min(one, other)) + 1e-12


@pytest.mark.parametrize(
    ("config", "gpus", "trials", "expected"),
    [
        (TrialsConfig(), 0.25, 28, Share(4, 0.25)),
        (TrialsConfig(), 1, 28, Share(16, 1)),
        (TrialsConfig(gpus=0.4), 1, 28, Share(8, 0.4)),
        (TrialsConfig(gpus=0.5), 0, 100, Share(1, 0)),
        (TrialsConfig(at_once=4), 0, 100, Share(8, 0)),
        (TrialsConfig(cpus=3), 0, 1, Share(3, 0)),
    ],
)
def test_trials_share_the_gpus_and_cpus_that_there_are(config, gpus, trials, expected):
    assert share_for(config, gpus, [Node("head", "", 4, 0), Node("worker", "", 32, 2)], trials) == expected


def test_a_trial_that_fits_no_node_is_refused():
    with pytest.raises(HaeError, match=r"lower --trials\.cpus"):
        share_for(TrialsConfig(cpus=3), 0, [Node("a", "", 2, 0), Node("b", "", 2, 0)], 1)
