import io
import os
import pickle
import runpy
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import hae
from hae.ball import HyperbolicMlr
from hae.compute import Compute
from hae.data.images import to_pil
from hae.errors import HaeError
from hae.methods.geodesic.importing import read_checkpoint
from hae.methods.geodesic.networks.autoencoder import AutoencoderConfig
from hae.methods.geodesic.networks.encoder import EncoderConfig
from hae.methods.geodesic.networks.generator import Generator, GeneratorConfig
from hae.methods.geodesic.training import psp
from tests import public_files
from tests.public_files import nvidia_file, nvidia_pickle, psp_file, rosinality_file


def saved(content, zipped=True):
    torch.save(content, stream := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    return stream.getvalue()


WRITERS = {"zip": saved, "old": lambda content: saved(content, zipped=False), "pickle": nvidia_pickle}


@pytest.fixture(scope="module")
def nets():
    return public_files.networks()


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else saved(content))
        return read_checkpoint(tmp_path / "file")

    return read


def seeded_checkpoint(shared, name, folder):
    write = runpy.run_path(shared / "tools/seeded_checkpoint.py")["checkpoint"]
    torch.save(write(shared / f"parity/{name}.json"), file := folder / f"{name}.pt")
    model, imported = hae.import_checkpoint(file, "cpu"), read_checkpoint(file)
    file.unlink()
    stored = {key: torch.from_numpy(value) for key, value in np.load(shared / f"parity/{name}.npz").items()}
    return model, imported, stored


def filled(imported, part, kind, *arguments):
    with torch.device("meta"):
        network = kind(*arguments)
    network.load_state_dict(imported.part(part), assign=True)
    return network.eval().requires_grad_(False)


def assert_match(found, expected):
    """The largest difference, relative to the largest value."""
    errors = {
        key: float((value - expected[key]).abs().max() / expected[key].abs().max()) for key, value in found.items()
    }
    assert max(errors.values()) < 1e-3, errors


def test_a_stylegan2_gives_the_original_codes_outputs(shared, tmp_path):
    model, imported, stored = seeded_checkpoint(shared, "stylegan2", tmp_path)
    assert (imported.kind, imported.resolution, imported.encoder, imported.autoencoder) == (
        "rosinality",
        64,
        None,
        None,
    )
    generator = filled(imported, "generator", Generator, imported.generator, 64)
    assert_close(generator.map(stored["z"]), stored["w"], atol=1e-4, rtol=1e-4)
    assert_close(model.synthesize(stored["w_plus"]), stored["image"], atol=1e-4, rtol=1e-4)


def test_the_authors_model_gives_the_original_codes_outputs(shared, tmp_path):
    model, imported, stored = seeded_checkpoint(shared, "hae", tmp_path)
    assert (imported.kind, imported.resolution, imported.generator) == ("hae", 256, GeneratorConfig(size=1024))
    assert (imported.encoder, imported.autoencoder) == (EncoderConfig(), AutoencoderConfig())
    images = to_pil(stored["pixels"])
    found = {"w_plus": model.invert(images), "z": model.embed(images)}
    found["log_probs"] = filled(imported, "classifier", HyperbolicMlr, 512, 102)(found["z"]).log_softmax(1)
    found["w_plus_decoded"] = model.decode(found["z"])
    found["image_64"] = F.avg_pool2d(model.synthesize(found["w_plus_decoded"]), 16)
    assert found.keys() == stored.keys() - {"pixels"}
    assert_match(found, stored)


@pytest.mark.parametrize(
    ("kind", "write"),
    [
        ("rosinality", lambda nets: saved(rosinality_file(nets))),
        ("rosinality", lambda nets: saved(rosinality_file(nets), zipped=False)),
        ("nvidia", lambda nets: nvidia_pickle(nvidia_file(nets), 3)),
        ("nvidia", lambda nets: nvidia_pickle(nvidia_file(nets), 4)),
    ],
)
def test_a_gan_is_read_whole_with_the_sizes_of_its_shapes(nets, read, kind, write):
    imported = read(write(nets))
    assert (imported.kind, imported.resolution, imported.discriminator) == (kind, 64, public_files.DISCRIMINATOR)
    assert imported.generator == replace(public_files.GENERATOR, size=None)
    assert_close(imported.weights, nets.generator.state_dict(prefix="generator."), atol=0, rtol=0)
    assert_close(imported.part("discriminator"), nets.discriminator.state_dict(), atol=0, rtol=0)


def test_a_discriminator_that_ours_cannot_hold_is_left_out(nets, read):
    content = rosinality_file(nets)
    del content["d"]["convs.1.skip.1.weight"]
    imported = read(content)
    assert (imported.discriminator, imported.part("discriminator")) == (None, {})


def test_only_a_generator_alone_serves_images_of_another_size(nets, read):
    smaller = read(rosinality_file(nets)).for_images(32)
    assert (smaller.resolution, smaller.generator) == (32, public_files.GENERATOR)
    assert smaller.for_images(64).generator.size is None
    with pytest.raises(HaeError, match="reads images of 32 px, not 64"):
        read(psp_file(nets)).for_images(64)


@pytest.mark.parametrize(
    ("kind", "rename"),
    [("psp", str), ("psp", lambda key: key.replace(".", ".module.", 1)), ("hae", lambda key: f"module.{key}")],
)
def test_psp_and_hae_are_read_whole_with_the_sizes_of_their_shapes(nets, read, kind, rename):
    content = psp_file(nets, hae=kind == "hae")
    imported = read(content | {"state_dict": {rename(key): t for key, t in content["state_dict"].items()}})
    assert (imported.kind, imported.resolution) == (kind, 32)
    assert (imported.generator, imported.encoder) == (public_files.GENERATOR, public_files.ENCODER)
    assert imported.autoencoder == (public_files.AUTOENCODER if kind == "hae" else None)
    parts = ("generator", "encoder", "autoencoder")[: 2 + (kind == "hae")]
    assert_close(imported.weights, {k: t for k, t in nets.state_dict().items() if k.startswith(parts)}, atol=0, rtol=0)


@pytest.mark.parametrize(("shape", "used"), [((8,), True), ((1, 8), True), ((10, 8), False)])
def test_the_mean_latent_is_added_as_the_files_own_code_would(nets, read, shape, used):
    mean = torch.randn(shape)
    imported = read(psp_file(nets) | {"latent_avg": mean, "opts": {"start_from_latent_avg": used}})
    assert_close(imported.weights["encoder.w_mean"], mean.expand(10, 8) * used)


def test_a_generator_with_no_mean_latent_gets_an_estimate(nets, read):
    imported = read(rosinality_file(nets))
    generator = filled(imported, "generator", Generator, imported.generator, 64)
    state = psp.start(psp.PspConfig(encoder=public_files.ENCODER), generator, None, None, 0, Compute.choose("cpu"))
    w = generator.map(torch.randn(50_000, 8, generator=torch.Generator().manual_seed(0)))
    assert (state.networks.encoder.w_mean - w.mean(0)).norm(dim=1).max() < 0.1 * w.mean(0).norm()


class MakesFolder:
    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


class Storage:
    """A plain pickle holds each tensor's storage as a whole PyTorch file."""

    def __init__(self, content):
        self.content = content

    def __reduce__(self):
        return torch.storage._load_from_bytes, (saved(self.content, zipped=False),)


@pytest.mark.parametrize("write", [*WRITERS.values(), lambda content: pickle.dumps(Storage(content))])
def test_a_file_that_names_code_is_refused_and_nothing_runs(read, tmp_path, write):
    with pytest.raises(HaeError, match=r"cannot import .*file: it names \w+\.mkdir"):
        read(write({"g_ema": MakesFolder(tmp_path / "ran")}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("form", WRITERS)
def test_a_file_cut_short_says_so(nets, read, form):
    whole = WRITERS[form](nvidia_file(nets) if form == "pickle" else rosinality_file(nets))
    for length in (9, 100, whole.index(b"OrderedDict") + 4, len(whole) // 2, len(whole) - 1):
        with pytest.raises(HaeError, match="cut short"):
            read(whole[:length])


def zip_of_images():
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("a/1.png", "")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"version https://git-lfs", "Git LFS"),
        (b"\x89PNG", "not a checkpoint of"),
        (zip_of_images(), "not a checkpoint of"),
        (pickle.dumps([1]), "not a checkpoint of"),
        (pickle.dumps({"G_ema": 1}), "does not hold networks"),
        (b"\x80\x03cdnnlib.tflib.network\nNetwork\n.", "TensorFlow"),
        ({"fc.weight": torch.ones(1)}, "not a checkpoint of"),
        ({"state_dict": {"fc.weight": torch.ones(1)}}, "not a checkpoint of"),
        ({"g_ema": None}, "not a checkpoint of"),
        ({"g_ema": {}}, "generator has no style.1.bias"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind_says_so(read, content, message):
    with pytest.raises(HaeError, match=message):
        read(content)


def test_a_path_that_is_no_file_says_so(tmp_path):
    for path in (tmp_path, tmp_path / "absent.pt"):
        with pytest.raises(HaeError, match="cannot be opened"):
            read_checkpoint(path)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("decoder.convs.1.conv.weight", None, "generator has no convs.1.conv.weight"),
        ("decoder.convs.1.conv.weight", torch.ones(1, 6, 6, 5, 5), r"of shape \[1, 6, 6, 5, 5\]"),
        ("decoder.style.1.bias", torch.full((8,), torch.nan), "not finite"),
        ("decoder.attention.weight", torch.ones(1), "attention.weight, which the standard architecture lacks"),
        ("decoder.convs.0.conv.blur.kernel", torch.ones(4, 4), "another filter"),
        ("decoder.to_rgb1.bias", torch.ones(1, 1, 1, 1), "only RGB"),
        ("encoder.input_layer.0.weight", torch.ones(4, 19, 3, 3), "only RGB"),
        ("encoder.latlayer1.weight", None, "GradualStyleEncoder"),
        ("encoder.styles.9.linear.weight", None, "gives 9 rows of W\\+, and its generator reads 10"),
        ("mlp_encoder.encoder0.fc1.weight", torch.ones(1), "early variant"),
        ("mlp_encoder.encoder_mid.fc1.weight", None, "lacks one of the branches"),
        ("ax.A", torch.ones(1), "AGE"),
    ],
)
def test_a_network_that_ours_cannot_hold_is_refused(nets, read, name, value, message):
    content = psp_file(nets, hae=True)
    content["state_dict"][name] = value
    with pytest.raises(HaeError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("setting", "message"),
    [({"c_dim": 10}, "class-conditional"), ({"activation": "relu"}, "activation"), ({"bias_gain": 1}, "multiplier")],
)
def test_nvidias_settings_that_no_shape_shows_are_checked(nets, read, setting, message):
    with pytest.raises(HaeError, match=message):
        read(nvidia_pickle(nvidia_file(nets, **setting)))
