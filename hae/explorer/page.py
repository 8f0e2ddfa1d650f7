"""The page's controls, and what each one updates."""

import html
from pathlib import Path
from typing import Any

import gradio as gr
import torch

from hae.data.images import decode_image
from hae.data.photos import Photo
from hae.errors import HaeError
from hae.explorer.views import Views, hint
from hae.methods import METHODS, Edit
from hae.methods.declaration import Option

RESULTS = 12
STYLE = Path(__file__).with_name("page.css")
# The system's own fonts: Gradio's themes fetch theirs from Google.
THEME = gr.themes.Base(
    primary_hue="sky", neutral_hue="slate", font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]
).set(body_text_color_subdued="*neutral_500", block_info_text_color="*neutral_500")
NO_PHOTO = "Drop in a photo, and new images of its class appear here."
NO_PAIR = "Drop in two photos, and the frames between them appear here."


def _drop_zone(views: Views, label: str, elem_id: str) -> gr.State:
    """Its state is the last readable photo. It empties itself after each, so that the next can be dropped at once."""
    zone, photo = gr.File(label=label, height=104, elem_id=elem_id, elem_classes="hae-drop"), gr.State()

    # Not gr.Image, which would read the file in its own way, and cannot read HEIC.
    def read(path: str, before: Photo | None) -> tuple[None, Photo | None]:
        try:
            with Path(path).open("rb") as file:
                return None, views.model.photo(
                    decode_image(file, views.model.resolution, Path(path).name, views.model.fit)
                )
        except HaeError as error:
            gr.Warning(html.escape(str(error)))
            return None, before

    zone.upload(read, [zone, photo], [zone, photo], show_progress="hidden", api_visibility="private")
    return photo


def build_page(views: Views, name: str) -> gr.Blocks:
    model, stored = views.model, views.model.edit()
    options = {option.name: option for name in model.methods for option in METHODS[name].options}
    defaults = {name: value for method in model.methods for name, value in model.edit(method).options.items()}
    with gr.Blocks(title="HAE explorer", analytics_enabled=False) as page:
        gr.HTML(views.heading(name))
        with gr.Row(elem_id="columns"):
            with gr.Column(scale=1, min_width=290):
                photo = _drop_zone(views, "Photo", "photo")
                inversion = gr.HTML(visible=False, elem_id="inversion")
                method = gr.Radio(
                    list(model.methods),
                    value=stored.method,
                    label="Method",
                    info=" ".join(f"{name.capitalize()} {METHODS[name].summary}." for name in model.methods),
                )
                sliders = {
                    name: _slider(each, defaults[name], name in stored.options) for name, each in options.items()
                }
                seed = gr.Slider(0, 99, 0, step=1, label="Seed")
            with gr.Column(scale=3, min_width=290):
                with gr.Tab("New images") as new_tab:
                    made = gr.HTML(hint(NO_PHOTO), elem_id="new")
                with gr.Tab("Interpolate") as between_tab:
                    second = _drop_zone(views, "Second photo", "second")
                    frames = gr.HTML(hint(NO_PAIR), elem_id="frames")
                with gr.Row(elem_id="where"):
                    with gr.Column(scale=5, min_width=290):
                        disk = gr.HTML(elem_id="disk")
                    with gr.Column(scale=4, min_width=290):
                        neighbours = gr.HTML(elem_id="neighbours")
        interpolating = gr.State(False)

        def describe(photo: Photo | None, method: str) -> tuple[Any, Any]:
            if photo is None:
                return gr.skip(), gr.skip()
            return gr.update(value=views.photo(photo, method), visible=True), views.neighbours(photo, method)

        def show(first: Photo, last: Photo | None, edit: Edit, given: dict[Any, Any]) -> dict[Any, Any]:
            if not given[interpolating]:
                results = torch.stack([*model.sample([first], RESULTS, int(given[seed] or 0), edit)])
                return {made: views.results(results, "new"), disk: views.disk(first, results, edit.method)}
            if last is None:
                return {disk: views.disk(first, first.pixels[:0], edit.method)}
            results = torch.stack([*model.method(edit.method).interpolate(first, last, RESULTS, edit.options)])
            return {frames: views.results(results, "frame"), disk: views.disk(first, results, edit.method)}

        def update(given: dict[Any, Any]) -> dict[Any, Any]:
            try:
                values = {name: float(given[sliders[name]]) for name in METHODS[given[method]].option_names}
                edit = model.edit(given[method], **values)
            except (ValueError, TypeError):  # A number that is still being typed.
                return {disk: gr.skip()}
            try:
                return show(given[photo], given[second], edit, given) if given[photo] else {disk: ""}
            except HaeError as error:
                return {frames if given[interpolating] else made: hint(str(error))}

        def offer(method: str, interpolating: bool) -> list[Any]:
            """Only the sliders that matter."""
            shown = [option.name for option in METHODS[method].options if option.interpolates or not interpolating]
            return [gr.update(visible=each) for each in (*(name in shown for name in sliders), not interpolating)]

        # While a slider is dragged, the positions that pass during an update are dropped, but never the last.
        live: dict[str, Any] = {"trigger_mode": "always_last", "show_progress": "hidden", "api_visibility": "private"}
        controls: list[Any] = [photo, second, interpolating, method, *sliders.values(), seed]
        changes = [control.change for control in controls]
        # Gradio's own checks would report each half-typed number as an error.
        gr.on(changes, update, set(controls), [made, frames, disk], preprocess=False, **live)
        gr.on([photo.change, method.change], describe, [photo, method], [inversion, neighbours], **live)
        gr.on([method.change, interpolating.change], offer, [method, interpolating], [*sliders.values(), seed], **live)
        new_tab.select(lambda: False, None, interpolating, **live)
        between_tab.select(lambda: True, None, interpolating, **live)
    return page


def _slider(option: Option, value: float, visible: bool) -> gr.Slider:
    """Wide enough for the model's stored value, whatever that is."""
    ends, label = (min(option.span[0], value), max(option.span[1], value)), option.name.capitalize()
    return gr.Slider(*ends, value, step=0.01, label=label, info=option.help, visible=visible)
