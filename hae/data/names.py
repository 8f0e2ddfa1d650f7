"""Classes and splits that the names of folders and files give."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from hae.data.files import Files
from hae.data.records import Contents, Part, Record, class_name, part_named
from hae.data.source_config import Naming
from hae.errors import HaeError, NeedsClasses, require
from hae.text import composed, some

Paths = dict[str, tuple[str, ...]]

FOLDERS = "class folders"
FLAT = "files named <class>_<number>"
NO_LABELS = "images with no labels"
_CAMERAS = "img|image|dsc[fn]?|pxl|mvimg|dji|photo|screenshot"
_UNNAMED = re.compile(rf"(?i)({_CAMERAS})?_")
_NUMBERED = re.compile(rf"(?i)(.+?)(_({_CAMERAS}))?_\d")
_NO_CLASS_FOLDERS = {"images", "imgs", "unknown", "unlabeled", "unlabelled"}


def _unwrapped(paths: Paths) -> Paths:
    """The paths without the folders that hold everything."""
    depth = 0
    while all(len(path) > depth + 1 for path in paths.values()) and len({p[depth] for p in paths.values()}) == 1:
        depth += 1
    return {name: path[depth:] for name, path in paths.items()}


def by_part(names: Collection[str]) -> dict[Part | None, Paths]:
    """Each name's path within its part. A level of folders is a split if all of them name parts, and two differ."""
    paths = {name: PurePosixPath(composed(name).lstrip("/")).parts for name in sorted(names)}
    for depth in range(min(map(len, paths.values())) - 1):
        parts = {folder: part_named(folder) for folder in {path[depth] for path in paths.values()}}
        if "train" in parts.values() and None not in parts.values() and len(set(parts.values())) > 1:
            groups: dict[Part | None, Paths] = defaultdict(dict)
            for name, path in paths.items():
                groups[parts[path[depth]]][name] = path[:depth] + path[depth + 1 :]
            return groups
    return {None: paths}


def stem_of(name: str) -> str:
    return composed(PurePosixPath(name).stem)


def _longest_known(stem: str, known: Collection[str]) -> str:
    """The longest known class that ends at an underscore of the stem, or else what precedes the first."""
    starts = [stem[: underscore.start()] for underscore in re.finditer("_", stem)]
    return max((start for start in starts if start in known), key=len, default=stem.partition("_")[0])


def _prefixes(source: Path, names: list[str], naming: Naming | None, known: Collection[str] | None) -> list[str]:
    """The class of each flat name. Underscores occur inside classes too, and in what follows them."""
    stems = list(map(stem_of, names))
    first = [stem.partition("_")[0] for stem in stems]
    last = [stem.rpartition("_")[0] for stem in stems]
    if naming:
        return first if naming == "first_underscore" else last
    if known is not None:
        return [_longest_known(stem, known) for stem in stems]
    # What precedes the first number, unless the last underscore gives other classes that could be meant.
    matches = list(map(_NUMBERED.match, stems))
    early = [match[1] for match in matches if match] if all(matches) else first
    if len(set(last)) == len(set(early)) or 2 * len(set(last)) > len(last):
        return early if len(set(early)) > 1 or len(set(first)) == len(set(last)) else last
    if len(set(early)) == 1:
        return last
    place = next(place for place in range(len(names)) if early[place] != last[place])
    raise HaeError(
        f"the class of {names[place]} in {source} may be {early[place]!r} or {last[place]!r}: "
        "choose with --data.layout first_underscore or last_underscore"
    )


def _is_flat(paths: Paths) -> bool:
    stems = list(map(stem_of, paths))
    return all("_" in stem[1:] for stem in stems) and not all(map(_UNNAMED.match, stems))


def _folders(source: Path, paths: Paths, naming: Naming | None, unlabelled: bool) -> dict[str, str]:
    """Each name's class. An image outside any class folder has none, which needs a `naming` or `unlabelled`."""
    inner = _unwrapped(paths)
    if all(len(path) == 1 for path in inner.values()):
        inner = {name: path[-2:] for name, path in paths.items()}
    in_folders = {name: path[:-1] for name, path in inner.items() if len(path) > 1}
    if naming:
        steps = {"top_folder": slice(1), "parent_folder": slice(-1, None)}.get(naming, slice(None))
        return {name: class_name("/".join(folders[steps])) for name, folders in in_folders.items()}
    deepest = max(inner, key=lambda name: len(inner[name]))

    def mixed(name: str) -> str:
        return (
            f"{source} must hold one folder for each class, side by side, but has both {name} and {deepest}: "
            "move one, or say which folders name the class with --data.layout parent_folder, top_folder or folder_path"
        )

    for name, folders in in_folders.items():
        require(folders[:-1] == in_folders[deepest][:-1], mixed(name))
    loose = sorted(inner.keys() - in_folders.keys(), key=lambda name: ("_" in stem_of(name), name))
    if loose and not unlabelled:
        raise NeedsClasses(
            mixed(loose[0])
            if in_folders
            else f"cannot tell the class of {loose[0]} in {source}: it is not inside a class folder, not named "
            "<class>_<number>, and in no CSV file of labels"
        )
    return {name: folders[-1] for name, folders in in_folders.items()}


def _merged(paths: Paths) -> list[str]:
    """The names that several folders of images share."""
    counts = Counter(folders[-1] for folders in {path[:-1] for path in paths.values()} if folders)
    return sorted(name for name, count in counts.items() if count > 1)


def _names_no_class(part: Part | None, paths: Paths, training: Paths) -> bool:
    """Whether the one folder of a held-out part, such as `test/images/`, is no class."""
    folders = next(iter(paths.values()))[:-1]
    wrappers = next(iter(training.values()))[:-2]
    return not folders or folders[-1] in {*_NO_CLASS_FOLDERS, *wrappers} or part_named(folders[-1]) == part


def by_names(
    files: Files,
    images: list[str],
    naming: Naming | None = None,
    known: Collection[str] | None = None,
    unlabelled: bool = False,
) -> Contents:
    """Given `known` classes, a flat name takes the longest that starts it, else its first underscore ends it."""
    groups = by_part(images)
    source = files.path
    main = groups["train" if "train" in groups else None]
    # The parts whose images all lie in one folder.
    loose = {part for part, paths in groups.items() if len({path[:-1] for path in paths.values()}) == 1}
    if naming:
        flat = naming.endswith("underscore")
    else:
        flat = bool(loose - {"valid", "test"}) and _is_flat(main)
        # `photos/rose/rose_1.jpg` alone is one class folder.
        if flat and None in groups and min(map(len, main.values())) > 1 and known is None:
            flat = len(set(_prefixes(source, list(main), None, None))) > 1

    labels: dict[str, str] = {}
    if flat:
        named = [n for paths in groups.values() if naming or _is_flat(paths) for n in paths if "_" in stem_of(n)[1:]]
        labels |= zip(named, _prefixes(source, named, naming, known), strict=True)
    for part, paths in groups.items():
        withheld = paths is not main and part in loose and (flat or _names_no_class(part, paths, main))
        if not withheld and not (flat and (naming or part in loose)):
            labels |= _folders(source, paths, naming, unlabelled)

    odd = [name for name in main if "_" not in stem_of(name)]
    notes = []
    if not naming and not flat and loose - {"valid", "test"} and 0 < 2 * len(odd) < len(main):
        notes.append(f"the files' names give no classes, as {some(odd)} cannot be read as <class>_<number>")
    merged = _merged(main) if naming == "parent_folder" else []
    if merged:
        notes.append(
            f"folders of one name count as one class ({some(merged)}): --data.layout folder_path keeps them apart"
        )
    left_out = [] if unlabelled and not naming else [name for name in main if not labels.get(name)]
    if len(left_out) == len(main):
        raise HaeError(f"--data.layout {naming} finds no class in {source}, whose first image is {left_out[0]}")
    records = [
        Record(name, labels.get(name) or None, part)
        for part, paths in groups.items()
        for name in paths
        if labels.get(name) or paths is not main or unlabelled
    ]
    if left_out and not unlabelled:
        notes.append(f"images left out, as their names give no class: {some(left_out)}")
    layout = FOLDERS if labels else NO_LABELS
    return Contents(FLAT if flat else layout, records, files.open, notes)
