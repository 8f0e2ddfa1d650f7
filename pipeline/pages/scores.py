"""The report's tables of scores, from metrics.json."""

from typing import Any

from hae.figures.sections import Cell, Section, Table
from hae.metrics.baselines import BASELINES
from hae.metrics.intervals import Estimate

GUIDE = (
    "Read the scores together: a copy keeps its class, and any unrelated image is diverse. Retention is the share of "
    "images that a linear probe on DINOv2 assigns to their reference's class. Diversity is the mean distance between "
    "two images from one {within}. The Fréchet distance to real images of these classes is higher for smaller "
    "samples; the kernel distance is not. Precision is the share of outputs that lie among the real images, and "
    "recall the reverse. The protocol is {protocol}. "
)


def _scores(role: str, result: dict[str, Any], labels: dict[str, str], text: str) -> Section:
    rows: list[dict[str, Cell]] = [
        {"Outputs": labels.get(source, source)}
        | {name: Estimate(scores[name], *interval) for name, interval in scores["intervals"].items()}
        | {"Images": str(scores["images"]), "Pairs": str(scores["pairs"])}
        for source, scores in result["scores"].items()
        if source != "hae"
    ]
    sizes = "{classes} classes, {references} references and {real_images} other real images. ".format(**result)
    chance = f"Retention by chance is {1 / result['classes']:.3f}."
    return Section(f"Scores on the {role} classes", text + sizes + chance, Table(rows))


def score_sections(metrics: dict[str, Any]) -> list[Section]:
    config, study, protocol = metrics["config"], metrics["classifier"], metrics["protocol"]
    labels = BASELINES | ({} if metrics["data"]["mirror"] else {"crop_flip": "Crop (these images may not be mirrored)"})
    method = config["generate"]["method"]
    added = labels | {"real": "Nothing", "hae": method, "hae_crop_flip": f"{method}, with crop+flip"}
    accuracies: list[dict[str, Cell]] = [
        {"Added": added[name], "Accuracy, %": f"{100 * row['mean']:.1f} ± {100 * row['std']:.1f}"}
        | {"Training images": str(row["train_images"])}
        for name, row in study["conditions"].items()
    ]
    guide = GUIDE.format(within="reference" if protocol == "standard" else "class", protocol=protocol)
    return [
        _scores("unseen", metrics["unseen"], labels, guide),
        _scores("validation", metrics["validation"], labels, "Tune on this table, never on the one above. "),
        Section(
            "Do the images help a classifier?",
            f"A ResNet-18 from the seen classes, fine-tuned on the unseen ones, and tested on {study['test_images']} "
            f"real images. Mean and standard deviation over {config['classify']['seeds']} seeds.",
            Table(accuracies),
        ),
    ]
