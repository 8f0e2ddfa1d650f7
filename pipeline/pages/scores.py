"""The report's tables of scores, from metrics.json."""

from typing import Any

from hae.figures.sections import Cell, Section, Table
from hae.intervals import Estimate
from hae.metrics.baselines import BASELINES
from pipeline.pages.verdict import wins

GUIDE = (
    "Retention is the share of images that a linear probe on DINOv2 assigns to their reference's class. Diversity is "
    "the mean distance between two images from one {within}. Read them together: a copy keeps its class, and any "
    "unrelated image is diverse. One-shot accuracy is that of a probe on ResNet-18 that has learnt from one reference "
    "of each class and its outputs. The Fréchet and kernel distances compare the outputs with real images. Precision "
    "is the share of outputs that lie among the real images, and recall is the reverse. The protocol is {protocol}. "
    "A highlighted row clearly beats the best baseline. "
)
FEWEST_REFERENCES = 10


def labels_in(metrics: dict[str, Any]) -> dict[str, str]:
    return BASELINES | ({} if metrics["data"]["mirror"] else {"crop_flip": "Crop (these images may not be mirrored)"})


def _scores(role: str, result: dict[str, Any], labels: dict[str, str], text: str) -> Section:
    rows: list[dict[str, Cell]] = [
        {"Outputs": labels.get(source, source)}
        | {name: Estimate(scores[name], *interval) for name, interval in scores["intervals"].items()}
        | {"Images": str(scores["images"])}
        for source, scores in result["scores"].items()
    ]
    text += "There are {classes} classes, {references} references and {real_images} other real images. ".format(
        **result
    )
    text += f"Retention by chance is {1 / result['classes']:.3f}."
    if result["references"] < FEWEST_REFERENCES:
        text += " These are too few images for the intervals to be more than a rough guide."
    for method, latent in result.get("latent", {}).items():
        spaces = (
            f"{value:.2f} in {name.removeprefix('nearest_neighbour_')}"
            for name, value in latent.items()
            if f"{name}_low" in latent
        )
        text += f" Nearest-neighbour accuracy on {method}'s codes is {', and '.join(spaces)}."
    winners = [
        place for place, name in enumerate(result["scores"]) if name not in BASELINES and wins(result["scores"], name)
    ]
    return Section(f"Scores on the {role} images", text, Table(rows, winners), folded=role != "unseen")


def score_sections(metrics: dict[str, Any]) -> list[Section]:
    config = metrics["config"]
    study = metrics["classifier"]
    protocol = metrics["protocol"]
    labels = labels_in(metrics)
    method = config["generate"]["method"]
    added = labels | {"real": "Nothing", "generated": method, "generated_crop_flip": f"{method}, with crop+flip"}
    accuracies: list[dict[str, Cell]] = [
        {"Added": added[name], "Accuracy, %": f"{100 * row['mean']:.1f} ± {100 * row['std']:.1f}"}
        | {"Training images": str(row["train_images"])}
        for name, row in study["conditions"].items()
    ]
    guide = GUIDE.format(within="reference" if protocol == "standard" else "class", protocol=protocol)
    shared = ""
    if metrics["data"]["held_out"] != "classes":
        shared = "The real images include seen ones of the same class. "
    return [
        _scores("unseen", metrics["unseen"], labels, guide + shared),
        _scores("validation", metrics["validation"], labels, "Tune on this table, never on the one above. " + shared),
        Section(
            "Do the images help a classifier?",
            f"A ResNet-18 is fine-tuned on a few unseen images, and tested on {study['test_images']} other real "
            f"images. The table gives the mean and standard deviation over {config['classify']['seeds']} seeds.",
            Table(accuracies),
        ),
    ]
