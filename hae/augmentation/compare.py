"""`hae augment --compare`, from its flags to its page. Making a `Compare` checks the request."""

import argparse
from collections.abc import Collection
from pathlib import Path

import torch

from hae.augmentation.arms import Learner, Probing, Tuning
from hae.augmentation.filling import Filling, Form
from hae.augmentation.page import PAGE, write_page
from hae.augmentation.recall import Comparison
from hae.augmentation.splits import FOLDS, deal, fold_splits, own_split
from hae.augmentation.training import Files, FineTuning
from hae.compute import Compute
from hae.data.mirroring import may_mirror
from hae.errors import require, require_at_least, require_between
from hae.iterables import batched
from hae.metrics.classifier import ClassifyConfig
from hae.model import Model
from hae.networks.backbones import load_backbone
from hae.text import some

FINE_TUNING_LR = 3e-4


class Compare:
    def __init__(self, options: argparse.Namespace, filling: Filling, guides: Collection[str], model: Model) -> None:
        require_at_least(1, **{"--check-steps": options.check_steps})
        require_between(32, 1024, **{"--input-size": 32 if options.input_size is None else options.input_size})
        self.options, self.filling, self.model, self.folds = options, filling, model, []
        tested = filling.test_labels & filling.classes.keys()
        if len(tested) < 2:
            self.folds = deal(filling.testable(guides), options.seed, "--compare")
            tested = {label for label, names in filling.classes.items() if names[1:]}
        self.untested = [label for label in filling.rare if label not in tested]
        self.need = "two images" if self.folds else "an image in the test split"
        require(
            len(self.untested) < len(filling.rare),
            f"--compare cannot test any rare class ({some(self.untested)}): a class needs {self.need}",
        )
        self.backbone = load_backbone(options.backbone, options.input_size)

    def _seen(self, sources: list[str]) -> str:
        model = self.model
        found = [
            model.has_seen(self.filling.squares(part, model.resolution, model.fit)) for part in batched(sources, 64)
        ]
        if found[0] is None:
            return (
                "The model does not record its training images. If the test images were among them, this flatters it."
            )
        if seen := sum(int(each.sum()) for each in found if each is not None):
            return f"The model was trained on {seen} of the {len(sources)} test images, which may flatter it."
        return "The model was not trained on any test image."

    def run(self, root: Path, _form: Form) -> list[str]:
        options, filling, backbone, seed = self.options, self.filling, self.backbone, self.options.seed
        entries, labels, compute = filling.entries, list(filling.classes), Compute.choose(options.device)
        splits = fold_splits(entries, self.folds) if self.folds else own_split(filling.test_entries, labels, seed)
        tests = [entry for split in splits for entry in split.tests]
        files = Files(root, labels, backbone.side, "squash", filling.levels)
        real = [entry.source for entry in entries if entry.kind == "real"]
        mirror = may_mirror(
            lambda rows: filling.squares([real[r] for r in rows], 32, "squash"), torch.arange(len(real)), seed
        )

        learner: Learner
        if options.fine_tune:
            config = ClassifyConfig(steps=options.check_steps, lr=FINE_TUNING_LR)
            learner = Tuning(
                FineTuning(files, backbone.network, config, compute, backbone.prepare), entries, mirror, seed
            )
            how = f"fine-tuned for {config.steps} steps of {config.batch} images"
        else:
            learner = Probing(files, entries, tests, backbone, compute, mirror, seed)
            how = f"under a linear probe, which learns from {learner.count} samples of each class"
        comparison = Comparison(learner, splits, filling.rare)
        notes = [
            f"The classifier is {backbone.name} at {backbone.side} px, {how}, {learner.repeats} times for each arm.",
            f"TrivialAugmentWide follows a random crop{' and flip' * mirror}.",
            f"It is tested on {len(tests)} real images, {f'in {FOLDS} folds' if self.folds else 'of the test split'}, "
            "which are neither references nor guides there.",
            self._seen([entry.source for entry in tests]),
        ]
        if self.untested:
            notes.append(f"Too small to test, as a class needs {self.need}: {some(self.untested)}.")
        write_page(comparison, files, entries, notes)
        return [comparison.verdict, *notes, f"Page  {(options.out / PAGE).absolute().as_uri()}"]
