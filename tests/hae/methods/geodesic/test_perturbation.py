import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from hae import ball
from hae.ball import step_angle
from hae.errors import HaeError
from hae.methods.geodesic.perturbation import interpolate, perturb
from hae.recipes.generate import GenerateConfig

X, Y = (torch.tensor(v, dtype=torch.float64) for v in ([0.9, 0, 0], [-0.3, 0.4, 0.1]))


@pytest.mark.parametrize(
    ("radius", "degrees"), [(6.2126, 12.56), (5.5, 25.8), (5, 43.2), (4.5, 74.7), (4, 180), (1, 180)]
)
def test_the_turn_of_step_8(radius, degrees):
    assert math.degrees(step_angle(radius, 8)) == pytest.approx(degrees, abs=0.06)


@given(st.floats(4.5, 6.21), st.floats(0, 8))
def test_an_output_is_at_the_radius_and_one_step_away(radius, step):
    out = perturb(X, Y, radius, step)
    assert float(ball.radius(out)) == pytest.approx(radius)
    assert float(ball.distance(ball.rescale(X, radius), out)) == pytest.approx(step, abs=1e-5)


@given(st.floats(1, 6.21), st.floats(0.3, 0.7))
def test_it_equals_walking_the_geodesic_and_pushing_out(radius, t):
    start, end = ball.rescale(X, radius), ball.rescale(Y, radius)
    walked = ball.rescale(ball._gyro().geodesic(X.new_tensor(t), start, end, k=X.new_tensor(-1.0)), radius)
    step = float(ball.distance(start, walked))
    assert_close(perturb(X, Y, radius, step), walked, atol=1e-6, rtol=0)


@pytest.mark.parametrize(("radius", "step"), [(2, 8), (6, 11.99), (6.21, 1e9)])
def test_a_step_that_cannot_be_reached_ends_at_the_partner(radius, step):
    assert_close(perturb(X, Y, radius, step), ball.rescale(Y, radius))


def test_a_partner_on_the_same_ray_changes_nothing():
    assert_close(perturb(X, X / 2, 6.21, 8), ball.rescale(X, 6.21))


def test_interpolation_joins_its_ends_in_equal_steps():
    path = interpolate(X, Y, 6, 5.0)
    assert_close(path[[0, -1]], ball.rescale(torch.stack([X, Y]), 5.0))
    steps = ball.distance(path[:-1], path[1:])
    assert_close(steps, steps[:1].expand(5))


@pytest.mark.parametrize("bad", [{"radius": 0}, {"radius": 6.3}, {"radius": math.nan}, {"step": -1}, {"method": "x"}])
def test_values_out_of_range_are_named(bad):
    with pytest.raises(HaeError, match=next(iter(bad))):
        GenerateConfig(**bad)
