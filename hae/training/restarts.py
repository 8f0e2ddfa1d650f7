"""Failures after which a stage can go on from its last checkpoint, under the same key, if it computes differently."""

from typing import Any

import torch


class Restart(Exception):
    """Its arguments are the reason, for the user, and the fields of the job to change."""

    def __init__(self, reason: str, changes: dict[str, Any]) -> None:
        super().__init__(reason, changes)
        self.reason = reason
        self.changes = changes

    def __str__(self) -> str:
        return self.reason


def is_out_of_memory(error: BaseException) -> bool:
    """On a GPU. CUDA's own calls, and the compiler around them, raise other types than torch's allocator."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
