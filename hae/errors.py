"""Failures that the user can act on. Commands print them as one line, with no traceback."""

from numbers import Integral


class HaeError(ValueError):
    """Bad input or a failed precondition. The message names the cause."""


class NeedsClasses(HaeError):
    """The data has too few classes or labels for a split by class."""


class HaeWarning(UserWarning):
    """The result is not all that was asked for. Commands print it once, as one line."""


class NonFiniteError(HaeError):
    """Training met a NaN or an infinity. A retry would replay the same steps."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise HaeError(message)


def require_at_least(least: float, **values: float) -> None:
    """Refuse any named value below `least`, and NaN and infinity."""
    for name, value in values.items():
        require(least <= value < float("inf"), f"{name} must be at least {least}, not {value}")


def require_between(least: float, most: float, **values: float) -> None:
    for name, value in values.items():
        require(least <= value <= most, f"{name} must be between {least} and {most}, not {value}")


def require_whole(**values: object) -> None:
    for name, value in values.items():
        require(isinstance(value, Integral), f"{name} must be a whole number, not {value!r}")


def require_format(found: object, supported: int, what: str) -> None:
    """Refuse stored data whose format version this release does not know."""
    if not isinstance(found, int):
        raise HaeError(f"{what} carries no format version")
    require(
        found <= supported,
        f"{what} has format version {found}, and this release reads up to {supported}: upgrade HAE",
    )


def one_line(error: object) -> str:
    return " ".join(str(error).split())
