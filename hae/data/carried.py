"""The split that a data set carries, as train, valid and test: of its classes, or of each class's images."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from hae.data.records import Contents, Record
from hae.data.source_config import SourceConfig
from hae.data.splits import Role
from hae.errors import require
from hae.text import some


@dataclass(frozen=True)
class Carried:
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


def divide(source: Path, contents: Contents, config: SourceConfig) -> Carried:
    records, split, any_label = contents.records, config.split, config.uses_unlabelled
    unasked = contents.optional_split if split == "auto" else None
    if split == "none" or unasked or len({record.part for record in records}) < 2:
        notes = [f"the split in {unasked} is not used: --data.split images keeps its test images out"]
        used = {record.name: replace(record, part=None) for record in records if record.label or any_label}
        return Carried(list(used.values()), notes=notes if unasked else [])

    trained, own = _classes(records, "train"), {}
    require(
        any(record.part == "train" for record in records),
        f"{source} has valid and test images, and none to train on: --data.split none uses them all",
    )
    for part in ("valid", "test"):
        classes = _classes(records, part)
        shared, alone = sorted(classes & trained), sorted(classes - trained)
        require(
            split != "auto" or not (shared and alone),
            f"the {part} part of {source} shares some classes with train ({some(shared)}) and has others of its own "
            f"({some(alone)}): --data.split classes holds those out as unseen, and --data.split images sets all "
            f"its images aside",
        )
        own[part] = [] if split == "images" else alone
    held: dict[str, Role] = dict.fromkeys(own["valid"], "validation" if own["test"] else "unseen")
    held |= dict.fromkeys(own["test"], "unseen")

    aside = [record for record in records if record.part != "train" and record.label not in held]
    twice = sorted({r.name for r in records if r.part == "train"} & {r.name for r in records if r.part != "train"})
    require(not twice, f"{source} lists images both to train on and to hold out: {some(twice)}")
    used = {
        record.name: record
        for record in records
        if (record.label or any_label) and (record.part == "train" or record.label in held)
    }
    return Carried(list(used.values()), aside, held)
