"""What the report says of the data and the settings."""

from typing import Any

from hae.data.dataset import Dataset
from hae.data.splits import class_of
from hae.recipes.presets import PRESETS
from pipeline.execution.keys import keyed, settings_of

HELD_OUT = {
    "classes": "Whole classes were held out, so the scores are of classes that the model has never seen.",
    "images": "With too few classes to spare, images were held out: the scores are of new images of known classes.",
    "clusters": "Clusters of similar images stand in for classes, and images of each were held out. Retention and "
    "accuracy say whether an output stays in its cluster.",
}


def _preset(settings: dict[str, Any]) -> str:
    """The nearest to the nested settings that the report rests on. The methods' order does not count."""
    sections = settings.keys() - {"methods"}
    own = keyed({name: settings[name] for name in sections}, settings["methods"])
    theirs = {name: settings_of(preset, sections) for name, preset in PRESETS.items()}
    changes = {name: sum(own.get(key) != each.get(key) for key in own | each) for name, each in theirs.items()}
    for name, preset in PRESETS.items():
        changes[name] += preset.trained != settings["methods"]
    name = min(changes, key=changes.__getitem__)
    return name + (f", with {changes[name]} setting(s) changed" if changes[name] else "")


def overview(settings: dict[str, Any], data: Dataset, scored_size: int) -> str:
    named = len({class_of(image_id) for image_id in data.ids} - {""})
    unlabelled = f", {data.unlabelled} of them with no label" if data.unlabelled else ""
    return (
        f"{len(data.ids)} images in {named} {'class' if named == 1 else 'classes'}{unlabelled}, scored at "
        f"{scored_size} px. The preset is {_preset(settings)}. {HELD_OUT[data.held_out]}"
    )


def summary(settings: Any, data: dict[str, Any]) -> list[str]:
    """From the report's settings: the methods, the split, and what a reader must know to trust the scores."""
    edits = (f"{name} ({settings.generate.edit(name)})".removesuffix(" ()") for name in settings.model)
    lines = [f"Methods: {', '.join(edits)}. The default is {settings.generate.method}."]
    if data["held_out"] == "classes":
        lines.append(
            "There are {seen} seen, {validation} validation and {unseen} unseen classes.".format_map(data["classes"])
        )
    if data["unlabelled"] or data["held_out"] == "clusters":
        lines.append("Training pairs of images with no usable label come from clusters of their ResNet-18 features.")
    if data["skipped"]:
        lines.append(f"{len(data['skipped'])} unreadable file(s) were skipped: metrics.json names them.")
    if settings.origin:
        lines.append(
            f"Networks were {'fine-tuned' if settings.origin.tuned else 'taken'} from a file: "
            f"{', '.join(settings.origin.networks)}. "
            "If they were trained on the validation or unseen classes, the scores flatter them."
        )
    if settings.data.train_on_validation:
        lines.append("The validation classes are among the seen ones, and were trained on: do not tune on them.")
    return lines
