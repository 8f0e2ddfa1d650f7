"""Each measure, on data whose answer is known."""

import math

import pytest
import torch
from torch.testing import assert_close

from hae import geometry
from hae.errors import HaeError
from hae.geometry.distances import euclidean_distances
from hae.methods.geodesic.networks.layers import blur
from hae.seeding import stream
from tests.hae.geometry.test_geodesics import cylinder, polar, sphere


def normal(*shape):
    return torch.randn(*shape, generator=stream(*shape), dtype=torch.float64)


def on_a_line(*places):
    return euclidean_distances(torch.tensor(places)[:, None])


def test_the_spheres_metric_and_spectrum():
    points = torch.tensor([[0.3, 1.0], [1.2, -2.0]], dtype=torch.float64)
    scales = torch.stack([torch.ones(2), points[:, 0].sin()], 1)
    assert_close(geometry.pullback_metric(sphere, points), torch.diag_embed(scales.square()))
    assert_close(geometry.jacobian_spectrum(sphere, points, batch=1), scales)


def test_the_metric_needs_no_forward_mode():
    def decode(p):
        return blur(p.view(-1, 1, 3, 3), 2)

    columns = decode(torch.eye(9)).flatten(1)
    with torch.inference_mode():
        assert_close(geometry.pullback_metric(decode, torch.ones(1, 9))[0], columns @ columns.T)


def test_relu_loses_a_rank_for_each_negative_input_and_elu_none():
    points = torch.tensor([[1.0, 1, 1, -1], [1, 1, -1, -1]])
    assert vars(geometry.jacobian_rank(torch.relu, points)) == {"value": 2.5, "null": 4}
    assert geometry.jacobian_rank(torch.nn.functional.elu, points).value == 4
    assert geometry.jacobian_rank(torch.nn.functional.elu, points, tolerance=0.5).value == 2.5


def test_a_cylinders_distances_are_those_of_its_plane_even_between_equal_points():
    points = normal(30, 2)[[0, *range(30)]] / 3
    found = geometry.pairwise_distances(cylinder, points, segments=32)
    assert_close(found.riemannian, found.euclidean, rtol=1e-3, atol=1e-9)
    assert geometry.residual_correlation(found).value == pytest.approx(0, abs=1e-6)


def test_a_graph_finds_the_shortcut_that_a_straight_line_misses():
    ends = torch.tensor([[1, 0], [1, math.pi / 2]])
    points = torch.cat([ends, geometry.geodesic(polar, ends[:1], ends[1:], 16).points[0, 1:-1]])
    for neighbours in (None, 2):
        found = geometry.pairwise_distances(polar, points, neighbours=neighbours)
        assert float(found.riemannian[0, 1]) == pytest.approx(math.sqrt(2), rel=2e-3)


@pytest.mark.parametrize("neighbours", [None, 8])
def test_a_flat_stretch_scores_a_correlation_that_its_null_explains_and_a_bend_does_not(neighbours):
    stretch, points = torch.logspace(0, 1, 6), normal(60, 6)
    flat, bent = (
        geometry.residual_correlation(geometry.pairwise_distances(decode, points, neighbours=neighbours))
        for decode in (lambda p: p * stretch, lambda p: (3 * p).tanh())
    )
    assert flat.value == pytest.approx(flat.null) and flat.value > 0.1
    assert bent.value > 1.5 * bent.null


def test_the_margin():
    found = geometry.normalised_margin(on_a_line(0, 1, 5, 7), "aabb")
    assert found.value == pytest.approx((4 / 5 + 3 / 4 + 2 / 4 + 4 / 6) / 4)
    assert found.null < 0


def test_the_f_score():
    # Two clusters of three hold 6 pairs, and the classes 7. Four pairs are in both.
    found = geometry.clustering_f_score(on_a_line(0, 1, 2, 10, 11, 12), "aaaabb")
    assert found.value == pytest.approx(2 * 4 / (6 + 7))
    labels = torch.arange(12).repeat(10)
    found = geometry.clustering_f_score(euclidean_distances(20 * normal(12, 5)[labels] + normal(120, 5)), labels)
    assert (found.value, found.null) == (1, pytest.approx(9 / 119, abs=0.015))


def test_tangent_angles_of_a_plane_a_circle_and_a_cloud():
    assert geometry.tangent_angles(normal(80, 2) @ normal(2, 7), dimensions=2).value == pytest.approx(0, abs=1e-4)
    turns = torch.stack([torch.ones(120), torch.arange(120) * math.tau / 120], 1)
    mean = 45 * 120 / 119  # No point is paired with itself.
    assert geometry.tangent_angles(polar(turns), neighbours=3, dimensions=1).value == pytest.approx(mean, abs=0.01)
    found = geometry.tangent_angles(turns * torch.tensor([2, 1]), polar, dimensions=1)
    assert (found.value, found.null) == (pytest.approx(mean, abs=0.01), 0)
    cloud = geometry.tangent_angles(normal(500, 16))
    assert (cloud.value, cloud.null) == pytest.approx((59, 59), abs=1.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: geometry.pairwise_distances(torch.sin, [[0], [1], [9], [10]], neighbours=1), "disconnected.* 2 parts"),
        (lambda: geometry.pairwise_distances(torch.sqrt, [[-1], [1]]), "is NaN"),
        (lambda: geometry.pullback_metric(torch.log, [[-1]]), "is NaN"),
        (lambda: geometry.pairwise_distances(torch.sin, normal(9000, 1), neighbours=3), "too many pairs for memory"),
        (lambda: geometry.pairwise_distances(torch.sin, normal(1500, 1)), "too many pairs for memory"),
        (lambda: geometry.pullback_metric(torch.sin, normal(1, 20000)), "for memory"),
        (lambda: geometry.normalised_margin(on_a_line(0, 1, 2), ["a", "a", "rose"]), "class rose has one image"),
        (lambda: geometry.normalised_margin(on_a_line(1, 1, 1, 1), "aabb"), "coincide"),
        (lambda: geometry.clustering_f_score(normal(4, 2), "aabb"), r"distances of shape \[4, 4\]"),
        (lambda: geometry.tangent_angles(normal(10, 8)), "neighbours must be between 6 and 10"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(HaeError, match=message):
        call()
