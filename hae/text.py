"""Names, as they are compared, numbered and shown in messages."""

import unicodedata
from collections.abc import Callable, Collection
from itertools import chain, count, filterfalse, islice


def free_stem(stem: str, taken: Callable[[str], bool]) -> str:
    """The stem itself, or else the first of `stem(2)`, `stem(3)`... that is not taken."""
    return next(filterfalse(taken, chain([stem], (f"{stem}({repeat})" for repeat in count(2)))))


def composed(text: str) -> str:
    """The text with accents as one character each, where macOS stores two."""
    return unicodedata.normalize("NFC", text)


def file_key(name: str) -> str:
    """Equal for two names that are one file on a disk which ignores case and Unicode form, as a Mac's does."""
    return composed(name).casefold()


def some(names: Collection[str], most: int = 5) -> str:
    """The first few, for a message."""
    return ", ".join(islice(names, most)) + (f" and {len(names) - most} more" if len(names) > most else "")


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a name cannot steer a terminal."""
    return "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in text)
