"""Show how a data set is understood: its layout, classes, split and problems, with a contact sheet."""

import argparse
import statistics
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from hae.commands.shared import overwrite_flag, progress
from hae.commands.source import DATA_HELP, source_flags, source_settings
from hae.data.records import free_stem, printable
from hae.errors import HaeError, require

if TYPE_CHECKING:
    from hae.data.audit import Audit
    from hae.data.sources import Listing
    from hae.data.splits import Role

SHEET = Path("contact-sheet.png")


def flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("data", type=Path, metavar="DATA", help=DATA_HELP)
    command.add_argument(
        "--out", type=Path, metavar="DIR", help=f"where {SHEET} goes (default: here, under a name that is free)"
    )
    command.add_argument("--unseen", type=Path, metavar="FILE", help="as in training: the classes to hold out")
    command.add_argument("--seed", type=int, default=0, help="as in training: it draws the split (default: 0)")
    source_flags(command)
    command.add_argument("--data.fit", choices=["crop", "pad", "squash"], help="how an image becomes square")
    command.add_argument("--data.rare_below", type=int, metavar="N", help="a smaller class is rare (default: 20)")
    overwrite_flag(command)


def _sheet_file(options: argparse.Namespace) -> Path:
    """Never inside the data, where it would be read as one of its images."""
    data, folder = options.data.resolve(), options.out or Path()
    if folder.resolve().is_relative_to(data):
        require(options.out is None, f"--out must lie outside the data set {options.data}")
        folder = data.parent
    if (file := folder / SHEET).exists() and not options.overwrite:
        require(options.out is None, f"{file} exists: choose another --out, or pass --overwrite")
        return file.with_stem(free_stem(SHEET.stem, lambda stem: file.with_stem(stem).exists()))
    return file


def _span(values: Collection[int]) -> str:
    return f"{min(values)} to {max(values)}" if len(set(values)) > 1 else str(min(values))


def _summary(listing: "Listing", audit: "Audit", roles: "dict[str, Role]", rare_below: int) -> list[str]:
    counts, sides = audit.counts, audit.sides
    carried = [f"holds out {len(listing.held)} classes"] * bool(listing.held)
    carried += [f"sets {len(listing.set_aside)} test images aside"] * bool(listing.set_aside)
    sizes = Counter(roles.values())
    lines = [
        f"Layout   {listing.layout}",
        f"Images   {len(audit.ids)}, with a shorter side of {_span(sides)} px (median {statistics.median_low(sides)})",
        f"Classes  {len(counts)}, of {_span(counts.values())} images"
        + (f": {sizes['seen']} seen, {sizes['validation']} validation, {sizes['unseen']} unseen" if roles else ""),
        f"Split    the data {' and '.join(carried) or 'carries none'}",
        "",
        "Images  Role        Class",
    ]
    return lines + [
        f"{count:6}  {roles.get(name, ''):10}  {name}{'  (rare)' * (count < rare_below)}"
        for name, count in counts.items()
    ]


def run(options: argparse.Namespace) -> None:
    from hae.configs import build
    from hae.data.audit import Audit
    from hae.data.contact import contact_sheet
    from hae.data.dataset import DataConfig
    from hae.data.sources import open_source
    from hae.data.splits import assign_roles, read_class_names

    config, file = build(DataConfig, source_settings(options), "data."), _sheet_file(options)
    unseen = options.unseen and read_class_names(options.unseen)
    with open_source(options.data, config) as listing:
        audit = Audit.of(listing, lambda work: progress(work, "reading", len(listing.records)))
        problems, roles = listing.notes + audit.file_problems(), {}
        try:
            roles = assign_roles(audit.ids, config, options.seed, unseen, listing.held)
        except HaeError as error:
            problems.append(f"training would stop: {error}")
        problems += audit.class_problems(roles, config.rare_below)
        picture = contact_sheet(listing, audit.ids, roles, config)
    lines = _summary(listing, audit, roles, config.rare_below)
    lines += ["", "Problems" if problems else "No problems.", *(f"- {problem}" for problem in problems)]
    print("\n".join(map(printable, lines)))
    file.parent.mkdir(parents=True, exist_ok=True)
    picture.save(file)
    print(f"\nwrote {file}")
