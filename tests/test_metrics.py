import os
import warnings
from unittest.mock import patch

import numpy as np
import pytest
import scipy.linalg
import torch
import torchvision
from torch.testing import assert_close

from hae.data.glyphs import render_glyph
from hae.data.images import to_pixels
from hae.errors import HaeError
from hae.metrics.baselines import crop_flip
from hae.metrics.classifier import ClassifyConfig, split_images
from hae.metrics.frechet import frechet_distance
from hae.metrics.scores import RetentionProbe, merit, pair_distances
from hae.networks import pretrained
from hae.networks.judges import Dinov2, Inception
from hae.networks.perceptual import _fold_batch_norms, perceptual_distance
from pipeline.tracking.registry import verdict


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("count", [5, 200])
def test_frechet_closed_forms_with_fewer_and_more_samples_than_features(count):
    a = torch.randn(count, 20, dtype=torch.float64)
    a -= a.mean(0)
    assert frechet_distance(a, a) == pytest.approx(0, abs=1e-9)
    assert frechet_distance(a, a + 2) == pytest.approx(4 * 20)
    assert frechet_distance(a, 3 * a) == pytest.approx((3 - 1) ** 2 * float(a.var(0).sum()))


def test_frechet_equals_the_matrix_square_root_formula():
    a, b = (torch.randn(n, 6, dtype=torch.float64) @ torch.randn(6, 6, dtype=torch.float64) for n in (50, 80))
    sa, sb = np.cov(a.numpy().T), np.cov(b.numpy().T)
    written = float((a.mean(0) - b.mean(0)).square().sum()) + np.trace(sa + sb - 2 * scipy.linalg.sqrtm(sa @ sb).real)
    assert frechet_distance(a, b) == pytest.approx(written)


def test_retention_is_the_share_that_stays_in_its_class():
    labels = torch.arange(3).repeat(20)
    probe = RetentionProbe(5 * torch.eye(3)[labels] + 0.1 * torch.randn(60, 3), labels)
    assert probe.retention(5 * torch.eye(3)[[0, 1, 2, 2]], torch.tensor([0, 1, 2, 0])) == 0.75


def test_diversity_never_pairs_outputs_of_different_references():
    copies = torch.arange(40, dtype=torch.uint8).view(40, 1, 1, 1, 1).expand(-1, 3, 3, 2, 2)
    distances = pair_distances(copies, lambda a, b: (a - b).abs().mean((1, 2, 3)), torch.device("cpu"))
    assert distances.tolist() == [0] * 40


@pytest.mark.parametrize(("mirror", "least", "most"), [(True, 0.3, 0.7), (False, 0, 0)])
def test_crop_flip_mirrors_only_where_it_may(mirror, least, most):
    ramp = (torch.arange(32) * 8).to(torch.uint8).expand(1, 3, 32, 32)
    rows = crop_flip(ramp, 100, mirror, 0)[0, :, 0, 0]
    assert least <= (rows[:, 0] > rows[:, -1]).float().mean() <= most
    assert len(rows.unique(dim=0)) > 10


def test_the_classifiers_image_splits_are_disjoint():
    parts = split_images([torch.arange(100), torch.arange(100, 108)], lambda rows: rows, ClassifyConfig(), 0)
    assert [part.labels.bincount().tolist() for part in parts] == [[10, 4], [15, 2], [15, 2]]
    assert len(torch.cat([part.pixels for part in parts]).unique()) == 48
    assert all(torch.equal(part.labels, (part.pixels >= 100).long()) for part in parts)


def test_neither_a_copy_nor_an_unrelated_image_can_become_champion():
    def tags(retention, diversity, data="same"):
        return {"hae.merit": repr(merit(retention, diversity, 10)), "hae.measured_on": data}

    champion = tags(0.3, 0.02)
    assert not verdict(tags(1.0, 0.0), champion)[0]
    assert not verdict(tags(0.1, 0.9), champion)[0]
    assert not verdict(champion, champion)[0]
    assert not verdict(tags(0.9, 0.9, "other"), champion)[0]
    assert verdict(tags(0.4, 0.02), champion)[0]


@pytest.mark.parametrize(("trunk", "net"), [("alexnet", "alex"), ("vgg16", "vgg")])
def test_lpips_equals_a_direct_call_on_stand_in_weights(tmp_path, trunk, net):
    import lpips

    with torch.device("meta"):
        stand_in = getattr(torchvision.models, trunk)()
    for parameter in stand_in.features.to_empty(device="cpu").parameters():
        parameter.data.normal_(0, 0.05)
    torch.save(stand_in.features.state_dict(prefix="features."), tmp_path / "trunk.pth")
    with patch.object(torchvision.models, trunk, return_value=stand_in), warnings.catch_warnings(action="ignore"):
        direct = lpips.LPIPS(net=net, verbose=False)
    a, b = torch.rand(2, 3, 3, 32, 32) * 2 - 1
    assert_close(perceptual_distance(trunk, tmp_path / "trunk.pth")(a, b), direct(a, b).flatten())


def test_inception_equals_clean_fids_own_path_on_stand_in_weights(tmp_path):
    from cleanfid import fid, inception_pytorch

    stand_in = torchvision.models.inception_v3(num_classes=1008, aux_logits=False, init_weights=False).state_dict()
    for weight in stand_in.values():
        if weight.ndim == 4:
            torch.nn.init.kaiming_normal_(weight)
    torch.save(stand_in, tmp_path / "inception.pth")
    images = [render_glyph(character, 0, 32) for character in "AB"]
    for index, image in enumerate(images):
        image.save(tmp_path / f"{index}.png")
    with patch.object(inception_pytorch, "load_state_dict_from_url", return_value=stand_in):
        net = inception_pytorch.InceptionV3(resize_input=False, normalize_input=False).eval()
    files = [str(tmp_path / f"{index}.png") for index in range(2)]
    direct = fid.get_files_features(
        files, lambda x: net((x - 128) / 128)[0].flatten(1), num_workers=0, device="cpu", mode="clean", verbose=False
    )
    with torch.no_grad():
        ours = Inception(tmp_path / "inception.pth")(to_pixels(images))
    assert_close(ours, torch.from_numpy(direct), atol=1e-3, rtol=1e-3)
    assert (ours[0] - ours[1]).norm() > 0.01 * ours[0].norm()


def test_dinov2_tells_characters_apart_across_typefaces():
    pixels = to_pixels(render_glyph(character, index, 32) for index in range(16) for character in "AOXE")
    features, labels = Dinov2(pretrained.download("dinov2"), 84)(pixels), torch.arange(4).repeat(16)
    assert RetentionProbe(features[:32], labels[:32]).retention(features[32:], labels[32:]) > 0.9


def test_folding_batch_norms_changes_nothing():
    net, x = pretrained.resnet18(pretrained.download("resnet18")), torch.randn(2, 3, 64, 64)
    before = net(x)
    _fold_batch_norms(net)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in net.modules())
    assert_close(net(x), before, atol=1e-3, rtol=1e-3)


def test_a_weights_file_never_runs_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": Trap()}, tmp_path / "trap.pth")
    with pytest.raises(HaeError, match="plain weights"):
        pretrained.read_weights(tmp_path / "trap.pth")
    assert not (tmp_path / "ran").exists()


def test_another_networks_file_is_refused_not_replaced_by_random_weights():
    with pytest.raises(HaeError, match="alexnet weights has no features"):
        perceptual_distance("alexnet", pretrained.download("resnet18"))
