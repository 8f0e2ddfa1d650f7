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


def by_unique_name(pairs: Iterable[tuple[str, Item]], what: str) -> dict[str, Item]:
    """A name may come twice only for the same thing, so that one method cannot replace what another declares."""
    table: dict[str, Item] = {}
    for name, item in pairs:
        if table.setdefault(name, item) is not item:
            raise ValueError(f"two different {what} are named {name}")
    return table
