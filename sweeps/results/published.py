"""Tables 2 to 6 of *The Euclidean Space is Evil*. Its Table 1 is in `hae.metrics.published`."""

from hae.figures.sections import Table
from hae.metrics.published import DATA_SETS, TABLE_1

TABLE_2 = {
    "Hyperbolic": TABLE_1["HAE"].partition(" ")[2],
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


def table_2() -> Table:
    columns = [f"{data_set.title} {score}" for data_set in DATA_SETS.values() for score in ("FID", "LPIPS")]
    return Table([{"Variant": name, **dict(zip(columns, line.split(), strict=True))} for name, line in TABLE_2.items()])


def tables_3_to_6() -> Table:
    return Table([{"Added": name, **dict(zip(ACCURACIES, row, strict=True))} for name, row in TABLES_3_TO_6.items()])
