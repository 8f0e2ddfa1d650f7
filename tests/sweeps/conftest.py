from tests.sweeps.in_process import sweep

__all__ = ["sweep"]
