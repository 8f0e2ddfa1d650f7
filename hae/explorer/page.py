"""The page's controls, and what each one updates. `page.js` dims whatever is out of date."""

import html
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gradio as gr
import torch

from hae.data.sizes import Size
from hae.edits.options import Edit
from hae.errors import HaeError
from hae.explorer.controls import notes_on_limits, offered_options, option_controls
from hae.explorer.request import RESULTS, Request, edit_from, interpolating_methods
from hae.explorer.uploads import SAMPLE_CREDIT, Upload, read_upload, sample_photo
from hae.explorer.views import Views, archiving, fragment
from hae.methods import METHODS, is_builtin
from hae.model import Model

STYLE = Path(__file__).with_name("page.css")
SCRIPT = Path(__file__).with_name("page.js")
# The system's own fonts: Gradio's themes fetch theirs from Google.
THEME = gr.themes.Base(
    primary_hue="sky", neutral_hue="slate", font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]
).set(body_text_color_subdued="*neutral_500", block_info_text_color="*neutral_500")
NO_PHOTO = "Drop in a photo, and new images of its class appear here."
NO_PAIR = "Drop in two photos, and the frames between them appear here."
NO_SECOND = "Drop in one more photo, and the frames between the two appear here."
NEXT_REVISION = "() => haeNextRevision()"
OFFER_INTERPOLATION = (
    "name => {{ document.body.classList.toggle('hae-cannot-interpolate', !{methods}.includes(name)) }}"
)
QUIET: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}
# While a slider is dragged, the positions that pass during an update are dropped, but never the last.
# Gradio's own checks are off, as they would report each half-typed number as an error.
LIVE: dict[str, Any] = QUIET | {"trigger_mode": "always_last", "preprocess": False}

Values = dict[Any, Any]
"""By component: what it holds, or what it is to hold."""


def _sizes(model: Model) -> list[tuple[str, Size]]:
    sides = sorted({128, 256, 512} | {size for size in [model.output_size()] if isinstance(size, int)})
    named: list[tuple[str, Size]] = [
        (f"The model's {model.resolution} px square", "resolution"),
        ("Original", "original"),
    ]
    return named + [(f"{side} px", side) for side in sides]


def _result_panel(elem_id: str, value: str = "") -> gr.HTML:
    return gr.HTML(value, elem_id=elem_id, elem_classes="hae-result")


class _Page:
    """`blocks` is the Gradio app."""

    def __init__(self, views: Views, name: str) -> None:
        self.views = views
        self.model = views.model
        self.interpolators = interpolating_methods(self.model)
        with gr.Blocks(title="HAE explorer", analytics_enabled=False) as self.blocks:
            gr.HTML(views.heading(name, SAMPLE_CREDIT if is_builtin(name) else ""))
            self.revision = gr.Number(0, visible="hidden")
            self.interpolating = gr.Checkbox(False, visible="hidden")
            self.saved = gr.BrowserState({}, storage_key="hae-settings")
            with gr.Row(elem_id="columns"):
                with gr.Column(scale=1, min_width=290):
                    self._add_controls()
                with gr.Column(scale=3, min_width=290, elem_id="results"):
                    self._add_results()
            self._connect(with_sample=is_builtin(name))

    def _add_controls(self) -> None:
        model = self.model
        self.photo = self._add_drop_zone("Photo", "photo")
        self.photo_shown = _result_panel("inversion")
        self.method = gr.Radio(value=model.edit().method, label="Method", **self._method_choices(False))
        self.options = option_controls(model)
        self.size = gr.Dropdown(_sizes(model), value=model.output_size(), label="Size", filterable=False)
        self.seed = gr.Number(0, label="Seed", step=1)

    def _add_results(self) -> None:
        self.status = gr.HTML(fragment("status", revision=0), elem_id="status")
        with gr.Tab("New images", elem_id="new-images") as self.new_tab:
            self.new_images = _result_panel("new", fragment("hint", text=NO_PHOTO))
        with gr.Tab("Interpolate", visible=bool(self.interpolators), elem_id="interpolate") as self.interpolate_tab:
            self.second = self._add_drop_zone("Second photo", "second")
            self.second_shown = _result_panel("second-shown")
            self.frames = _result_panel("frames", fragment("hint", text=NO_PAIR))
        self.export = gr.Button("Make a zip at the full size", visible=False, elem_id="export")
        self.exported = gr.HTML(elem_id="exported")
        with gr.Row(elem_id="where"):
            with gr.Column(scale=5, min_width=290):
                self.disk = _result_panel("disk")
            with gr.Column(scale=4, min_width=290):
                self.neighbours = _result_panel("neighbours")

    def _add_drop_zone(self, label: str, elem_id: str) -> gr.State:
        """The state holds the last readable photo. The zone empties itself after each, ready for the next."""
        # Not gr.Image, which would read the file in its own way, and cannot read HEIC.
        zone = gr.File(label=label, height=104, elem_id=elem_id, elem_classes="hae-drop")
        photo = gr.State()

        def read(path: str, before: Upload | None) -> Upload | None:
            try:
                return read_upload(Path(path), self.model)
            except HaeError as error:
                gr.Warning(html.escape(str(error)))
                return before

        reading = zone.upload(read, [zone, photo], photo, **QUIET)
        reading.then(None, None, [zone, self.revision], js="() => [null, haeNextRevision()]")
        return photo

    def _connect(self, with_sample: bool) -> None:
        settings: list[Any] = [self.method, self.size, self.seed, *self.options.values()]
        inputs = {self.revision, self.photo, self.second, self.interpolating, *settings}
        panels = [self.photo_shown, self.second_shown, self.new_images, self.frames, self.disk, self.neighbours]
        changes = [control.change for control in (self.interpolating, *settings)]
        gr.on(changes, None, None, self.revision, js=NEXT_REVISION)
        self.revision.change(self._update, inputs, [*panels, self.export, self.status, self.saved], **LIVE)

        zipping = self.export.click(self._zip, inputs, self.exported, preprocess=False, **QUIET)
        self.revision.change(None, cancels=zipping)

        self.new_tab.select(None, None, self.interpolating, js="() => false")
        self.interpolate_tab.select(None, None, self.interpolating, js="() => true")
        modes: list[Any] = [self.method, self.interpolating]
        offered: list[Any] = [self.method, self.seed, *self.options.values()]
        gr.on([mode.change for mode in modes], self._offer, modes, offered, **LIVE)

        # Gradio does not hide a tab that it has once shown.
        offer_tab = OFFER_INTERPOLATION.format(methods=json.dumps(self.interpolators))
        gr.on([self.blocks.load, self.method.change], None, self.method, js=offer_tab)

        ready = self.blocks.load(None, js=SCRIPT.read_text())
        ready.then(self._restore, self.saved, settings, **QUIET)
        if with_sample:
            sampled = ready.then(lambda: Upload(sample_photo(), self.model, "flower"), None, self.photo, **QUIET)
            sampled.then(None, None, self.revision, js=NEXT_REVISION)

    def _method_choices(self, interpolating: bool) -> dict[str, Any]:
        names = self.interpolators if interpolating else list(self.model.methods)
        return {"choices": names, "info": " ".join(f"{name.capitalize()} {METHODS[name].summary}." for name in names)}

    def _offer(self, method: str, interpolating: bool) -> Values:
        """Show only what can work with the method and the open tab."""
        offered = [option.name for option in offered_options(self.model, method, interpolating)]
        return {control: gr.update(visible=name in offered) for name, control in self.options.items()} | {
            self.method: gr.update(**self._method_choices(interpolating)),
            self.seed: gr.update(visible=not interpolating),
        }

    def _restore(self, saved: dict[str, Any] | None) -> Any:
        if not saved:
            return gr.skip()
        return [saved["method"], saved["size"], saved["seed"], *(saved["options"][name] for name in self.options)]

    def _option_values(self, given: Values) -> dict[str, Any]:
        return {name: given[control] for name, control in self.options.items()}

    def _request(self, given: Values) -> Request:
        interpolating = given[self.interpolating]
        return Request(
            model=self.model,
            photo=given[self.photo],
            second=given[self.second],
            interpolating=interpolating,
            edit=edit_from(self.model, given[self.method], self._option_values(given), interpolating),
            size=given[self.size],
            seed=given[self.seed],
        )

    def _update(self, given: Values) -> Values:
        """Fill every panel anew, so that none is left from earlier settings."""
        panel = self.frames if given[self.interpolating] else self.new_images
        updates: Values = {
            self.status: fragment("status", revision=given[self.revision]),
            self.export: gr.update(visible=False),
            self.disk: "",
            self.neighbours: "",
        }
        try:
            updates |= self._photo_panels(given)
            updates |= self._result_panels(self._request(given), panel)
        except HaeError as error:
            return updates | {panel: fragment("hint", text=str(error))}
        saved = {"method": given[self.method], "size": given[self.size], "seed": given[self.seed]}
        return updates | {self.saved: saved | {"options": self._option_values(given)}}

    def _shown_edit(self, given: Values) -> Edit:
        """The controls' edit, or the model's own while one of them is not valid: the photos are shown in any case."""
        try:
            return edit_from(self.model, given[self.method], self._option_values(given), given[self.interpolating])
        except HaeError:
            return self.model.edit(given[self.method])

    def _photo_panels(self, given: Values) -> Values:
        places = {self.photo_shown: (self.photo, "Your photo"), self.second_shown: (self.second, "Second photo")}
        panels = {}
        for panel, (state, caption) in places.items():
            upload = given[state]
            if upload:
                preview = upload.at(upload.preview_size(given[self.size]))
                panels[panel] = self.views.photo(preview, self._shown_edit(given), caption, upload.note)
        return panels

    def _result_panels(self, request: Request, panel: gr.HTML) -> Values:
        if not request.uploads:
            missing = NO_SECOND if request.photo or request.second else NO_PAIR
            return {panel: fragment("hint", text=missing if request.interpolating else NO_PHOTO)}
        method = request.edit.method
        size = request.uploads[0].preview_size(request.size)
        is_full_size = size == request.size
        photo = request.uploads[0].at(size)
        outputs = torch.stack([*request.outputs(size)])
        notes = notes_on_limits(request.edit, request.offered)
        if METHODS[method].implementation.inverts and size != "resolution":
            notes.append("This method draws at its generator's size, so its outputs are resized.")
        return {
            panel: self.views.results(outputs, request.stem, is_full_size, notes),
            self.disk: self.views.disk(photo, outputs, method),
            self.neighbours: self.views.neighbours(photo, method),
            self.export: gr.update(visible=not is_full_size),
        }

    def _zip(self, given: Values) -> Iterator[str]:
        """Yield the progress, and then the link. The file lies beside the uploads, and is deleted with them."""
        request = self._request(given)
        revision = given[self.revision]
        file = Path(tempfile.mkdtemp(dir=os.environ["GRADIO_TEMP_DIR"]), f"{request.stem}.zip")
        try:
            yield fragment("zip_progress", revision=revision, done=0, total=RESULTS)
            for done in archiving(file, request.outputs(request.size), request.stem):
                yield fragment("zip_progress", revision=revision, done=done, total=RESULTS)
        except BaseException:  # A change of any setting closes this generator.
            shutil.rmtree(file.parent, ignore_errors=True)
            raise
        yield fragment("zip_link", revision=revision, file=file, megabytes=file.stat().st_size / 1e6)


def build_page(views: Views, name: str) -> gr.Blocks:
    return _Page(views, name).blocks
