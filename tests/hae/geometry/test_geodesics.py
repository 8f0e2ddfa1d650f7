import math
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import hae
from hae.errors import HaeError
from hae.geometry import geodesic, path_length
from hae.seeding import seeded

A = torch.tensor([[3.0, 0.1], [1.0, 0.2], [-2.0, 0.0]])


def polar(p):
    return p[:, :1] * torch.stack([p[:, 1].cos(), p[:, 1].sin()], 1)


def sphere(p):
    return torch.cat([polar(torch.stack([p[:, 0].sin(), p[:, 1]], 1)), p[:, :1].cos()], 1)


def cylinder(p):
    return torch.stack([p[:, 0].cos(), p[:, 0].sin(), p[:, 1]], 1)


CASES = {
    "linear": (lambda p: p @ A.T.to(p), (0, 1), (2, -3), float((A @ torch.tensor([2.0, -4])).norm())),
    "polar": (polar, (1, 0), (1, math.pi / 2), math.sqrt(2)),
    "stretched": (lambda p: polar(p * p.new_tensor([1, 1000])), (1, 0), (1, math.pi / 2000), math.sqrt(2)),
    "sphere": (sphere, (math.pi / 4, 0), (math.pi / 4, math.pi / 2), math.pi / 3),
    "cylinder": (cylinder, (0, 0), (math.pi / 2, 1), math.hypot(math.pi / 2, 1)),
    "leaky": (lambda p: F.leaky_relu(p, 0.2, inplace=True), (-1, 2), (2, -1), 2.2 * math.sqrt(2)),
}


def solve(case, dtype=torch.float32, **options):
    decode, start, end, _ = CASES[case]
    return hae.geometry.geodesic(
        decode, torch.tensor([start], dtype=dtype), torch.tensor([end], dtype=dtype), **options
    )


@pytest.fixture
def network():
    with seeded("decoder"):
        layers = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 12), nn.Unflatten(1, (3, 4)))
        return layers.double(), *(2 * torch.randn(2, 6, 4, dtype=torch.float64))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("case", CASES)
def test_closed_forms(case, dtype):
    found = solve(case, dtype)
    assert float(found.length) == pytest.approx(CASES[case][3], rel=2e-4)
    assert found.converged.all()
    assert_close(found.points[0, [0, -1]], torch.tensor(CASES[case][1:3], dtype=dtype), atol=0, rtol=0)
    assert found.points.shape == (1, 33, 2)


def test_the_spheres_error_falls_fourfold_as_segments_double():
    errors = [math.pi / 3 - float(solve("sphere", torch.float64, segments=n).length) for n in (8, 16, 32, 64, 128)]
    assert [a / b for a, b in pairwise(errors)] == pytest.approx([4] * 4, rel=0.02)


def test_a_path_that_is_cut_off_has_not_converged():
    found = solve("polar", iterations=0)
    assert not found.converged.any()
    assert float(found.length) == pytest.approx(math.pi / 2, rel=1e-3)


def test_a_jump_has_not_converged():
    found = geodesic(lambda p: p + 10 * (p > 0.4), torch.zeros(1, 1), torch.ones(1, 1))
    assert not found.converged.any()


def test_paths_are_shorter_than_lines_and_depend_neither_on_each_other_nor_on_the_batch(network):
    decode, start, end = network
    found = geodesic(decode, start, end, 12)
    assert found.converged.all()
    assert (found.length < path_length(decode, torch.stack([start, end], 1), 12)).all()
    assert (found.length >= (decode(start) - decode(end)).flatten(1).norm(dim=1)).all()
    assert_close(found.length, path_length(decode, found.points))
    assert all(weight.grad is None for weight in decode.parameters())

    sizes = []
    with torch.inference_mode():
        alone = geodesic(lambda p: sizes.append(len(p)) or decode(p), start[3:4].clone(), end[3:4].clone(), 12, batch=5)
    assert_close(alone.points, found.points[3:4], atol=1e-6, rtol=0)
    assert max(sizes) == 5


@pytest.mark.parametrize("segments", [1, 2, 9])
def test_equal_ends_and_few_segments(segments):
    found = geodesic(polar, [[1, 0], [1, 0]], [[1, 0], [2, 0]], segments)
    assert_close(found.length, torch.tensor([0.0, 1]))
    assert found.converged.all()


def test_a_step_that_leaves_the_decoders_domain_is_shortened():
    least = []
    found = geodesic(lambda p: least.append(p.detach().min()) or p.log(), [[0.2, 9]], [[9, 0.2]])
    assert min(least) < 0
    assert float(found.length) == pytest.approx(math.sqrt(2) * math.log(45), rel=1e-3)


@pytest.mark.parametrize(
    ("decode", "start", "message"),
    [
        (torch.sqrt, -torch.ones(1, 2), "decoder .* is NaN"),
        (torch.detach, torch.zeros(1, 2), "passes no gradient"),
        (lambda p: (p, p), torch.zeros(1, 2), "must return a tensor"),
        (torch.Tensor.bfloat16, torch.zeros(1, 2), "too coarse"),
        (nn.BatchNorm1d(2), torch.zeros(1, 2), "evaluation mode"),
        (torch.sum, torch.zeros(1, 2), "must return a tensor"),
        (polar, torch.zeros(2), r"start must have shape \[B, d\]"),
        (polar, torch.full((1, 2), math.nan), "start holds NaN"),
        (polar, torch.zeros(1, 1).expand(3000, 3000), "too many pairs for memory"),
    ],
)
def test_bad_input_is_named(decode, start, message):
    with pytest.raises(HaeError, match=message):
        geodesic(decode, start, torch.ones(1).expand(start.shape))
