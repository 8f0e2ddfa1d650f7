"""One module for each of `hae`'s commands. They import torch only when they run, so that `--help` is quick."""
