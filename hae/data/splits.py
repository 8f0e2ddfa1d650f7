"""Which classes train the model, which tune it, and which it never sees."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Final, Literal

from hae.data.source_config import SplitConfig
from hae.errors import HaeError, NeedsClasses, require
from hae.iterables import grouped
from hae.seeding import derive_seed

# A class that is split by image gives some to each of the other roles.
Role = Literal["seen", "validation", "unseen", "by image"]
BY_IMAGE: Final = "by image"
LEAST_CLASSES = 2
CLASSES_TO_SPARE = 12

Splitter = Callable[[Sequence[str], SplitConfig, int, Sequence[str] | None], dict[str, Role]]


def class_of(image_id: str) -> str:
    return image_id.partition("/")[0]


def rows_by_class(ids: Sequence[str]) -> dict[str, list[int]]:
    return grouped((class_of(image_id), row) for row, image_id in enumerate(ids))


def read_class_names(file: Path) -> list[str]:
    """The names in a UTF-8 file that has one on each line."""
    require(file.is_file(), f"no such file: {file}")
    try:
        text = unicodedata.normalize("NFC", file.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise HaeError(f"{file} is not UTF-8 text: save it as UTF-8") from error
    names = sorted({line.strip() for line in text.splitlines()} - {""})
    require(names, f"{file} names no class")
    return names


def require_known(unseen: Sequence[str], classes: Collection[str]) -> None:
    for name in unseen:
        require(name in classes, f"the unseen class {name!r} is not in the data, whose first class is {min(classes)!r}")


def _by_image(counts: Mapping[str, int], config: SplitConfig, named: dict[str, Role]) -> dict[str, Role]:
    images = sum(count for name, count in counts.items() if name not in named)
    least = LEAST_CLASSES * config.rare_below
    require(
        images >= least,
        f"{images} images are too few to learn from, which takes {least}: "
        "`hae generate builtin` and `hae augment builtin` need no training",
    )
    return {name: named.get(name, BY_IMAGE) for name in sorted(counts)}


def split_classes(
    ids: Sequence[str],
    config: SplitConfig,
    seed: int,
    unseen: Sequence[str] | None = None,
    validation: Sequence[str] = (),
) -> dict[str, Role]:
    """Give each class its role. Only names and counts matter, never pixels. No label counts as an empty name."""
    counts = Counter(map(class_of, ids))
    drawable = sorted(
        (name for name in counts if name and counts[name] >= config.rare_below),
        key=lambda name: derive_seed(seed, name),
    )
    require_known(unseen or (), counts)
    named: dict[str, Role] = dict.fromkeys(unseen or (), "unseen")
    named |= dict.fromkeys(validation, "validation")
    if config.hold_out == "images" or (config.hold_out == "auto" and len({*drawable} - {*named}) < CLASSES_TO_SPARE):
        return _by_image(counts, config, named)
    enough = f"at least {config.rare_below} images (data.rare_below)"
    if unseen is None:
        unseen = drawable[: max(LEAST_CLASSES, round(config.unseen_share * len(drawable)))]
    else:
        require(
            len(set(unseen) & set(drawable)) >= LEAST_CLASSES,
            f"--unseen, or the data's own split, must hold out 2 classes with {enough}",
        )
    others = [name for name in drawable if name not in unseen]
    if validation:
        require(
            len(set(validation) & set(others)) >= LEAST_CLASSES,
            f"the data's valid part must have 2 classes with {enough}",
        )
    else:
        validation = others[: max(LEAST_CLASSES, round(config.validation_share * len(others)))]
    roles: dict[str, Role] = {
        name: "unseen" if name in unseen else "validation" if name in validation else "seen" for name in sorted(counts)
    }
    if min(len(validation), Counter(roles.values())["seen"]) < LEAST_CLASSES:
        raise NeedsClasses(
            f"too few classes: 2 must be left for training, after 2 or more unseen and 2 or more validation classes "
            f"with {enough}; the data has {len(counts)}, and {len(drawable)} of that size"
        )
    return roles


def assign_roles(
    ids: Sequence[str],
    config: SplitConfig,
    seed: int,
    unseen: Sequence[str] | None,
    held: Mapping[str, Role],
    split: Splitter = split_classes,
) -> dict[str, Role]:
    """The roles that `split` gives, but for the classes that the data itself holds out."""
    classes = set(map(class_of, ids))
    if unseen is not None:
        # Numbered classes are 001 as folders, and 1 in a label file.
        numbered = {name.lstrip("0"): name for name in sorted(classes) if name.isdecimal()}
        unseen = [name if name in classes else numbered.get(name.lstrip("0"), name) for name in unseen]
    held_unseen = [name for name, role in held.items() if role == "unseen" and name in classes]
    validation = [name for name, role in held.items() if role == "validation" and name in classes]
    if held:
        require(
            unseen is None or set(unseen) == set(held_unseen),
            "--unseen names other classes than the data's own split holds out: drop it, or pass --data.split none",
        )
        unseen = held_unseen
    if split is split_classes:
        return split_classes(ids, config, seed, unseen, validation)
    return split(ids, config, seed, unseen) | {name: held[name] for name in validation}
