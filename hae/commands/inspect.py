"""Show how a data set is understood: its layout, classes, split and problems, with a contact sheet."""

import argparse
import statistics
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from hae.commands.outputs import overwrite_flag
from hae.commands.source import DATA_HELP, SOURCE_SETTINGS, fit_flag, source_flags, source_settings
from hae.errors import HaeError, require
from hae.progress import progress
from hae.text import free_stem, printable
from hae.writing import whole_file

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
    command.add_argument("--preset", default="photos", metavar="NAME", help="whose split to show (default: photos)")
    command.add_argument("--seed", type=int, default=0, help="as in training: it draws the split (default: 0)")
    source_flags(command, (*SOURCE_SETTINGS, "rare_below"))
    fit_flag(command)
    overwrite_flag(command)


def _sheet_file(options: argparse.Namespace) -> Path:
    """Never inside the data, where it would be read as one of its images."""
    from hae.data.files import Directory

    data = options.data.resolve()
    folder = options.out or Path()
    data_folders = {data, *(Directory(data).folders if data.is_dir() else ())}
    if any(map(folder.resolve().is_relative_to, data_folders)):
        require(options.out is None, f"--out must lie outside the data set {options.data}")
        folder = data.parent
    file = folder / SHEET
    if file.exists() and not options.overwrite:
        require(options.out is None, f"{file} exists: choose another --out, or pass --overwrite")
        return file.with_stem(free_stem(SHEET.stem, lambda stem: file.with_stem(stem).exists()))
    return file


def _span(values: Collection[int]) -> str:
    return f"{min(values)} to {max(values)}" if len(set(values)) > 1 else str(min(values))


def _summary(listing: "Listing", audit: "Audit", roles: "dict[str, Role]", rare_below: int) -> list[str]:
    counts = [count for name, count in audit.counts.items() if name]
    sizes: Counter[str] = Counter(role for name, role in roles.items() if name)
    classes = f"{len(counts)}, of {_span(counts)} images" if counts else "none"
    if sizes:
        order = ("seen", "validation", "unseen", "by image")
        classes += ": " + ", ".join(f"{sizes[role]} {role}" for role in order if sizes[role])
    split = []
    if listing.held:
        split.append(f"holds out {len(listing.held)} classes")
    if listing.set_aside:
        split.append(f"sets {len(listing.set_aside)} test images aside")
    sides = audit.sides
    lines = [
        f"Layout   {listing.layout}",
        f"Images   {len(audit.ids)}, with a shorter side of {_span(sides)} px (median {statistics.median_low(sides)})",
        f"Classes  {classes}",
        f"Split    the data {' and '.join(split) or 'carries none'}",
    ]
    if "by image" in sizes:
        lines.append("         by image: some images of each class are held out, to tune and score on")
    lines += ["", "Images  Role        Class"]
    for name, count in audit.counts.items():
        rare = "  (rare)" if name and count < rare_below else ""
        lines.append(f"{count:6}  {roles.get(name, ''):10}  {name or '(no label)'}{rare}")
    return lines


def run(options: argparse.Namespace) -> None:
    from hae.configs import build
    from hae.data.audit import Audit
    from hae.data.dataset import DataConfig
    from hae.data.sources import open_source
    from hae.data.splits import assign_roles, read_class_names
    from hae.figures.contact import contact_sheet
    from hae.recipes.presets import preset_named

    file = _sheet_file(options)
    config = build(DataConfig, vars(preset_named(options.preset).data) | source_settings(options), "data.")
    unseen = options.unseen and read_class_names(options.unseen)
    with open_source(options.data, config) as listing:
        audit = Audit.of(listing, lambda work: progress(work, "reading", len(listing.records)))
        problems = listing.notes + audit.file_problems()
        try:
            roles = assign_roles(audit.ids, config, options.seed, unseen, listing.held)
        except HaeError as error:
            roles = {}
            problems.append(f"training would stop: {error}")
        problems += audit.class_problems(roles, config.rare_below)
        picture = contact_sheet(listing, audit.ids, roles, config)
    with whole_file(file) as draft:
        picture.save(draft, "PNG")
    lines = [f"Preset   {options.preset}", *_summary(listing, audit, roles, config.rare_below), ""]
    lines.append("Problems" if problems else "No problems.")
    lines += [f"- {problem}" for problem in problems]
    print("\n".join(map(printable, [*lines, "", f"wrote {file}"])))
