"""Table 1 of *The Euclidean Space is Evil*: its data sets, how the field scores them, and the published figures."""

from dataclasses import dataclass, replace
from typing import Literal

from hae.edits.options import Edit
from hae.figures.sections import Cell

DataSetName = Literal["flowers", "animal_faces", "vggfaces"]

# Outputs of each class.
FIELD_OUTPUTS = 128
LOFGAN = "https://github.com/edward3862/LoFGAN-pytorch"


@dataclass(frozen=True)
class PaperDataSet:
    """One of the paper's data sets. `references`, `real_images` and `size` are those of WaveGAN's and LSO's code.

    Attributes:
        classes: How many the paper uses, of which `unseen` are scored.
        references: Images of each unseen class that outputs are made from.
        real_images: Other images of each such class, which the outputs are compared with.
        size: The side of both, in pixels.
        source: Where it is published.
    """

    title: str
    classes: int
    unseen: int
    references: int
    real_images: int
    size: int
    source: str


DATA_SETS: dict[DataSetName, PaperDataSet] = {
    "flowers": PaperDataSet(
        "Flowers",
        classes=102,
        unseen=17,
        references=10,
        real_images=30,
        size=128,
        source="https://www.robots.ox.ac.uk/~vgg/data/flowers/102/ (unpack 102flowers.tgz beside imagelabels.mat)",
    ),
    "animal_faces": PaperDataSet(
        "Animal Faces",
        classes=149,
        unseen=30,
        references=10,
        real_images=90,
        size=128,
        source=f"https://github.com/NVlabs/FUNIT (crops of ImageNet), and in part as animal_128.npy at {LOFGAN}",
    ),
    "vggfaces": PaperDataSet(
        "VGGFaces",
        classes=2374,
        unseen=572,
        references=30,
        real_images=70,
        size=64,
        source=f"https://www.robots.ox.ac.uk/~vgg/data/vgg_face/, and in part as vgg_face_data_rgb.npy at {LOFGAN}",
    ),
}

# Shots, then FID and LPIPS on each data set. WaveGAN's figures are from its own paper, and not in Table 1.
TABLE_1 = {
    "DAWSON": "3 188.96 0.0583 208.68 0.0642 137.82 0.0769",
    "MatchingGAN": "3 143.35 0.1627 148.52 0.1514 118.62 0.1695",
    "F2GAN": "3 120.48 0.2172 117.74 0.1831 109.16 0.2125",
    "LoFGAN": "3 79.33 0.3862 112.81 0.4964 20.31 0.2869",
    "WaveGAN": "3 42.17 0.3868 30.35 0.5076 4.96 0.3822",
    "DeltaGAN": "1 109.78 0.3912 89.81 0.4418 80.12 0.3146",
    "Disco-FUNIT": "1 90.12 0.4436 71.44 0.4511",
    "AGE": "1 45.96 0.4305 28.04 0.5575 34.86 0.3294",
    "SAGE": "1 43.52 0.4392 27.43 0.5448 34.97 0.3232",
    "HAE": "1 50.10 0.4739 26.33 0.5636 35.93 0.5919",
}
CAVEAT = (
    "References and real images are counted for each class. FID falls as the real images grow in number, and changes "
    "with their size. Only WaveGAN's row, which is from its own paper, is known to follow this protocol. LoFGAN's code "
    f"draws {FIELD_OUTPUTS} real images with repeats, and the other rows' sizes are not stated."
)


def as_published(edit: Edit) -> Edit:
    """The edit as the paper makes it: from the encoder's inversion, which is not refined."""
    if "refine" not in edit.options:
        return edit
    return replace(edit, options=edit.options | {"refine": 0})


def size_cells(references: float, real_images: float, size: int) -> dict[str, Cell]:
    """The cells that say how a row was scored, from the counts of one class."""
    return {"References": f"{references:.3g}", "Real images": f"{real_images:.3g}", "Size": f"{size} px"}


def _published_sizes(method: str, data_set: PaperDataSet) -> dict[str, Cell]:
    cells = size_cells(data_set.references, data_set.real_images, data_set.size)
    if method == "WaveGAN":
        return cells
    if method == "LoFGAN":
        return cells | {"Real images": f"{data_set.real_images}, resampled"}
    return dict.fromkeys(cells, "not stated")


def published_rows(name: DataSetName, fid_column: str, lpips_column: str) -> list[dict[str, Cell]]:
    """A row for each method that has figures on the data set."""
    first = 2 * list(DATA_SETS).index(name)
    rows: list[dict[str, Cell]] = []
    for method, line in TABLE_1.items():
        shots, *scores = line.split()
        if first < len(scores):
            sizes = _published_sizes(method, DATA_SETS[name])
            figures = {fid_column: scores[first], lpips_column: scores[first + 1]}
            rows.append({"Method": f"{method} (published)", "Shots": shots, **sizes, **figures})
    return rows
