"""The report's tables of scores, from metrics.json."""

from typing import Any

from hae.figures.sections import Cell, Section, Table
from hae.intervals import Estimate
from hae.methods import PAPERS_METHOD
from hae.metrics.baselines import BASELINES
from pipeline.outputs import UNREFINED
from pipeline.pages.comparison import FEWEST_REFERENCES, FEWEST_TEST_IMAGES, is_comparable, labels_in, wins

GUIDE = (
    "Retention is the share of images that a linear probe on DINOv2 assigns to their reference's class. Diversity is "
    "the mean distance between two images from one {within}. Read them together: a copy keeps its class, and any "
    "unrelated image is diverse. One-shot accuracy is that of a probe on ResNet-18 that has learnt from one reference "
    "of each class and its outputs. The Fréchet and kernel distances compare the outputs with real images. The "
    "Fréchet distance rises as the sample shrinks, so rows with fewer images are given only the other. Precision "
    "is the share of outputs that lie among the real images, and recall is the reverse. The protocol is {protocol}. "
    "An arrow points the better way, and a highlighted row clearly beats the baselines. "
)
NOT_COMPARABLE = "too few images"


def _scores(role: str, result: dict[str, Any], labels: dict[str, str], text: str) -> Section:
    rows: list[dict[str, Cell]] = [
        {"Outputs": labels.get(source, source)}
        | {
            name: Estimate(scores[name], *interval) if is_comparable(result["scores"], source, name) else NOT_COMPARABLE
            for name, interval in scores["intervals"].items()
        }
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
    winners = [place for place, name in enumerate(result["scores"]) if name not in BASELINES and wins(result, name)]
    return Section(f"Scores on the {role} images", text, Table(rows, winners), folded=role != "unseen")


def _classifier_section(metrics: dict[str, Any]) -> Section:
    title = "Do the images help a classifier?"
    study = metrics["classifier"]
    if study["test_images"] < FEWEST_TEST_IMAGES:
        text = f"There are {study['test_images']} test images, and it takes {FEWEST_TEST_IMAGES} to tell."
        return Section(title, text, folded=True)
    method = metrics["config"]["generate"]["method"]
    added = {"real": "Nothing", "generated": method, "generated_crop_flip": f"{method}, with crop+flip"}
    labels = labels_in(metrics) | added
    accuracies: list[dict[str, Cell]] = [
        {"Added": labels[name], "Accuracy, % ↑": f"{100 * row['mean']:.1f} ± {100 * row['std']:.1f}"}
        | {"Training images": str(row["train_images"])}
        for name, row in study["conditions"].items()
    ]
    text = (
        f"A ResNet-18 is fine-tuned on a few unseen images, and tested on {study['test_images']} other real images. "
        f"The table gives the mean and standard deviation over {metrics['config']['classify']['seeds']} seeds."
    )
    return Section(title, text, Table(accuracies))


def score_sections(metrics: dict[str, Any]) -> list[Section]:
    protocol = metrics["protocol"]
    labels = labels_in(metrics) | {UNREFINED: f"{PAPERS_METHOD}, unrefined"}
    guide = GUIDE.format(within="reference" if protocol == "standard" else "class", protocol=protocol)
    notes = ""
    if metrics["data"]["held_out"] != "classes":
        notes += "The real images include seen ones of the same class. "
    if not metrics["data"]["mirror"]:
        notes += "These images may not be mirrored, so the baselines do not flip them. "
    return [
        _scores("unseen", metrics["unseen"], labels, guide + notes),
        _scores("validation", metrics["validation"], labels, "Tune on this table, never on the one above. " + notes),
        _classifier_section(metrics),
    ]
