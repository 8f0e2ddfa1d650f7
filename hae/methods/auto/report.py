"""The report's section on the `auto` method."""

from hae.figures.sections import Section, Table
from hae.methods.auto.method import Auto
from hae.methods.auto.mixture import shares_at
from hae.methods.implementation import ReportInputs

MIRRORING = {
    False: "No output is mirrored: the settings forbid it, or mirrored images do not look like this data's own.",
    True: "Half of the outputs are mirrored left to right.",
}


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
    return [section]
