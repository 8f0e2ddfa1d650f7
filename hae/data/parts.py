"""The split that a data set comes with, as train, valid and test: of its classes, or of each class's images."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from hae.data.names import FLAT, FOLDERS
from hae.data.records import PLACEHOLDER, Contents, Record
from hae.data.source_config import SourceConfig
from hae.data.splits import Role
from hae.errors import require
from hae.text import some

HELD_OUT_PARTS = ("valid", "test")


@dataclass(frozen=True)
class DatasetSplit:
    """The records, divided.

    Attributes:
        used: Fit to train on, score or augment. Their `part` is None where no split holds.
        set_aside: Test images, which are never trained on or augmented.
        held: The classes that the data holds out, with their roles.
    """

    used: list[Record]
    set_aside: list[Record] = field(default_factory=list)
    held: dict[str, Role] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def _classes(records: list[Record], part: str) -> set[str]:
    return {record.label for record in records if record.part == part and record.label}


def _without_placeholders(contents: Contents, config: SourceConfig) -> list[Record]:
    """The records, with no label where a held-out part's label only stands for none.

    That is a label such as -1 if the part has no other new class, or one new label that a file gives the whole part.
    """
    records = contents.records
    split_by_file = config.split == "auto" and not contents.optional_split and contents.layout not in (FOLDERS, FLAT)
    trained = _classes(records, "train")
    placeholders: set[tuple[str | None, str | None]] = set()
    for part in HELD_OUT_PARTS:
        labels = _classes(records, part)
        new_labels = labels - trained
        is_constant = split_by_file and len(labels) == 1
        if trained and (is_constant or all(map(PLACEHOLDER.fullmatch, new_labels))):
            placeholders.update((part, label) for label in new_labels)
    return [replace(r, label=None) if (r.part, r.label) in placeholders else r for r in records]


def _new_classes(source: Path, records: list[Record], part: str, config: SourceConfig) -> list[str]:
    """The classes that a part holds out whole."""
    classes = _classes(records, part)
    trained = _classes(records, "train")
    shared = sorted(classes & trained)
    new = sorted(classes - trained)
    require(
        config.split != "auto" or not (shared and new),
        f"the {part} part of {source} shares some classes with train ({some(shared)}) and has others of its own "
        f"({some(new)}): --data.split classes holds those out as unseen, and --data.split images sets all "
        f"its images aside",
    )
    return [] if config.split == "images" else new


def divide(source: Path, contents: Contents, config: SourceConfig) -> DatasetSplit:
    records = _without_placeholders(contents, config)
    usable = [record for record in records if record.label or config.uses_unlabelled]
    unasked = contents.optional_split if config.split == "auto" else None
    if config.split == "none" or unasked or len({record.part for record in records}) < 2:
        notes = [f"the split in {unasked} is not used: --data.split images keeps its test images out"]
        pooled = {record.name: replace(record, part=None) for record in usable}
        return DatasetSplit(list(pooled.values()), notes=notes if unasked else [])

    training_names = {record.name for record in records if record.part == "train"}
    require(training_names, f"{source} has valid and test images, and none to train on: --data.split none uses all")
    valid_classes = _new_classes(source, records, "valid", config)
    test_classes = _new_classes(source, records, "test", config)
    held: dict[str, Role] = dict.fromkeys(valid_classes, "validation" if test_classes else "unseen")
    held |= dict.fromkeys(test_classes, "unseen")

    twice = sorted(training_names & {record.name for record in records if record.part != "train"})
    require(not twice, f"{source} lists images both to train on and to hold out: {some(twice)}")
    set_aside = [record for record in records if record.part != "train" and record.label not in held]
    used = {record.name: record for record in usable if record.part == "train" or record.label in held}
    return DatasetSplit(list(used.values()), set_aside, held)
