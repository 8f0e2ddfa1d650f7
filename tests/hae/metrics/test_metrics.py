import hashlib
import os
import warnings
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import torch
import torchvision
from torch.testing import assert_close

from hae.data.glyphs import render_glyph
from hae.data.images import to_pixels
from hae.errors import HaeError
from hae.intervals import jackknife, mean_of, share_of
from hae.metrics import distribution, frechet
from hae.metrics.baselines import crop_flip
from hae.metrics.classifier import ClassifyConfig, split_images
from hae.metrics.diversity import mean_pair_distance
from hae.metrics.probe import LinearProbe
from hae.metrics.protocol import MetricsConfig
from hae.metrics.scores import Evaluator, merit
from hae.networks import pretrained
from hae.networks.extractors import Dinov2, Inception
from hae.networks.perceptual import _fold_batch_norms, perceptual_distance
from pipeline.tracking.registry import verdict


def gaussian(features):
    (moments := frechet.Moments(1)).add(features, torch.zeros(len(features), dtype=torch.long))
    return moments.gaussian()


def frechet_distance(a, b):
    return frechet.frechet_distance(gaussian(a), gaussian(b))


def compare(made, sources, real, batch=1000):
    parts = distribution.parts_for(int(sources.max()) + 1)
    return distribution.compare(made.split(batch), sources, distribution.real_set(real.split(batch), len(real), parts))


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
    probe = LinearProbe(5 * torch.eye(3)[labels] + 0.1 * torch.randn(60, 3), labels)
    assert probe.kept(5 * torch.eye(3)[[0, 1, 2, 2]], 2).tolist() == [False, False, True, True]


def test_only_the_fields_protocol_pairs_outputs_of_different_references():
    copies = [pixels.expand(3, -1, -1, -1) for pixels in to_pixels(render_glyph("A", i, 32) for i in range(2))]
    evaluator = Evaluator(MetricsConfig("dinov2", "resnet18", 14), pretrained.download, torch.device("cpu"))
    standard = evaluator.measure(copies)
    assert (standard.spreads, standard.pairs) == (pytest.approx([0, 0], abs=1e-9), 6)
    evaluator.config = replace(evaluator.config, protocol="field-lite")
    field = evaluator.measure(copies)
    assert (len(field.spreads), field.pairs) == (1, 15)
    assert field.spreads[0] > 0.01
    assert evaluator.measure([each[:1] for each in copies], [3, 3]).spreads == pytest.approx(field.spreads)


def test_one_pass_gives_the_mean_over_all_pairs(monkeypatch):
    monkeypatch.setattr("hae.metrics.diversity.PIXELS_PER_BATCH", 2 * 32 * 32)
    distance, images = (
        perceptual_distance("resnet18", pretrained.download("resnet18")),
        torch.rand(5, 3, 32, 32) * 2 - 1,
    )
    first, second = torch.combinations(torch.arange(5)).T
    assert mean_pair_distance(distance, images) == pytest.approx(
        float(distance(images[first], images[second]).mean()), 1e-3
    )


def test_kid_equals_clean_fids():
    from cleanfid.fid import kernel_distance

    made, real = torch.randn(40, 8, dtype=torch.float64) + 0.5, torch.randn(40, 8, dtype=torch.float64)
    direct = kernel_distance(real.numpy(), made.numpy(), num_subsets=1)
    assert compare(made, torch.arange(40), real)["kernel"][0].value == pytest.approx(direct)


@pytest.mark.parametrize("width", [4, 64, 300])
def test_batches_change_no_score_and_an_interval_is_that_of_leaving_each_part_out(width, monkeypatch):
    monkeypatch.setattr(distribution, "BLOCK", 16)
    made, real, sources = torch.randn(60, width) + 5.2, torch.randn(100, width) + 5, torch.arange(60) // 2
    real[:, 0] = 0  # A singular covariance.
    found, parts = compare(made, sources, real, batch=7), torch.arange(100) % 10
    without = [compare(made[sources % 10 != part], torch.arange(54), real[parts != part]) for part in range(10)]
    for name, (estimate, *_) in found.items():
        expected = jackknife(compare(made, sources, real)[name][0].value, [each[name][0].value for each in without])
        expected = expected.within(0, 1) if name in ("precision", "recall") else expected
        assert estimate.value == pytest.approx(expected.value, rel=1e-5)
        if expected.high > expected.low:
            assert estimate.high == pytest.approx(expected.high, rel=1e-5)
        assert estimate.high > estimate.low


def test_precision_sees_strays_and_recall_sees_a_missing_mode():
    near, far = torch.randn(300, 2), torch.randn(100, 2) + 50
    strays = compare(torch.cat([near[:100], far]), torch.arange(200), near[100:])
    assert (strays["precision"][0].value, strays["recall"][0].value) == pytest.approx((0.5, 1), abs=0.07)
    missing = compare(near[:200], torch.arange(200), torch.cat([near[200:], far]))
    assert (missing["precision"][0].value, missing["recall"][0].value) == pytest.approx((1, 0.5), abs=0.07)


def test_intervals_hold_the_truth_though_a_references_outputs_are_alike():
    covered = {"mean": 0, "share": 0, "kernel": 0}
    for _ in range(100):
        references = torch.randn(30, 1, 2)
        made = (references + 0.1 * torch.randn(30, 8, 2)) / 1.01**0.5
        found = {
            "mean": (mean_of(made[..., 0].mean(1).tolist()), 0),
            "share": (share_of((made[..., 0] > 0).sum(1).tolist(), [8] * 30), 0.5),
            "kernel": (compare(made.flatten(0, 1), torch.arange(240) // 8, torch.randn(40, 2))["kernel"][0], 0),
        }
        for name, (estimate, truth) in found.items():
            covered[name] += estimate.low <= truth <= estimate.high
    assert min(covered.values()) >= 88, covered
    assert max(covered["mean"], covered["share"]) < 100, covered


def test_independent_tries_get_wilsons_interval_and_a_full_score_keeps_some_doubt():
    wilson, found = (
        scipy.stats.binomtest(70, 100).proportion_ci(method="wilson"),
        share_of([1] * 70 + [0] * 30, [1] * 100),
    )
    assert (found.low, found.high) == pytest.approx(tuple(wilson), abs=1e-3)
    assert share_of([8] * 10, [8] * 10).low == pytest.approx(
        scipy.stats.binomtest(10, 10).proportion_ci(method="wilson").low
    )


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


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """Seeded files in the published layouts, and the lpips package's own distances on the same trunks."""
    import lpips

    torch.manual_seed(0)
    files, direct = (
        {name: tmp_path_factory.mktemp(name) / "weights.pth" for name in ("alexnet", "vgg16", "inception")},
        {},
    )
    for trunk, net in (("alexnet", "alex"), ("vgg16", "vgg")):
        with torch.device("meta"):
            stand_in = getattr(torchvision.models, trunk)()
        for parameter in stand_in.features.to_empty(device="cpu").parameters():
            parameter.data.normal_(0, 0.05)
        torch.save(stand_in.features.state_dict(prefix="features."), files[trunk])
        with patch.object(torchvision.models, trunk, return_value=stand_in), warnings.catch_warnings(action="ignore"):
            direct[trunk] = lpips.LPIPS(net=net, verbose=False).requires_grad_(False)
    inception = torchvision.models.inception_v3(num_classes=1008, aux_logits=False, init_weights=False).state_dict()
    for weight in inception.values():
        if weight.ndim == 4:
            torch.nn.init.kaiming_normal_(weight)
    torch.save(inception, files["inception"])
    return files, direct


@pytest.mark.parametrize("trunk", ["alexnet", "vgg16"])
def test_lpips_equals_a_direct_call_on_stand_in_weights(stand_ins, trunk):
    files, direct = stand_ins
    ours, (a, b) = perceptual_distance(trunk, files[trunk]), torch.rand(2, 3, 3, 32, 32) * 2 - 1
    assert_close(ours(a, b), direct[trunk](a, b).flatten())
    assert mean_pair_distance(ours, a) == pytest.approx(float(direct[trunk](a, a.roll(1, 0)).mean()), 1e-4)


def test_lpips_loads_from_a_file_in_silence_frozen_and_is_never_negative(stand_ins, monkeypatch):
    monkeypatch.setattr("torch.hub.download_url_to_file", lambda *_, **__: pytest.fail("it downloaded"))
    with warnings.catch_warnings(action="error"):
        distance = perceptual_distance("alexnet", stand_ins[0]["alexnet"])
    assert not any(p.requires_grad for p in distance.parameters())
    assert not any(module.training for module in distance.modules())
    assert all((p >= 0).all() for p in distance.metric.lins.parameters())
    a, b = torch.rand(2, 3, 3, 32, 32) * 2 - 1
    assert distance(a, a).tolist() == [0] * 3 and (distance(a, b) > 0).all()


@pytest.mark.parametrize("trunk", ["alexnet", "resnet18"])
def test_features_that_are_all_zero_give_finite_gradients(stand_ins, trunk):
    distance = perceptual_distance(trunk, stand_ins[0].get(trunk) or pretrained.download(trunk))
    net = distance.metric.net if trunk == "alexnet" else distance
    [layer for layer in net.modules() if isinstance(layer, torch.nn.Conv2d)][-1].bias.fill_(-1e6)
    a, b = torch.rand(2, 2, 3, 32, 32) * 2 - 1
    assert not (net(a) if trunk == "alexnet" else net.features(a))[-1].any()
    distance(a.requires_grad_(), b).sum().backward()
    assert a.grad.isfinite().all() and a.grad.any()


def test_the_fields_protocol_equals_direct_calls_with_their_quirks(stand_ins, tmp_path):
    from cleanfid import features, fid, inception_pytorch

    files, direct_lpips = stand_ins
    images = [render_glyph(character, 0, 64) for character in "ABC"]
    for index, image in enumerate(images):
        image.save(tmp_path / f"{index}.png")
    config = MetricsConfig(judge_size=14, protocol="field")
    measured = Evaluator(
        config, lambda name: files.get(name) or pretrained.download(name), torch.device("cpu")
    ).measure(to_pixels(images).split([2, 1]))
    assert [config.names[kind] for kind in ("frechet", "diversity")] == ["fid_legacy", "diversity_lpips_vgg_field"]

    local = patch.object(inception_pytorch, "load_state_dict_from_url", return_value=torch.load(files["inception"]))
    with local, warnings.catch_warnings(action="ignore"):
        net = features.build_feature_extractor("legacy_pytorch", torch.device("cpu"), use_dataparallel=False)
        names = [str(tmp_path / f"{index}.png") for index in range(3)]
        direct = fid.get_files_features(names, net, num_workers=0, device="cpu", mode="legacy_pytorch", verbose=False)
    assert_close(measured.features["inception"], torch.from_numpy(direct), atol=1e-3, rtol=1e-3)

    # Halving with no antialiasing averages each square of four pixels.
    small = (torch.nn.functional.avg_pool2d(to_pixels(images).float(), 2) + 0.5).floor() / 127.5 - 1
    quirky, plain = (
        direct_lpips["vgg16"](small[[0, 0, 1]], small[[1, 2, 2]], normalize=n).mean() for n in (True, False)
    )
    assert measured.spreads == pytest.approx([float(quirky)], 1e-4)
    assert measured.spreads != pytest.approx([float(plain)], 1e-3)


def test_inception_equals_clean_fids_own_path_on_stand_in_weights(stand_ins, tmp_path):
    from cleanfid import fid, inception_pytorch

    file = stand_ins[0]["inception"]
    images = [render_glyph(character, 0, 32) for character in "AB"]
    for index, image in enumerate(images):
        image.save(tmp_path / f"{index}.png")
    with patch.object(inception_pytorch, "load_state_dict_from_url", return_value=torch.load(file)):
        net = inception_pytorch.InceptionV3(resize_input=False, normalize_input=False).eval()
    files = [str(tmp_path / f"{index}.png") for index in range(2)]
    direct = fid.get_files_features(
        files, lambda x: net((x - 128) / 128)[0].flatten(1), num_workers=0, device="cpu", mode="clean", verbose=False
    )
    with torch.no_grad():
        ours = Inception(file)(to_pixels(images))
    assert_close(ours, torch.from_numpy(direct), atol=1e-3, rtol=1e-3)
    assert (ours[0] - ours[1]).norm() > 0.01 * ours[0].norm()


def test_dinov2_tells_characters_apart_across_typefaces():
    pixels = to_pixels(render_glyph(character, index, 32) for index in range(16) for character in "AOXE")
    features, labels = Dinov2(pretrained.download("dinov2"), 84)(pixels), torch.arange(4).repeat(16)
    probe = LinearProbe(features[:32], labels[:32])
    assert sum(probe.kept(features[32 + label :: 4], label).sum() for label in range(4)) > 0.9 * 32


def test_folding_batch_norms_changes_nothing():
    net, x = pretrained.resnet18(pretrained.download("resnet18")), torch.randn(2, 3, 64, 64)
    before = net(x)
    _fold_batch_norms(net)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in net.modules())
    assert_close(net(x), before, atol=1e-3, rtol=1e-3)


def test_a_download_that_broke_off_is_neither_kept_nor_trusted(tmp_path, monkeypatch):
    whole = b"weights" * 100
    source = tmp_path / f"net-{hashlib.sha256(whole).hexdigest()[:8]}.pth"
    monkeypatch.setitem(pretrained.URLS, "inception", source.as_uri())
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    source.write_bytes(whole[:50])
    with pytest.raises(HaeError, match="cannot download the inception weights"):
        pretrained.download("inception")
    assert not list((tmp_path / "cache/hub/checkpoints").iterdir())

    source.write_bytes(whole)
    pretrained.download("inception").write_bytes(whole[:50])  # As another program may leave it.
    assert pretrained.download("inception").read_bytes() == whole
    source.unlink()
    assert pretrained.download("inception").read_bytes() == whole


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
