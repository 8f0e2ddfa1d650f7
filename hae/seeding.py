"""Random streams that are named, not consumed: what is drawn never depends on what came before."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def derive_seed(*parts: int | str | bytes) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7], "big")


def stream(*parts: int | str | bytes) -> torch.Generator:
    """A CPU generator that depends on `parts` alone."""
    return torch.Generator().manual_seed(derive_seed(*parts))


def shuffled(rows: torch.Tensor, *parts: int | str | bytes) -> torch.Tensor:
    """In an order that depends on `parts` and their number alone."""
    return rows[torch.randperm(len(rows), generator=stream(*parts))]


@contextmanager
def seeded(*parts: int | str | bytes) -> Iterator[None]:
    """Seed the CPU's global generator inside the block, for code that takes no generator."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(*parts))
        yield


def seed_device(device: torch.device, *parts: int | str | bytes) -> None:
    """Seed one device's global generator. `torch.manual_seed` seeds every kind, which takes 0.2 ms."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(derive_seed(*parts))
    else:
        torch.get_device_module(device).manual_seed(derive_seed(*parts))
