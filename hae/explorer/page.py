"""The page's controls, and what each one updates."""

import html
from pathlib import Path
from typing import Any

import gradio as gr
import torch
from torch import Tensor

from hae.data.images import decode_image, to_pixels
from hae.edits import between
from hae.errors import HaeError
from hae.explorer.views import Views, hint
from hae.methods.geodesic.perturbation import LARGEST_RADIUS, Method, Sampling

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
    def read(path: str, before: Tensor | None) -> tuple[None, Tensor | None]:
        try:
            with Path(path).open("rb") as file:
                return None, to_pixels([decode_image(file, views.model.resolution, Path(path).name, views.model.fit)])
        except HaeError as error:
            gr.Warning(html.escape(str(error)))
            return None, before

    zone.upload(read, [zone, photo], [zone, photo], show_progress="hidden", api_visibility="private")
    return photo


def build_page(views: Views, name: str) -> gr.Blocks:
    model, stored = views.model, views.model.defaults
    warping = stored.method == "warp"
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
                    info="Warp moves and relights the pixels. " * ("warp" in model.methods)
                    + "Geodesic is the paper's edit.",
                )
                keep = _slider("Keep", 0, 1, stored.keep, "Lower gives more variety.", warping)
                # On the slider's grid, where the boundary is 6.21.
                radius = _slider(
                    "Radius", 0.01, round(LARGEST_RADIUS, 2), stored.radius, "Smaller is more abstract.", not warping
                )
                step = _slider("Step", 0, 12.5, stored.step, "Longer gives more variety.", not warping)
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

        def describe(photo: Tensor | None, method: Method) -> tuple[Any, Any]:
            if photo is None:
                return gr.skip(), gr.skip()
            return gr.update(value=views.photo(photo, method), visible=True), views.neighbours(photo)

        def update(given: dict[Any, Any]) -> dict[Any, Any]:
            first, last = given[photo], given[second]
            try:
                edit = Sampling(given[method], given[radius], given[step], given[keep])
            except (HaeError, TypeError):  # A number that is still being typed.
                return {disk: gr.skip()}
            if first is None:
                return {disk: ""}
            if not given[interpolating]:
                results = model.outputs(first[0], RESULTS, int(given[seed] or 0), edit)
                return {made: views.results(results, "new"), disk: views.disk(first, results, edit.method)}
            if last is None:
                return {disk: views.disk(first, first[:0], edit.method)}
            results = between(model, torch.cat([first, last]), RESULTS, edit)
            return {frames: views.results(results, "frame"), disk: views.disk(first, results, edit.method)}

        def offer(method: Method, interpolating: bool) -> list[Any]:
            """Only the sliders that matter."""
            warp, new = method == "warp", not interpolating
            return [gr.update(visible=shown) for shown in (warp and new, not warp, not warp and new, new)]

        # While a slider is dragged, the positions that pass during an update are dropped, but never the last.
        live: dict[str, Any] = {"trigger_mode": "always_last", "show_progress": "hidden", "api_visibility": "private"}
        controls: list[Any] = [photo, second, interpolating, method, keep, radius, step, seed]
        changes = [control.change for control in controls]
        # Gradio's own checks would report each half-typed number as an error.
        gr.on(changes, update, set(controls), [made, frames, disk], preprocess=False, **live)
        gr.on([photo.change, method.change], describe, [photo, method], [inversion, neighbours], **live)
        gr.on([method.change, interpolating.change], offer, [method, interpolating], [keep, radius, step, seed], **live)
        new_tab.select(lambda: False, None, interpolating, **live)
        between_tab.select(lambda: True, None, interpolating, **live)
    return page


def _slider(label: str, least: float, most: float, value: float, info: str, visible: bool) -> gr.Slider:
    """Wide enough for the model's stored value, whatever that is."""
    return gr.Slider(min(least, value), max(most, value), value, step=0.01, label=label, info=info, visible=visible)
