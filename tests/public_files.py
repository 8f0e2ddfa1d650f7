"""Small checkpoints in the public layouts, made from our own networks."""

import argparse
import pickle
import sys
from collections import OrderedDict
from types import ModuleType
from unittest.mock import patch

import numpy as np
import torch

from hae.methods.geodesic.importing.autoencoder import autoencoder_name
from hae.methods.geodesic.importing.psp import encoder_name
from hae.methods.geodesic.importing.stylegan2 import generator_name
from hae.methods.geodesic.networks.autoencoder import Autoencoder, AutoencoderConfig
from hae.methods.geodesic.networks.discriminator import Discriminator
from hae.methods.geodesic.networks.encoder import Encoder, EncoderConfig
from hae.methods.geodesic.networks.generator import Generator, GeneratorConfig
from hae.seeding import seeded

GENERATOR = GeneratorConfig(8, 2, (7, 6, 5, 4, 3), size=64)
ENCODER = EncoderConfig(4, (4, 5, 6, 7), (1, 2, 3, 1), 7)
AUTOENCODER = AutoencoderConfig((9, 4), (3,), (7, 6, 2))
DISCRIMINATOR = (6, 5, 4, 3, 2)
FILTER = torch.outer(torch.tensor([1.0, 3, 3, 1]), torch.tensor([1.0, 3, 3, 1])) / 64


def networks():
    """A 64 px GAN, and a model of 32 px images around its generator. No two weights are alike."""
    with seeded("public files"):
        nets = torch.nn.ModuleDict(
            {
                "generator": Generator(GENERATOR, 32),
                "encoder": Encoder(ENCODER, 32, 10, 8),
                "autoencoder": Autoencoder(AUTOENCODER, 10, 8),
                "discriminator": Discriminator(DISCRIMINATOR, 64),
            }
        )
        for tensor in nets.state_dict().values():
            if tensor.is_floating_point():
                tensor += 0.1 * torch.rand_like(tensor)
    return nets.eval().requires_grad_(False)


def rosinality_file(nets):
    """What its training saves. The parity files hold the generator's names to the original's."""
    d = nets.discriminator
    names = {"convs.0.0.weight": d.from_rgb.weight, "convs.0.1.bias": d.from_rgb.bias}
    for i, block in enumerate(d.blocks, 1):
        names |= {f"convs.{i}.conv1.0.weight": block.conv.weight, f"convs.{i}.conv1.1.bias": block.conv.bias}
        names |= {f"convs.{i}.conv2.1.weight": block.down.weight, f"convs.{i}.conv2.2.bias": block.down.bias}
        names |= {f"convs.{i}.skip.0.kernel": FILTER, f"convs.{i}.skip.1.weight": block.skip.weight}
    names |= {"final_conv.0.weight": d.conv.weight, "final_conv.1.bias": d.conv.bias}
    for i, layer in enumerate((d.hidden, d.logit)):
        names |= {f"final_linear.{i}.weight": layer.weight, f"final_linear.{i}.bias": layer.bias}
    average = {generator_name(key, "rosinality"): t for key, t in nets.generator.state_dict().items()}
    return {
        "g": {k: t * 0 for k, t in average.items()},
        "g_ema": average,
        "d": names,
        "args": argparse.Namespace(size=1),
    }


def psp_file(nets, hae=False):
    state = {f"decoder.{key}": t for key, t in rosinality_file(nets)["g_ema"].items()}
    state |= {f"encoder.{encoder_name(key, ENCODER)}": t for key, t in nets.encoder.state_dict().items()}
    if hae:
        state |= {autoencoder_name(key): t for key, t in nets.autoencoder.state_dict().items()}
    return {"latent_avg": state.pop("encoder.latent_avg"), "state_dict": state, "opts": {"start_from_latent_avg": True}}


def _reconstruct_persistent_obj(record):
    raise AssertionError("the function that a file names was called")


class EasyDict(dict):
    pass


_reconstruct_persistent_obj.__module__, EasyDict.__module__ = "torch_utils.persistence", "dnnlib.util"


class Persistent:
    """Pickles as a module of NVIDIA's does."""

    def __init__(self, **members):
        self.state = {table: OrderedDict() for table in ("_parameters", "_buffers", "_modules")}
        self.state |= {"_init_kwargs": EasyDict(a=1), "_non_persistent_buffers_set": set(), "gain": np.sqrt(2)}
        for name, member in members.items():
            tables = {torch.nn.Parameter: "_parameters", torch.Tensor: "_buffers", Persistent: "_modules"}
            (self.state[tables[type(member)]] if type(member) in tables else self.state)[name] = member

    def __reduce__(self):
        record = {
            "type": "class",
            "version": 6,
            "module_src": "raise SystemExit",
            "class_name": "A",
            "state": self.state,
        }
        return _reconstruct_persistent_obj, (record,)


def nvidia_file(nets, **mapping_settings):
    def layer(ours, **more):
        return Persistent(**({"weight": ours.weight, "bias": ours.bias} | more))

    def styled(conv):
        noise = {"noise_const": conv.noise[0, 0], "noise_strength": conv.noise_strength[0]}
        weight = conv.weight.detach().contiguous(memory_format=torch.channels_last)
        return layer(
            conv, weight=weight, affine=layer(conv.style, activation="linear"), resample_filter=FILTER, **noise
        )

    g, d, blocks = nets.generator, nets.discriminator, {}
    for level, rgb in enumerate(g.to_rgbs):
        first = {"conv0": styled(g.convs[2 * level - 1])} if level else {"const": g.constant[0]}
        torgb = layer(rgb, weight=rgb.weight[:, :, None, None], affine=layer(rgb.style))
        blocks[f"b{4 * 2**level}"] = Persistent(**first, conv1=styled(g.convs[2 * level]), torgb=torgb)
    mapping = Persistent(
        w_avg=torch.ones(8), **{f"fc{i}": layer(fc, **mapping_settings) for i, fc in enumerate(g.mapping)}
    )

    down = {"b4": Persistent(conv=layer(d.conv), fc=layer(d.hidden), out=layer(d.logit))}
    for size, block in zip((64, 32, 16, 8), d.blocks, strict=True):
        first = {"fromrgb": layer(d.from_rgb)} if size == 64 else {}
        down[f"b{size}"] = Persistent(**first, conv0=layer(block.conv), conv1=layer(block.down), skip=layer(block.skip))
    return {
        "G_ema": Persistent(mapping=mapping, synthesis=Persistent(**blocks)),
        "D": Persistent(**down),
        "augment_pipe": None,
    }


def nvidia_pickle(content, protocol=4):
    modules = {name: ModuleType(name) for name in ("torch_utils", "torch_utils.persistence", "dnnlib", "dnnlib.util")}
    modules["torch_utils.persistence"]._reconstruct_persistent_obj = _reconstruct_persistent_obj
    modules["dnnlib.util"].EasyDict = EasyDict
    with patch.dict(sys.modules, modules):
        return pickle.dumps(content, protocol)
