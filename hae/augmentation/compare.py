"""`hae augment --compare`, from its flags to its page."""

import argparse

import torch

from hae.augmentation import arms
from hae.augmentation.arms import Augmentations, Learner, Probing, Tuning
from hae.augmentation.copying import DatasetCopy
from hae.augmentation.naming import PAGE
from hae.augmentation.originals import Originals
from hae.augmentation.page import write_page
from hae.augmentation.recall import Comparison
from hae.augmentation.splits import FOLDS, LEAST_TESTED, plan_tests
from hae.augmentation.training import FineTuning, WrittenImages
from hae.compute import Compute
from hae.data.mirroring import may_mirror
from hae.edits.options import Edit
from hae.errors import require, require_at_least, require_between
from hae.iterables import batched
from hae.metrics.classifier import ClassifyConfig
from hae.model import Model
from hae.networks.backbones import load_backbone
from hae.text import some
from hae.transform.random_edit import RandomEdit

FINE_TUNING_LR = 3e-4


class Compare:
    """Making one checks the request, and chooses the test images. `model` must be as `hae.load` gave it."""

    def __init__(self, options: argparse.Namespace, originals: Originals, model: Model, edit: Edit) -> None:
        require_at_least(1, **{"--fine-tune-steps": options.fine_tune_steps})
        if options.input_size is not None:
            require_between(32, 1024, **{"--input-size": options.input_size})
        self.options = options
        self.originals = originals
        self.plan = plan_tests(originals, options.seed)
        self.need = "two different images" if self.plan.in_folds else "an image of its own in the test split"
        require(
            set(originals.rare) & set(self.plan.labels.values()),
            f"--compare cannot test any rare class ({some(originals.rare)}): a class needs {self.need}",
        )
        self.flattered = False
        self.training_note = self._leave_out_trained_images(model)
        self.transform_options = {"method": edit.method, **edit.options}
        # `model.transform` would move the networks to the CPU, for a DataLoader's workers.
        self.transform = RandomEdit(model.method(edit.method), edit, 1, model.range)
        self.backbone = load_backbone(options.backbone, options.input_size)

    def _leave_out_trained_images(self, model: Model) -> str:
        """Images that the model was trained on are tested only if the others would not do. Returns a note on that."""
        names = list(self.plan.labels)
        trained: set[str] = set()
        for part in batched(names, 64):
            seen = model.training_record.contains(self.originals.squares(part, model.resolution, model.fit))
            if seen is None:
                return (
                    "The model does not record its training images. If test images were among them, that flatters it."
                )
            trained.update(name for name, is_seen in zip(part, seen, strict=True) if is_seen)
        if not trained and model.training_record.finds_copies:
            return "The model was not trained on any test image, whole or resized."
        if not trained:
            return "No test image is exactly a training image, but this older model cannot recognise one saved again."
        note = f"The model was trained on {len(trained)} of the {len(names)} test images"
        fresh = self.plan.without(trained)
        tested_rare = set(self.originals.rare) & set(self.plan.labels.values())
        if len(fresh.labels) >= LEAST_TESTED and tested_rare <= set(fresh.labels.values()):
            self.plan = fresh
            return f"{note}, so those are left out."
        self.flattered = True
        return f"{note}, and may hold them as guides. For a fair test, put images that it has not seen in test/."

    def _how_to_use(self, arm: str) -> str:
        keywords = ", ".join(f"{name}={value!r}" for name, value in self.transform_options.items())
        originals = f"train on {self.originals.path} itself"
        trivial = "a random crop and v2.TrivialAugmentWide()"
        steps = {
            arms.NOTHING: f"add nothing: {originals}, with no augmentation",
            arms.TRIVIAL: f"{originals}, with {trivial}",
            arms.NEW_IMAGES: f"train on {self.options.out}, with {trivial}",
            arms.WEIGHTED: f"train on {self.options.out}, sampled by the weight column of manifest.csv, with {trivial}",
            arms.TRANSFORM: (
                f"{originals}, with hae.load({self.options.model!r}).transform(p=0.5, {keywords}) before {trivial}"
            ),
        }
        return f"To use it, {steps[arm]}. Draw every class equally often."

    def _test_notes(self) -> list[str]:
        plan = self.plan
        where = f"in {FOLDS} folds" if plan.in_folds else "of the test split"
        notes = [f"It is tested on {len(plan.labels)} real images, {where}, and never on one that it learnt from."]
        if plan.copies:
            notes.append(f"{plan.copies} image(s) are not tested, as they are copies or edits of others.")
        notes.append(self.training_note)
        untested = [label for label in self.originals.rare if label not in plan.labels.values()]
        if untested:
            notes.append(f"Too small to test, as a class needs {self.need}: {some(untested)}.")
        return notes

    def _may_mirror(self) -> bool:
        names = [name for names in self.originals.classes.values() for name in names]

        def read(rows: torch.Tensor) -> torch.Tensor:
            return self.originals.squares([names[row] for row in rows], 32, "squash")

        return may_mirror(read, torch.arange(len(names)), self.options.seed)

    def run(self, copy: DatasetCopy) -> list[str]:
        """Write the page into the finished copy. Returns the lines to print."""
        options = self.options
        backbone = self.backbone
        compute = Compute.choose(options.device)
        real = {entry.source: entry for entry in copy.entries + copy.other_entries if entry.kind == "real"}
        levels = self.originals.listing.config.range
        images = WrittenImages(copy.root, list(self.originals.classes), backbone.side, "squash", levels)
        augmentations = Augmentations(self._may_mirror(), self.transform)

        learner: Learner
        if options.fine_tune:
            config = ClassifyConfig(steps=options.fine_tune_steps, lr=FINE_TUNING_LR)
            learner = Tuning(FineTuning(images, backbone, config, compute), copy.entries, augmentations, options.seed)
            how = f"fine-tuned for {config.steps} steps of {config.batch} images"
        else:
            tests = [real[name] for name in self.plan.labels]
            learner = Probing(images, copy.entries, tests, backbone, compute, augmentations, options.seed)
            how = f"under a linear probe, which learns from {learner.count} samples of each class"
        comparison = Comparison(learner, self.plan.splits, real, self.originals.rare)
        verdict = comparison.verdict
        if self.flattered:
            verdict += " The model was trained on test images, which may flatter it."
        notes = [
            f"{comparison.winner} {self._how_to_use(comparison.best_arm)}",
            f"The classifier is {backbone.name} at {backbone.side} px, {how}, {learner.repeats} times for each arm.",
            f"TrivialAugmentWide follows a random {'crop and flip' if augmentations.mirror else 'crop'}.",
            *self._test_notes(),
        ]
        write_page(comparison, images, copy.entries, verdict, notes)
        return [verdict, *notes, f"Page  {(options.out / PAGE).absolute().as_uri()}"]
