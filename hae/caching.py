"""Where this machine keeps what it can fetch or make again."""

import os
from pathlib import Path


def node_cache() -> Path:
    """It holds copies of what lies in S3, and compiled kernels. It can be deleted between runs."""
    return Path(os.environ.get("HAE_CACHE", Path.home() / ".cache" / "hae")).absolute()
