"""The `geometry` study's tables, figures and verdicts. Tables carry the second paper's numbers."""

from collections.abc import Callable, Mapping, Sequence

from hae.figures.sections import Cell, Section, Table
from hae.geometry.disentangling.analysis import RANK_TOLERANCE
from hae.intervals import Estimate
from sweeps.execution.trials import Result, finished
from sweeps.results import plots
from sweeps.results.findings import Findings

MODELS = {"vae": "VAE", "szabo": "Szabó", "mathieu": "Mathieu", "jha": "Jha"}
ACTIVATIONS = {"elu": "ELU", "relu": "ReLU"}
# The paper calls c "small" and gives no bound. This one is ours.
SMALL_CORRELATION = 0.1

F_SCORES = {
    "F, Euclidean": "f_euclidean",
    "F, Riemannian": "f_riemannian",
    "F, flat": "f_flat",
    "F, null": "f_euclidean_null",
}
CORRELATIONS = {"Residual c": "correlation", "Residual c, null": "correlation_null"}


def _label(result: Result) -> str:
    return f"{MODELS[result.params['model']]}, {result.params['size']}, {ACTIVATIONS[result.params['activation']]}"


def _table(results: Sequence[Result], columns: Mapping[str, str]) -> Table:
    rows: list[dict[str, Cell]] = [
        {"Model": _label(r)}
        | {heading: Estimate(r.values[name]) if name in r.values else "" for heading, name in columns.items()}
        for r in results
    ]
    return Table(rows)


def _claims(main: Sequence[Result], every: Sequence[Result]) -> Table:
    vaes = {r.params["size"]: r.values for r in finished(main, model="vae")}
    split = [r for r in main if r.params["model"] != "vae"]
    paired = [r for r in split if r.params["size"] in vaes]

    def beats_vae(name: str) -> Callable[[Result], bool]:
        return lambda r: r.values[name] > vaes[r.params["size"]][name]

    def beats(name: str, other: str) -> Callable[[Result], bool]:
        return lambda r: r.values[name] > r.values[other]

    tests: dict[str, tuple[Sequence[Result], Callable[[Result], bool]]] = {
        "The class code has a larger margin than a VAE's code": (paired, beats_vae("margin")),
        "It has larger tangent angles": (paired, beats_vae("angle")),
        "Its angles exceed a flat cloud's": (split, beats("angle", "angle_null")),
        f"A VAE's c is small, under {SMALL_CORRELATION}": (
            finished(main, model="vae"),
            lambda r: r.values["correlation"] < SMALL_CORRELATION,
        ),
        "So is the class code's": (split, lambda r: r.values["correlation"] < SMALL_CORRELATION),
        "c exceeds a linear decoder's, which is a sign of curvature": (main, beats("correlation", "correlation_null")),
        "Riemannian distance clusters better than Euclidean": (main, beats("f_riemannian", "f_euclidean")),
        "And better than a linear decoder's distance": (main, beats("f_riemannian", "f_flat")),
        "ELU gives full rank": (finished(every, activation="elu"), lambda r: r.values["rank"] == len(r.curve)),
        "ReLU does not": (finished(every, activation="relu"), lambda r: r.values["rank"] < len(r.curve)),
    }
    rows: list[dict[str, Cell]] = []
    for claim, (cases, test) in tests.items():
        held = sum(map(test, cases))
        word = "not measured" if not cases else "holds" if held == len(cases) else "mixed" if held else "fails"
        rows.append({"Claim": claim, "Models": f"{held} of {len(cases)}", "Verdict": word})
    return Table(rows)


def _tables(main: Sequence[Result], every: Sequence[Result]) -> dict[str, Section]:
    """The sections that hold a table, by the stem of its files."""
    distances = {
        f"{name.title()}, {where}": f"{name}_{where}"
        for name in ("euclidean", "riemannian")
        for where in ("within", "between")
    }
    probes = {"From s": "probe_s", "From z": "probe_z", "From sampled z": "probe_sampled_z", "Chance": "probe_null"}
    paths = {"Geodesic / straight": "geodesic_ratio", "Graph / geodesic": "graph_detour", "Converged": "converged"}
    ranks = {"Rank": "rank", "Rank, untrained": "rank_null", "Least singular value": "least_singular"}
    return {
        "probes": Section(
            "Did the models disentangle?",
            "Accuracy of a probe that reads the class from each code, on {probed} held-out images. ".format(
                **main[0].values
            )
            + "The last column is the error of decoding with another image's z, over the error with its own. Near 1, "
            "z is unused. Unless disentangle.drop_idle is off, training fixes the idle dimensions of Mathieu's and "
            "Jha's z at the prior: a probe could otherwise read the class from their faint means.",
            _table(
                every,
                probes
                | {"Dimensions of z in use": "style_used", "Squared error": "error", "Another's z": "swap_ratio"},
            ),
        ),
        "table1": Section(
            "Table 1: normalised margin",
            "The mean of (miss - hit) / miss, by Euclidean distance. The null shuffles the labels.",
            _table(main, {"Margin": "margin", "Margin, null": "margin_null"}),
        ),
        "table2": Section(
            "Table 2: residual cross correlation",
            "c is 1 minus the correlation of Euclidean and Riemannian distance. The null is a linear decoder with the "
            "same mean metric: only what exceeds it can be curvature. Geodesics were solved for some pairs. A linear "
            "decoder has 1 in the first ratio. The second is the bias of the graph that gives all the other distances.",
            _table(main, CORRELATIONS | paths),
        ),
        "table3": Section(
            "Table 3: the VAE by size", table=_table(finished(main, model="vae"), CORRELATIONS | F_SCORES)
        ),
        "table4": Section(
            "Tables 4, 6 and 7: distances and clustering",
            "The paper has this table once for each data set. Mean distances within and between classes: Euclidean in "
            "the code's units, Riemannian in pixels from 0 to 1. F is the pair F-score of k-medoids. Flat uses "
            "the linear decoder's distance, and the null shuffles the labels.",
            _table(main, distances | F_SCORES),
        ),
        "table5": Section(
            "Table 5: angles between tangent spaces",
            "In degrees. The first spaces hold up to 5 leading directions of a code's 20 neighbours, and their null "
            "is a Gaussian cloud of the same covariance. The last hold the Jacobian's, and a linear decoder gives 0.",
            _table(
                main, {"By neighbours": "angle", "By neighbours, null": "angle_null", "By Jacobian": "jacobian_angle"}
            ),
        ),
        "table8": Section(
            "Table 8: rank of the Jacobian",
            f"The mean count of singular values above {RANK_TOLERANCE:g} of the largest, and the median of the least "
            "over the largest. In the plot, dotted lines are the same networks untrained.",
            _table(every, ranks),
            plots.spectra({size: {_label(r): r.curve for r in finished(every, size=size)} for size in _sizes(every)}),
        ),
    }


def _sizes(results: Sequence[Result]) -> list[int]:
    return list(dict.fromkeys(result.params["size"] for result in results))


def _figures(main: Sequence[Result], every: Sequence[Result]) -> list[Section]:
    def sheets(results: Sequence[Result], name: str) -> dict[str, bytes]:
        shown = finished(results, size=main[0].params["size"])
        return {_label(r): r.picture(name).read_bytes() for r in shown if r.picture(name).exists()}

    return [
        Section(
            "Class and style swaps",
            "Each row has one image's s, and each column one's z.",
            sheets=sheets(main, "swaps"),
        ),
        Section("Interpolation within a class (Fig. 3)", sheets=sheets(main, "within")),
        Section(
            "Interpolation between classes (Figs. 4 to 6)",
            "The shortest path in pixels is a cross-fade, so a geodesic may pass through no real image.",
            sheets=sheets(main, "between"),
        ),
        Section("In small steps (Fig. 7)", sheets=sheets(main, "slowly")),
        Section("New styles of one class (Fig. 8)", sheets=sheets(main, "styles")),
        Section("ELU against ReLU (Fig. 9)", sheets=sheets(every, "samples")),
    ]


def findings(results: Sequence[Result], unseen: bool) -> Findings:
    """The study's findings. All but the first table and the last are of the first activation."""
    every = finished(results)
    main = finished(every, activation=every[0].params["activation"])
    claims = _claims(main, every)
    tables = _tables(main, every)
    lead = Section(
        "The paper's claims",
        "Distances are between {images} held-out images of {classes} ".format(**main[0].values)
        + ("classes that no model has seen. " if unseen else "of the training classes. ")
        + "The geometry is that of the class code s, with z fixed at its mean. Each model has one seed, and a "
        "claim counts the models that bear it out, by however little. The measures' definitions, and which table holds "
        "what, are reconstructed from the paper's prose: none of its equations or numbers was available.",
        claims,
    )
    files = claims.files("claims")
    for stem, section in tables.items():
        if section.table and section.table.rows:
            files |= section.table.files(stem)
    summary = [f"{row['Claim']}: {row['Verdict']}, {row['Models']} models." for row in claims.rows]
    return Findings(summary, [lead, *tables.values(), *_figures(main, every)], files)
