"""The controls for the methods' options: a slider for a number, a box for a switch, and buttons for a choice.

Only the user moves a control. A value that the server wrote back could arrive late, and undo what was typed meanwhile.
"""

from typing import Any

import gradio as gr

from hae.edits.options import Edit, Option, value_in_words
from hae.methods import METHODS
from hae.model import Model


def label_of(option: Option) -> str:
    return option.name.replace("_", " ").capitalize()


def offered_options(model: Model, method: str, interpolating: bool) -> list[Option]:
    """The options that have an effect: the switches, and the others that the model's own edit sets."""
    stored = model.edit(method).options
    options = [option for option in METHODS[method].options if option.name in stored or option.kind is bool]
    return [option for option in options if option.interpolates or not interpolating]


def option_controls(model: Model) -> dict[str, gr.Slider | gr.Checkbox | gr.Radio]:
    """A control for each option of any of the model's methods, at the model's value."""
    shown = offered_options(model, model.edit().method, interpolating=False)
    controls = {}
    for method in model.methods:
        stored = model.edit(method).options
        for option in offered_options(model, method, interpolating=False):
            if option.name not in controls:
                # A switch that nobody has set is shown as on.
                controls[option.name] = _control(option, stored.get(option.name, True), option in shown)
    return controls


def _control(option: Option, value: Any, visible: bool) -> gr.Slider | gr.Checkbox | gr.Radio:
    settings = {"value": value, "label": label_of(option), "info": option.help, "visible": visible}
    if option.kind is bool:
        return gr.Checkbox(**settings)
    if option.choices:
        return gr.Radio(list(option.choices), **settings)
    low, high = option.span
    step = 1 if option.kind is int else 0.01
    return gr.Slider(min(low, value), max(high, value), step=step, elem_classes="hae-slider", **settings)


def notes_on_limits(edit: Edit, offered: list[Option]) -> list[str]:
    """A sentence for each option that lies outside the range in which it has an effect."""
    notes = []
    for option in offered:
        if option.narrowed:
            low, high = option.narrowed(edit.options)
            value = edit.options[option.name]
            if not low <= value <= high:
                limit = value_in_words(min(max(value, low), high))
                notes.append(f"With the other settings as they are, {label_of(option)} acts as {limit}.")
    return notes
