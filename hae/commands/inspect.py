"""Show how a data set is understood: its layout, classes, split and problems, with a contact sheet."""

import argparse
import statistics
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from hae.commands.outputs import overwrite_flag
from hae.commands.source import DATA_HELP, fit_flag, source_flags, source_settings
from hae.errors import HaeError, NeedsClasses, require
from hae.progress import progress
from hae.text import free_stem, printable
from hae.writing import whole_file

if TYPE_CHECKING:
    from PIL.Image import Image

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
    command.add_argument(
        "--preset", metavar="NAME", help="whose split to show (default: cpu, or photos if only that can train on it)"
    )
    command.add_argument("--seed", type=int, default=0, help="as in training: it draws the split (default: 0)")
    source_flags(command)
    fit_flag(command)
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
    counts, sides = {name: count for name, count in audit.counts.items() if name}, audit.sides
    carried = [f"holds out {len(listing.held)} classes"] * bool(listing.held)
    carried += [f"sets {len(listing.set_aside)} test images aside"] * bool(listing.set_aside)
    sizes = Counter(role for name, role in roles.items() if name)
    split = ", ".join(f"{sizes[role]} {role}" for role in ("seen", "validation", "unseen", "by image") if sizes[role])
    lines = [
        f"Layout   {listing.layout}",
        f"Images   {len(audit.ids)}, with a shorter side of {_span(sides)} px (median {statistics.median_low(sides)})",
        f"Classes  {len(counts)}, of {_span(counts.values())} images: {split}".removesuffix(": ")
        if counts
        else "Classes  none",
        f"Split    the data {' and '.join(carried) or 'carries none'}",
        *["         by image: some images of each class are held out, to tune and score on"] * ("by image" in sizes),
        "",
        "Images  Role        Class",
    ]
    return lines + [
        f"{count:6}  {roles.get(name, ''):10}  {name or '(no label)'}{'  (rare)' * (bool(name) and count < rare_below)}"
        for name, count in audit.counts.items()
    ]


def _examine(options: argparse.Namespace, preset: str, insists: bool) -> "tuple[list[str], Image]":
    """The lines to print and the contact sheet. Unless it `insists`, it raises for data that needs `photos`."""
    from hae.configs import build
    from hae.data.audit import Audit
    from hae.data.contact import contact_sheet
    from hae.data.dataset import DataConfig
    from hae.data.sources import open_source
    from hae.data.splits import assign_roles, read_class_names
    from hae.recipes.presets import preset_named

    config = build(DataConfig, vars(preset_named(preset).data) | source_settings(options), "data.")
    unseen = options.unseen and read_class_names(options.unseen)
    with open_source(options.data, config) as listing:
        audit = Audit.of(listing, lambda work: progress(work, "reading", len(listing.records)))
        problems, roles = listing.notes + audit.file_problems(), {}
        try:
            roles = assign_roles(audit.ids, config, options.seed, unseen, listing.held)
        except HaeError as error:
            if isinstance(error, NeedsClasses) and not insists:
                raise
            problems.append(f"training would stop: {error}")
        problems += audit.class_problems(roles, config.rare_below)
        picture = contact_sheet(listing, audit.ids, roles, config)
    lines = _summary(listing, audit, roles, config.rare_below)
    return [*lines, "", "Problems" if problems else "No problems.", *(f"- {problem}" for problem in problems)], picture


def run(options: argparse.Namespace) -> None:
    file, preset = _sheet_file(options), options.preset or "cpu"
    try:
        lines, picture = _examine(options, preset, insists=bool(options.preset))
    except NeedsClasses as error:
        if options.preset:
            raise
        lines, picture = _examine(options, preset := "photos", insists=True)
        lines += ["", f"With any preset but photos, training would stop: {error}"]
    with whole_file(file) as draft:
        picture.save(draft, "PNG")
    print("\n".join(map(printable, [f"Preset   {preset}", *lines, "", f"wrote {file}"])))
