"""The report's section on the `auto` method."""

from hae.edits.options import in_words
from hae.figures.sections import Section, Table
from hae.methods.auto.method import Auto, AutoModelConfig
from hae.methods.auto.mixture import shares_at
from hae.methods.auto.search import LEAST_GAIN, OUTPUTS
from hae.methods.implementation import Findings, ReportInputs

MIRRORING = {
    False: "No output is mirrored: the settings forbid it, or mirrored images do not look like this data's own.",
    True: "Half of the outputs are mirrored left to right.",
}


def _drawings_section(config: AutoModelConfig, findings: Findings) -> Section:
    kinds = [f"{name}, {in_words(options)}" for name, options in config.drawings]
    rows = [
        {"Edits": str(OUTPUTS - sum(tried["counts"]))}
        | dict(zip(kinds, map(str, tried["counts"]), strict=True))
        | {"One-shot accuracy": f"{tried['one_shot']:.1%}"}
        for tried in findings["drawings"]
    ]
    if config.drawn:
        outcome = f"`augment` and the transform draw {config.drawn:.0%} of their outputs, as in the best row."
    else:
        outcome = f"No row gains {LEAST_GAIN:.0%} on the first, so `augment` and the transform draw nothing."
    text = (
        f"How many of a validation reference's {OUTPUTS} outputs were edits and drawings, and the accuracy of a "
        f"classifier that learnt from them. {outcome} `generate` draws only if `drawn` is given."
    )
    return Section("drawings for a classifier", text, Table(rows))


def sections(method: Auto, inputs: ReportInputs) -> list[Section]:
    config = method.config
    keep = inputs.generate.keep
    findings = inputs.findings
    *shares, unedited = shares_at(config.mixtures, config.retentions, keep).tolist()
    rows = [
        {"Edit": f"{name}, strength {strength:g}", "Share": f"{share:.0%}", "Keep": f"{alone['retention']:.2f}"}
        | {"One-shot accuracy": f"{alone['one_shot']:.1%}", "Fréchet distance": f"{alone['frechet']:.0f}"}
        for (name, strength), share, alone in zip(config.components, shares, findings["components"], strict=True)
    ]
    if unedited > 0:
        rows.append({"Edit": "none", "Share": f"{unedited:.0%}"})
    section = Section(
        "the mixture",
        f"Each output comes from one of these edits. The shares are those for a keep of {keep:g}. They gave the best "
        f"one-shot accuracy and Fréchet distance for {findings['references']} validation references. The other columns "
        f"score each edit alone. {MIRRORING[config.mirror]}",
        Table(rows),
    )
    return [section, _drawings_section(config, findings)] if config.drawings else [section]
