"""Items in batches, and in groups."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Key = TypeVar("Key")


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Python 3.11's itertools lacks it."""
    items = iter(items)
    return iter(lambda: list(islice(items, size)), [])


def grouped(pairs: Iterable[tuple[Key, Item]]) -> dict[Key, list[Item]]:
    """Each key's items. Both stay in their order."""
    groups: dict[Key, list[Item]] = {}
    for key, item in pairs:
        groups.setdefault(key, []).append(item)
    return groups
