"""Figures from *The Euclidean Space is Evil: Hyperbolic Attribute Editing for Few-shot Image Generation*."""

from typing import Literal, get_args

from hae.figures.sections import Cell, Table

DataSet = Literal["flowers", "animal_faces", "vggfaces"]
DATA_SETS: tuple[DataSet, ...] = get_args(DataSet)
TITLES = {"flowers": "Flowers", "animal_faces": "Animal Faces", "vggfaces": "VGGFaces"}

# Shots, then FID and LPIPS on each data set.
TABLE_1 = {
    "DAWSON": "3 188.96 0.0583 208.68 0.0642 137.82 0.0769",
    "MatchingGAN": "3 143.35 0.1627 148.52 0.1514 118.62 0.1695",
    "F2GAN": "3 120.48 0.2172 117.74 0.1831 109.16 0.2125",
    "LoFGAN": "3 79.33 0.3862 112.81 0.4964 20.31 0.2869",
    "DeltaGAN": "1 109.78 0.3912 89.81 0.4418 80.12 0.3146",
    "Disco-FUNIT": "1 90.12 0.4436 71.44 0.4511",
    "AGE": "1 45.96 0.4305 28.04 0.5575 34.86 0.3294",
    "SAGE": "1 43.52 0.4392 27.43 0.5448 34.97 0.3232",
    "HAE": "1 50.10 0.4739 26.33 0.5636 35.93 0.5919",
}
TABLE_2 = {
    "Hyperbolic": "50.10 0.4739 26.33 0.5636 35.93 0.5919",
    "Euclidean": "54.62 0.4293 25.27 0.5129 38.46 0.5908",
}
# Accuracy in Tables 3 to 6.
ACCURACIES = ("Animal Faces (Table 3)", "Animal Faces, AdamW (Table 4)", "Flowers (Table 5)", "VGGFaces (Table 6)")
TABLES_3_TO_6 = {
    "Real images only": ("58.67", "67.34", "71.76", "77.99"),
    "Plain inversion": ("", "", "", "69.53"),
    "Radius 6": ("60.10", "68.22", "79.21", "71.98"),
    "Radius 5.5": ("59.52", "68.56", "77.25", "72.53"),
    "Radius 5": ("59.05", "69.33", "75.29", "72.45"),
    "Radius 4.5": ("59.14", "68.22", "78.82", "72.32"),
    "Radius 4": ("58.57", "67.67", "75.29", "72.96"),
    "Radius 3.5": ("56.86", "67.33", "73.33", "74.05"),
    "Radius 3": ("54.14", "66.89", "72.55", "74.44"),
}


def table_1_rows(data_set: DataSet, fid: str, lpips: str) -> list[dict[str, Cell]]:
    """Only LoFGAN's code says how many references and real images its row had."""
    rows: list[dict[str, Cell]] = []
    for method, line in TABLE_1.items():
        shots, *scores = line.split()
        if pair := scores[2 * DATA_SETS.index(data_set) :][:2]:
            pool = "30" if data_set == "vggfaces" else "10"
            references, real = (pool, "128 a class") if method == "LoFGAN" else ("not stated", "not stated")
            row = {"Data": TITLES[data_set], "Method": f"{method} (published)", "Shots": shots}
            rows.append({**row, "References a class": references, "Real images": real, fid: pair[0], lpips: pair[1]})
    return rows


def table_2() -> Table:
    columns = [f"{TITLES[name]} {score}" for name in DATA_SETS for score in ("FID", "LPIPS")]
    return Table([{"Variant": name, **dict(zip(columns, line.split(), strict=True))} for name, line in TABLE_2.items()])


def tables_3_to_6() -> Table:
    return Table([{"Added": name, **dict(zip(ACCURACIES, row, strict=True))} for name, row in TABLES_3_TO_6.items()])
