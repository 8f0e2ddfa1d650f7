"""geoopt, with its functions left as plain Python. Import it from here.

As TorchScript they round differently in a process's first calls, before they are optimised, so a resumed run would
differ from an uninterrupted one.
"""

import warnings
from contextlib import ExitStack

import torch

with warnings.catch_warnings(action="ignore"), ExitStack() as restored:
    if torch.jit._state._enabled:
        torch.jit._state.disable()
        restored.callback(torch.jit._state.enable)
    import geoopt

__all__ = ["geoopt"]
