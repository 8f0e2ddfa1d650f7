import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from hae import ball
from hae.methods.geodesic.networks.autoencoder import Autoencoder, AutoencoderConfig


@st.composite
def points(draw, most=ball.BOUNDARY):
    direction = torch.randn(
        8, generator=torch.Generator().manual_seed(draw(st.integers(0, 10**6))), dtype=torch.float64
    )
    return direction / direction.norm() * math.tanh(draw(st.floats(0.01, most)) / 2)


@given(points())
def test_exp_undoes_log(z):
    assert_close(ball.exp0(ball.log0(z)), z)
    assert_close(ball.radius(z), 2 * ball.log0(z).norm())


@given(points(), points())
def test_addition_cancels_on_the_left(x, y):
    assert_close(ball.add(-x, ball.add(x, y)), y, atol=1e-6, rtol=0)


@given(points(), points())
def test_distance_is_equation_2(x, y):
    written = torch.acosh(1 + 2 * (x - y).square().sum() / ((1 - x @ x) * (1 - y @ y)))
    assert_close(ball.distance(x, y), written, atol=1e-5, rtol=1e-6)


@given(points(3), points(3), points(3))
def test_addition_is_an_isometry(a, x, y):
    assert_close(ball.distance(ball.add(a, x), ball.add(a, y)), ball.distance(x, y), atol=1e-6, rtol=1e-6)


@given(points(), st.floats(0.01, ball.BOUNDARY))
def test_rescaling_sets_the_radius_and_keeps_the_direction(z, radius):
    moved = ball.rescale(z, radius)
    assert float(ball.radius(moved)) == pytest.approx(radius)
    assert float(torch.cosine_similarity(moved, z, 0)) == pytest.approx(1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_rim_is_the_papers_in_any_precision(dtype):
    assert float(ball.radius(ball.project(torch.ones(4, dtype=dtype)))) == pytest.approx(6.2126, abs=1e-4)


@given(st.integers(0, 1000), st.sampled_from([0, 1e-20, 1, 1e3, 1e6]), st.sampled_from([0, 0.25, 10]))
def test_gradients_are_finite_from_the_centre_to_beyond_the_rim(seed, scale, spread):
    torch.manual_seed(seed)
    layer, classifier = ball.MobiusLinear(64), ball.HyperbolicMlr(64, 5)
    layer.bias.data = ball.exp0(torch.randn(64) * spread)
    classifier.offsets.data = torch.randn(5, 64) * spread
    v = (torch.randn(6, 64) * scale).requires_grad_()
    z = layer(v)
    (classifier(z).logsumexp(1).sum() + ball.log0(z).sum()).backward()
    assert (ball.radius(z) <= ball.BOUNDARY + 1e-3).all()
    assert all(t.grad.isfinite().all() for t in (v, *layer.parameters(), *classifier.parameters()))


@given(points(2))
def test_the_mobius_layer_is_a_mobius_product_and_sum(x):
    torch.manual_seed(0)
    layer = ball.MobiusLinear(8).double()
    layer.weight.data *= 20
    layer.bias.data = torch.full((8,), 0.1, dtype=torch.float64)
    mapped = layer.weight @ x
    product = torch.tanh(mapped.norm() / x.norm() * torch.atanh(x.norm())) * mapped / mapped.norm()
    assert_close(layer(ball.log0(x)[None])[0], ball.add(product, layer.bias))


def equation_6(x, p, a):
    u = ((1 - 2 * p @ x + x @ x) * -p + (1 - p @ p) * x) / (1 - 2 * p @ x + (p @ p) * (x @ x))
    return 2 / (1 - p @ p) * a.norm() * torch.asinh(2 * (u @ a) / ((1 - u @ u) * a.norm()))


@given(points())
def test_the_classifier_is_equation_6(z):
    torch.manual_seed(0)
    classifier = ball.HyperbolicMlr(8, 4).double().requires_grad_(False)
    planes = zip(ball.exp0(classifier.offsets), classifier.normals, strict=True)
    written = torch.stack([equation_6(z, p, a * (1 - p @ p)) for p, a in planes])
    assert_close(classifier(z[None])[0], written)
    assert_close(classifier.float()(z[None].float())[0], written.float(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("curvature", [0.25, 3.0])
def test_another_curvature_is_geoopts_ball_of_that_curvature(curvature):
    torch.manual_seed(0)
    network = Autoencoder(AutoencoderConfig((4,), (2,), (2,), curvature=curvature), 8, 3).double()
    network.to_code.weight.data.normal_(0, 0.3)
    network.to_code.bias.data.normal_(0, 0.1)
    k, w_plus = torch.tensor(-curvature, dtype=torch.float64), torch.randn(5, 8, 3, dtype=torch.float64)
    v = torch.cat(
        [f(part) for f, part in zip(network.encoders, w_plus.flatten(1).split(network.inputs, 1), strict=True)], 1
    )
    gyro = ball._gyro()
    moved = gyro.mobius_matvec(network.to_code.weight, gyro.expmap0(v, k=k), k=k)
    z = gyro.project(gyro.mobius_add(moved, network.to_code.bias / curvature**0.5, k=k), k=k, eps=ball.MARGIN)
    assert_close(network.encode(w_plus), z * curvature**0.5)
    tangents = gyro.logmap0(z, k=k).split(network.shares, 1)
    decoded = torch.cat([f(part) for f, part in zip(network.decoders, tangents, strict=True)], 1)
    assert_close(network.decode(network.encode(w_plus)).flatten(1), decoded)
