"""Narrow networks train correctly on the kernels of a processor without AVX-512."""

import copy
import os
import subprocess
import sys

import torch
from torch.testing import assert_close

from hae.methods.geodesic.networks.discriminator import DownBlock
from hae.methods.geodesic.networks.encoder import ResidualUnit


def compare_gradients():
    torch.manual_seed(0)
    for block in (ResidualUnit(4, 8, 2), DownBlock(4, 8)):
        images, upstream = torch.randn(4, 4, 32, 32), torch.randn(4, 8, 16, 16)
        # float64 does not go through oneDNN.
        exact = copy.deepcopy(block).double()
        exact(images.double()).backward(upstream.double())
        block(images.contiguous(memory_format=torch.channels_last)).backward(upstream)
        for ours, theirs in zip(block.parameters(), exact.parameters(), strict=True):
            assert_close(ours.grad.double(), theirs.grad, atol=1e-3, rtol=1e-3)


def test_blocks_of_four_channels_have_the_right_gradients():
    # In a process of its own: oneDNN chooses its kernels once, and a fault here corrupts the heap.
    subprocess.run([sys.executable, __file__], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True, timeout=60)


if __name__ == "__main__":
    compare_gradients()
