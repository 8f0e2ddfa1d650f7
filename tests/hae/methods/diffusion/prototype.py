"""The prototype's weights, under this project's names."""

import re

from safetensors.torch import load_file

from hae.methods.diffusion.method import Diffusion, DiffusionModelConfig
from hae.networks.pretrained import download
from hae.recipes.presets import PHOTOS_GPU

RENAMED = {
    r"^time\.": "angle_embedding.",
    r"^labels\.": "label_embedding.",
    r"^summary\.": "summary_embedding.",
    r"^semantics\.": "token_embedding.",
    r"^patches\.": "patch_embedding.",
    r"^mix\.": "context_mlp.",
    r"^align\.": "alignment_head.",
    r"^before\.(\d)": r"levels.\1.down_blocks",
    r"^after\.(\d)": r"levels.\1.up_blocks",
    r"^shrink\.(\d)": r"levels.\1.downsample",
    r"^grow\.(\d)": r"levels.\1.upsample",
    r"\bfilm\.": "modulation.",
    r"\.qkv\.": ".self_in.",
    r"\.out\.": ".self_out.",
    r"\.q\.": ".cross_query.",
    r"\.kv\.": ".cross_key_value.",
    r"\.up\.": ".mlp_in.",
    r"\.down\.": ".mlp_out.",
    r"\.offset$": ".modulation_offset",
}


def our_name(name):
    for pattern, replacement in RENAMED.items():
        name = re.sub(pattern, replacement, name)
    return name


def converted(file):
    """The network of `photos-gpu`, with the prototype's weights."""
    method = Diffusion(DiffusionModelConfig(PHOTOS_GPU.diffusion.network), 64, {})
    method.denoiser.load_state_dict({our_name(name): weight for name, weight in load_file(file).items()})
    method.encoder.load_pretrained(download("dinov2"))
    return method.eval()
