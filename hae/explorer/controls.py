"""The controls for the methods' options: a slider for a number, a box for a switch, and buttons for a choice."""

from collections.abc import Mapping
from typing import Any

import gradio as gr

from hae.edits.options import Option
from hae.methods import METHODS
from hae.model import Model

State = dict[str, Any]


def option_control(option: Option, state: State) -> gr.Slider | gr.Checkbox | gr.Radio:
    settings: State = {"label": option.name.replace("_", " ").capitalize(), "info": option.help} | state
    if option.kind is bool:
        return gr.Checkbox(**settings)
    if option.choices:
        return gr.Radio(list(option.choices), **settings)
    return gr.Slider(step=1 if option.kind is int else 0.01, **settings)


def _slider_state(option: Option, value: float | None, span: tuple[float, float] | None) -> State:
    value = option.span[0] if value is None else value
    low, high = span or (min(option.span[0], value), max(option.span[1], value))
    return {"minimum": min(low, high - 0.01), "maximum": high, "value": min(max(value, low), high)}


def control_states(
    model: Model, options: Mapping[str, Option], method: str, values: Mapping[str, Any], interpolating: bool
) -> dict[str, State]:
    """Only the controls that matter are shown, over the range where they do. Values default to the model's.

    A switch that nobody has set is shown as on.
    """
    switches = {option.name: True for option in METHODS[method].options if option.kind is bool}
    values = switches | model.edit(method).options | dict(values)
    spans = {option.name: option.narrowed(values) for option in METHODS[method].options if option.narrowed}
    states = {}
    for name, option in options.items():
        value = values.get(name, option.default)
        if option.kind in (int, float):
            state = _slider_state(option, value, spans.get(name))
        else:
            state = {"value": True if value is None and option.kind is bool else value}
        states[name] = state | {"visible": name in values and (option.interpolates or not interpolating)}
    return states
