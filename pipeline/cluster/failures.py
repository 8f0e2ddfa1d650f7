"""Which failures a retry cannot cure, and how to say so in one line."""

import ray
import torch

from hae.errors import HaeError

OUT_OF_MEMORY_TEXTS = ("out of memory", "can't allocate memory", "running low on memory")
MEMORY_OPTIONS = {
    "classify": "classify.batch",
    "generate": "generate.outputs",
    "metrics": "generate.references or --generate.outputs (--metrics.pool under the field's protocols)",
}


def final_error(error: BaseException, stage: str, trains: bool) -> HaeError | None:
    """The error to end the run with, or None where the cause may pass: a dead worker or a lost node."""
    cause = getattr(error, "cause", None) or error
    if isinstance(cause, HaeError):
        return HaeError(str(cause))
    memory = isinstance(cause, MemoryError | torch.OutOfMemoryError | ray.exceptions.OutOfMemoryError)
    if memory or any(text in str(cause).lower() for text in OUT_OF_MEMORY_TEXTS):
        option = f"{stage}.micro_batch" if trains else MEMORY_OPTIONS.get(stage, "data.resolution")
        return HaeError(f"{stage} ran out of memory: lower --{option}, or use a machine with more")
    if "No space left on device" in str(cause):
        return HaeError(f"{stage} cannot write: a disk is full (the store's, the cache's or the temporary folder's)")
    return None
