"""Failures after which a stage can go on from its last checkpoint, under the same key, if it computes differently."""

from collections.abc import Iterator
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


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and then each that led to it. CUDA reports a failed capture in place of the call that failed."""
    link: BaseException | None = error
    while link is not None:
        yield link
        link = link.__cause__ or link.__context__


def is_out_of_memory(error: BaseException) -> bool:
    """On a GPU. CUDA's own calls, its libraries and the compiler raise other types than torch's allocator."""
    return any(
        isinstance(cause, torch.OutOfMemoryError) or "out of memory" in str(cause) or "ALLOC_FAILED" in str(cause)
        for cause in causes(error)
    )
