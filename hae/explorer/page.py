"""The page's controls, and what each one updates."""

import html
import os
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
import torch
from torch import Tensor

from hae.data.images import decode_whole
from hae.data.sizes import Size
from hae.edits.method import latent_space
from hae.edits.options import Edit, value_in_words
from hae.errors import HaeError
from hae.explorer.controls import control_states, option_control
from hae.explorer.uploads import SAMPLE_CREDIT, Upload, sample_photo
from hae.explorer.views import Views, hint, write_archive
from hae.methods import METHODS, checked_edit, is_builtin
from hae.model import Model

RESULTS = 12
STYLE, DROPS = Path(__file__).with_name("page.css"), Path(__file__).with_name("drops.js")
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
    def read(path: str, before: Upload | None) -> tuple[None, Upload | None]:
        try:
            with Path(path).open("rb") as file:
                return None, Upload(decode_whole(file, Path(path).name, views.model.range), views.model, path)
        except HaeError as error:
            gr.Warning(html.escape(str(error)))
            return None, before

    zone.upload(read, [zone, photo], [zone, photo], show_progress="hidden", api_visibility="private")
    return photo


def _sizes(model: Model) -> list[tuple[str, Size]]:
    sides = sorted({128, 256, 512} | {size for size in [model.output_size()] if isinstance(size, int)})
    named: list[tuple[str, Size]] = [
        (f"The model's {model.resolution} px square", "resolution"),
        ("Original", "original"),
    ]
    return named + [(f"{side} px", side) for side in sides]


def build_page(views: Views, name: str) -> gr.Blocks:
    model, stored = views.model, views.model.edit()
    options = {option.name: option for name in model.methods for option in METHODS[name].options}
    first = control_states(model, options, stored.method, {}, False)
    with gr.Blocks(title="HAE explorer", analytics_enabled=False) as page:
        gr.HTML(views.heading(name, SAMPLE_CREDIT if is_builtin(name) else ""))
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
                inputs = {name: option_control(each, first[name]) for name, each in options.items()}
                size = gr.Dropdown(_sizes(model), value=model.output_size(), label="Size", filterable=False)
                seed = gr.Slider(0, 99, 0, step=1, label="Seed")
            with gr.Column(scale=3, min_width=290):
                with gr.Tab("New images") as new_tab:
                    made = gr.HTML(hint(NO_PHOTO), elem_id="new")
                with gr.Tab("Interpolate") as between_tab:
                    second = _drop_zone(views, "Second photo", "second")
                    second_shown = gr.HTML(visible=False, elem_id="second-shown")
                    frames = gr.HTML(hint(NO_PAIR), elem_id="frames")
                export = gr.Button("Make a zip at the full size", visible=False)
                exported = gr.File(label="At the full size", visible=False, interactive=False, elem_id="exported")
                with gr.Row(elem_id="where"):
                    with gr.Column(scale=5, min_width=290):
                        disk = gr.HTML(elem_id="disk")
                    with gr.Column(scale=4, min_width=290):
                        neighbours = gr.HTML(elem_id="neighbours")
        interpolating, saved = gr.State(False), gr.BrowserState({}, storage_key="hae-settings")

        def preview(caption: str, upload: Upload | None, method: str, size: Size) -> Any:
            if upload is None:
                return gr.skip()
            return gr.update(value=views.photo(upload.at(upload.preview_size(size)), method, caption), visible=True)

        def describe(upload: Upload | None, method: str, size: Size) -> tuple[Any, Any]:
            near = views.neighbours(upload.at(upload.preview_size(size)), method) if upload else gr.skip()
            return preview("Your photo", upload, method, size), near

        def asked(given: dict[Any, Any]) -> Edit:
            stored = model.edit(given[method]).options
            values = {
                option.name: option.kind(given[inputs[option.name]])
                for option in METHODS[given[method]].options
                if option.name in stored or (option.kind is bool and not given[inputs[option.name]])
            }
            return checked_edit(given[method], values, {})

        def stem_of(given: dict[Any, Any]) -> str:
            """Of the downloads: the photos, the method and the settings."""
            edit = asked(given)
            if given[interpolating]:
                return f"{given[photo].stem}-to-{given[second].stem}-{edit.method}"
            values = edit.options | {"seed": given[seed] or 0}
            settings = (name + value_in_words(value) for name, value in values.items())
            return "-".join([given[photo].stem, edit.method, *settings])

        def outputs(given: dict[Any, Any], at: Size) -> Iterable[Tensor]:
            first, edit = given[photo].at(at), asked(given)
            if given[interpolating]:
                space = latent_space(model.method(edit.method), "interpolate")
                return space.interpolate(first, given[second].at(at), RESULTS, edit.options)
            return model.sample([first], RESULTS, int(given[seed] or 0), edit)

        def show(given: dict[Any, Any]) -> dict[Any, Any]:
            at, name = given[photo].preview_size(given[size]), given[method]
            first, whole = given[photo].at(at), at == given[size]
            if given[interpolating] and given[second] is None:
                return {disk: views.disk(first, first.pixels[:0], name), export: gr.update(visible=False)}
            results = torch.stack([*outputs(given, at)])
            resized = METHODS[name].implementation.inverts and at != "resolution"
            return {
                frames if given[interpolating] else made: views.results(results, stem_of(given), whole, resized),
                disk: views.disk(first, results, name),
                export: gr.update(visible=not whole),
                exported: gr.update(visible=False),
            }

        def update(given: dict[Any, Any]) -> dict[Any, Any]:
            try:
                settings = {
                    "method": given[method],
                    "size": given[size],
                    "seed": given[seed],
                    "options": asked(given).options,
                }
            except (ValueError, TypeError):  # A number that is still being typed.
                return {disk: gr.skip()}
            try:
                return {saved: settings} | (show(given) if given[photo] else {disk: ""})
            except HaeError as error:
                return {frames if given[interpolating] else made: hint(str(error))}

        def write_zip(given: dict[Any, Any]) -> Any:
            """Beside the uploads, so that it is deleted with them."""
            stem = stem_of(given)
            file = Path(tempfile.mkdtemp(dir=os.environ["GRADIO_TEMP_DIR"]), f"{stem}.zip")
            with file.open("wb") as opened:
                write_archive(opened, outputs(given, given[size]), stem)
            return gr.update(value=str(file), visible=True)

        def offer(method: str, interpolating: bool, values: dict[str, Any]) -> list[Any]:
            states = control_states(model, options, method, values, interpolating)
            return [*(gr.update(**each) for each in states.values()), gr.update(visible=not interpolating)]

        def fit_sliders(given: dict[Any, Any]) -> list[Any]:
            """To each other's values, which stay."""
            try:
                return offer(given[method], given[interpolating], asked(given).options)
            except (ValueError, TypeError):
                return [gr.skip()] * (len(inputs) + 1)

        def restore(settings: dict[str, Any] | None) -> list[Any]:
            if not settings:
                return [gr.skip()] * (len(inputs) + 3)
            name = settings["method"]
            return [*offer(name, False, settings["options"])[:-1], settings["seed"], name, settings["size"]]

        # While a slider is dragged, the positions that pass during an update are dropped, but never the last.
        live: dict[str, Any] = {"trigger_mode": "always_last", "show_progress": "hidden", "api_visibility": "private"}
        controls: list[Any] = [photo, second, interpolating, method, *inputs.values(), size, seed]
        changes = [control.change for control in controls]
        # Gradio's own checks would report each half-typed number as an error.
        gr.on(changes, update, set(controls), [made, frames, disk, export, exported, saved], preprocess=False, **live)
        export.click(write_zip, set(controls), exported, preprocess=False, api_visibility="private")
        views_change, describe_second = [method.change, size.change], partial(preview, "Second photo")
        gr.on([photo.change, *views_change], describe, [photo, method, size], [inversion, neighbours], **live)
        gr.on([second.change, *views_change], describe_second, [second, method, size], second_shown, **live)
        offered: list[Any] = [*inputs.values(), seed]
        method.input(partial(offer, values={}), [method, interpolating], offered, **live)
        releases = [interpolating.change, *(each.release for each in inputs.values() if isinstance(each, gr.Slider))]
        gr.on(releases, fit_sliders, set(controls), offered, preprocess=False, **live)
        page.load(restore, saved, [*offered, method, size], **live)
        page.load(None, js=DROPS.read_text())
        new_tab.select(lambda: False, None, interpolating, **live)
        between_tab.select(lambda: True, None, interpolating, **live)
        if is_builtin(name):
            page.load(lambda: Upload(sample_photo(), model, "flower"), None, photo, **live)
    return page
