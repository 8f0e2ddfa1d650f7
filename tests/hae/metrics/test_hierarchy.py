import pytest
import torch

from hae.metrics.hierarchy import HierarchyProbe, clustering_agreement, half_radius, nearest_shares_parent

PARENTS, LABELS = torch.tensor([0, 0, 1, 1, 2, 2]), torch.arange(6).repeat_interleave(10)


def features(parent, own):
    """With so much of a direction for each parent, and of one for each class."""
    noise = torch.randn(60, 9, generator=torch.Generator().manual_seed(0))
    return torch.cat([parent * torch.eye(3)[PARENTS[LABELS]], own * torch.eye(6)[LABELS]], 1) + 0.1 * noise


@pytest.mark.parametrize("score", [nearest_shares_parent, clustering_agreement])
def test_only_a_space_that_groups_siblings_finds_the_parents(score):
    distances = torch.cdist(points := features(5, 5), points)
    assert score(distances, LABELS, PARENTS) == 1
    assert score(distances, LABELS, torch.tensor([0, 1, 2, 0, 1, 2])) <= 0


def test_the_probe_scores_class_and_parent_apart():
    probe = HierarchyProbe(features(5, 5).split(10), PARENTS)
    assert probe.above_chance(features(5, 5), LABELS) == {"class": 1, "parent": 1}
    assert probe.above_chance(features(5, 0), LABELS) == {"class": pytest.approx(0, abs=0.3), "parent": 1}
    assert probe.above_chance(torch.zeros(60, 9), LABELS) == pytest.approx({"class": 0, "parent": 0}, abs=1e-6)


def test_the_half_radius_is_the_first_crossing():
    assert half_radius([6, 4, 2, 0], [0.8, 0.6, 0.2, 0]) == pytest.approx(3)
    assert half_radius([6, 4, 2, 0], [0.8, 0, 0.8, 0]) == pytest.approx(5)
    assert half_radius([6, 4, 2, 0], [-0.1, 0.3, -0.2, 0]) is None
