"""`hae evaluate`: score folders of outputs as the pipeline scores its own, and lay several side by side."""

import random
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from hae.data.dataset import DataConfig
from hae.data.mirroring import may_mirror
from hae.data.names import stem_of
from hae.errors import require, require_between
from hae.figures.sheets import sheet
from hae.metrics.baselines import FREE_BASELINES, baseline_outputs
from hae.metrics.distribution import parts_for
from hae.metrics.folders import ImageFolder
from hae.metrics.protocol import MetricsConfig
from hae.metrics.published import FIELD_OUTPUTS
from hae.metrics.scores import Evaluator, Scorer
from hae.seeding import shuffled
from hae.text import some

MOST_FOLDERS = 26
ROWS_SHOWN = 20
OUTPUTS_SHOWN = 3
ALL_IMAGES = "all"


class Evaluation:
    """Making one lists the folders and checks that they can be compared, before any network is loaded.

    Attributes:
        outputs: For each folder and class, the files of each reference.
        pooled: Whether all images count as one class: the real ones have no labels, or each folder has one class.
        paired: Whether every reference has two outputs or more, so that diversity can be measured within each.
        references: For each class, the real files that the outputs name as their references, by stem.
    """

    def __init__(
        self, real: Path, generated: Sequence[Path], size: int | None, opened: ExitStack, config: DataConfig
    ) -> None:
        """Open and check the folders, which stay open as long as `opened` does."""
        require(len(generated) <= MOST_FOLDERS, f"at most {MOST_FOLDERS} folders can be compared at once")
        require(len({path.resolve() for path in generated}) == len(generated), "a folder of outputs is named twice")
        self.data = config
        self.real = ImageFolder(real, opened, self.data)
        plain = DataConfig(fit=self.data.fit, range=self.data.range)
        self.folders = [ImageFolder(path, opened, plain, self.real.classes) for path in generated]
        self.pooled = "" in self.real.classes or all(len(source.classes) == 1 for source in (self.real, *self.folders))
        if self.pooled:
            for folder in (self.real, *self.folders):
                folder.pool(ALL_IMAGES)
        self.classes = list(self.folders[0].classes)
        for folder in self.folders:
            require(
                "" not in folder.classes,
                f"the images of {folder.path} have no classes, and those of {real} have: put them in class folders, "
                "or pass --data.layout none to score all as one class",
            )
            for name in sorted(folder.classes.keys() - self.real.classes.keys()):
                require(False, f"the class {name!r} of {folder.path} is not in {real}")
            for name in sorted(folder.classes.keys() ^ set(self.classes)):
                require(False, f"the class {name!r} is in only one of {generated[0]} and {folder.path}")

        grouped = [{name: folder.by_reference(name) for name in self.classes} for folder in self.folders]
        self.paired = all(
            len(files) > 1 for classes in grouped for groups in classes.values() for files in groups.values()
        )
        self.references = {
            name: {stem: file for file, stem in self.real.stems(name).items() if any(stem in g[name] for g in grouped)}
            for name in self.classes
        }
        self.outputs = grouped
        self.held_out = {
            name: [file for file, stem in self.real.stems(name).items() if stem not in self.references[name]]
            for name in self.classes
        }
        for name, files in self.held_out.items():
            require(
                len(files) >= 2, f"{real} needs 2 images of {name!r} that were not references, and has {len(files)}"
            )
        self._sizes = {folder.path: folder.sizes() for folder in (self.real, *self.folders)}
        self.size = min(min(self._sizes[path][0]) for path in generated) if size is None else size
        require_between(32, 1024, **{"the images' side (--size)": self.size})
        for name, files in self.held_out.items():
            first = self.real.read(files[:1], self.size)
            require(
                any(not self.real.read([file], self.size).equal(first) for file in files[1:]),
                f"{real} needs 2 different images of {name!r} that were not references, "
                f"and its {len(files)} are copies of one",
            )

    def scored_files(self, config: MetricsConfig) -> list[dict[str, list[list[str]]]]:
        """The files of `outputs` that are scored. The field's protocols take 128 a class, in turn or evenly."""
        chosen = [{name: list(groups.values()) for name, groups in outputs.items()} for outputs in self.outputs]
        for folder, classes in zip(self.folders, chosen, strict=True):
            for name, groups in classes.items():
                turns = sorted((turn, group) for group, files in enumerate(groups) for turn in range(len(files)))
                least = 2 if config.protocol == "standard" else FIELD_OUTPUTS
                require(
                    len(turns) >= least,
                    f"the {config.protocol} protocol needs {least} outputs a class, "
                    f"and {folder.path} has {len(turns)} of {name!r}",
                )
                if config.protocol != "standard":
                    spacing = max(len(groups) / FIELD_OUTPUTS, 1)
                    taken = [turns[int(place * spacing)][1] for place in range(FIELD_OUTPUTS)]
                    classes[name] = [groups[group][: taken.count(group)] for group in sorted(set(taken))]
        return chosen

    def scored_real(self, config: MetricsConfig) -> list[list[str]]:
        """The real files of each class that are scored. The field's protocols draw a fixed number."""
        if config.protocol == "standard":
            return list(self.held_out.values())
        chosen = []
        for name, files in self.held_out.items():
            places = shuffled(torch.arange(len(files)), 0, "real", name)[: config.most_real]
            chosen.append([files[place] for place in sorted(places.tolist())])
        return chosen

    def changes(self, config: MetricsConfig) -> list[str]:
        """All that is changed or left out before scoring."""
        notes = [note for folder in (self.real, *self.folders) for note in folder.notes]
        if len(self.classes) == 1:
            reason = "all images count as one class" if self.pooled else "the outputs are of one class"
            notes.append(f"{reason}, so class retention and one-shot accuracy are left out")
        for path, sizes in self._sizes.items():
            oblong = sum(width != height for width, height in sizes)
            if oblong:
                notes.append(f"{path}: {oblong} images are made square by {self.data.fit} (--data.fit)")
            sides = [min(size) for size in sizes if min(size) != self.size]
            if sides:
                span = " to ".join(map(str, sorted({min(sides), max(sides)})))
                notes.append(f"{path}: {len(sides)} images of {span} px are resized to {self.size} (--size)")
        absent = sorted(self.real.classes.keys() - set(self.classes))
        if absent:
            notes.append(f"{self.real.path}: classes with no outputs are left out: {some(absent)}")
        references = sum(map(len, self.references.values()))
        if references:
            notes.append(f"{self.real.path}: {references} images were references, and are left out of the real ones")
        spare = sum(map(len, self.held_out.values())) - sum(map(len, self.scored_real(config)))
        if spare:
            notes.append(
                f"{self.real.path}: {spare} images are left out, as the {config.protocol} protocol takes "
                f"{config.most_real} of a class on {config.field_sizes.title} (--table1)"
            )
        scored_size = config.scored_size(self.size)
        if scored_size != self.size:
            notes.append(f"the {config.protocol} protocol shrinks all images to {scored_size} px (--table1)")
        for folder, classes in zip(self.folders, self.scored_files(config), strict=True):
            scored = sum(len(files) for groups in classes.values() for files in groups)
            unused = len(self._sizes[folder.path]) - scored
            if unused:
                notes.append(f"{folder.path}: {unused} outputs are left out by the {config.protocol} protocol")
            if len(self.classes) > 1 and not self._sources(classes):
                notes.append(f"{folder.path}: no one-shot accuracy, as not every output is named <reference>-<number>")
        return notes

    def _sources(self, classes: dict[str, list[list[str]]]) -> list[list[str]] | None:
        """Each class's references, in the order of their outputs, if all are known."""
        sources = [
            [self.references[name].get(stem_of(files[0]).rpartition("-")[0], "") for files in groups]
            for name, groups in classes.items()
        ]
        return sources if all(map(all, sources)) else None

    def scores(self, evaluator: Evaluator) -> dict[str, Any]:
        """The baselines have the references, and the numbers of outputs, of the first folder that names them."""
        config = evaluator.config
        mirror = self.data.mirror
        real_files = self.scored_real(config)
        real = [evaluator.features(self.real.read(files, self.size)) for files in real_files]
        scorers = cache(partial(Scorer, config, real, [len(files) for files in real_files]))
        scores = {}
        baselines: dict[str, Any] = {}
        if mirror in (None, "auto"):
            files = [file for class_files in self.held_out.values() for file in class_files]
            mirror = may_mirror(
                lambda rows: self.real.read([files[row] for row in rows], 32), torch.arange(len(files)), 0
            )

        def score(folder: ImageFolder, classes: dict[str, list[list[str]]], baseline: str | None = None) -> Any:
            measured = []
            sources = self._sources(classes)
            for place, groups in enumerate(classes.values()):
                counts = list(map(len, groups))
                references = None
                if sources:
                    references = self.real.read(sources[place], self.size)
                if baseline and references is not None:
                    outputs: Sequence[Tensor] = baseline_outputs(baseline, references, counts, bool(mirror), 0)
                else:
                    outputs = folder.read([file for files in groups for file in files], self.size).split(counts)
                measured.append(evaluator.measure(outputs, counts, not self.paired, references))
            return scorers(parts_for(sum(map(len, classes.values())))).scores(measured)

        for folder, classes in zip(self.folders, self.scored_files(config), strict=True):
            scores[str(folder.path)] = score(folder, classes)
            if not baselines and self._sources(classes):
                baselines = {name: score(folder, classes, name) for name in FREE_BASELINES}
        return {
            "protocol": config.protocol,
            "size": config.scored_size(self.size),
            "fit": self.data.fit,
            "judge_size": config.judge_size,
            "classes": len(self.classes),
            "real_images": sum(map(len, real_files)),
            "references_left_out": sum(map(len, self.references.values())),
            "diversity_within": "reference" if self.paired and config.protocol == "standard" else "class",
            "changes": self.changes(config),
            "mirror": mirror,
            "scores": scores,
            "baselines": baselines,
        }

    def side_by_side(self, blind: bool, seed: int) -> tuple[Image.Image, list[list[Any]]]:
        """Fig. 19, and a key to it. `blind` shuffles the rows, the methods in each and their images (Appendix H)."""
        rng = random.Random(seed)
        names = rng.sample(self.classes, len(self.classes)) if blind else self.classes
        letters = [chr(ord("A") + place) for place in range(len(self.folders))]
        rows = []
        key = [["row", "class", "column", "folder"]]
        for number, name in enumerate(names[:ROWS_SHOWN], 1):
            common = [stem for stem in self.outputs[0][name] if all(stem in outputs[name] for outputs in self.outputs)]
            stem = next((stem for stem in common if not stem.startswith("/")), None)
            row = [self.real.read([self.references[name].get(stem or "", self.held_out[name][0])], self.size)]
            order = rng.sample(range(len(letters)), len(letters)) if blind else range(len(letters))
            for letter, place in zip(letters, order, strict=True):
                folder = self.folders[place]
                files = (self.outputs[place][name][stem] if stem else folder.classes[name])[:OUTPUTS_SHOWN]
                row.append(folder.read(rng.sample(files, len(files)) if blind else files, self.size))
                key.append([str(number), name, letter, str(folder.path)])
            rows.append(row)
        if blind:
            return sheet(rows, [str(number + 1) for number in range(len(rows))], ["Real", *letters]), key
        return sheet(rows, names[:ROWS_SHOWN], ["Real", *(str(folder.path) for folder in self.folders)]), key
