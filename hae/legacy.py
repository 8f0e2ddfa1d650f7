"""What earlier releases stored: their settings, formats and names. No other module knows of them.

A row is frozen once it is released. Rows go by the dotted names of settings, so classes and modules are free to move,
and defaults are free to change.
"""

import copy
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from hae.configs import flatten

if TYPE_CHECKING:
    from torch import Tensor

# Each setting that is newer than some stored result, with the value that such a result was made with.
# A key leaves the setting out at this value, so the result is still found. A reader fills it in where a file lacks it.
OLD_VALUES: dict[str, Any] = {
    "data.hold_out": "classes",
    "data.layout": "auto",
    "data.split": "auto",
    "data.skip_share": 0.1,
    "data.label_column": None,
    "data.path_column": None,
    "data.range": None,
    "data.fit": "crop",
    "data.train_on_validation": False,
    "stylegan2.generator.size": None,
    "stylegan2.frechet_every": 0,
    "stylegan2.best_every": 0,
    "stylegan2.patience": None,
    "stylegan2.stop_at": None,
    "psp.best_every": 0,
    "psp.patience": None,
    "psp.stop_at": None,
    "hae.best_every": 0,
    "hae.patience": None,
    "hae.stop_at": None,
    "warp.stop_at": None,
    "diffusion.stop_at": None,
    "disentangle.stop_at": None,
    "psp.optimiser": "adam",
    "psp.fresh_noise": False,
    "psp.clamp": True,
    "psp.arcface_start": False,
    "psp.identity": "none",
    "psp.identity_weight": None,
    "psp.perceptual_steps": None,
    "psp.own_pixel_loss": None,
    "hae.own_pixel_loss": None,
    "hae.own_class_loss": None,
    "hae.optimiser": "adam",
    "hae.fresh_noise": False,
    "hae.clamp": True,
    "hae.network.curvature": 1.0,
    "hae.lambda2_band": 0.6,
    "hae.rim_start": False,
    "hae.classifier_lr": None,
    "hae.inner_start": False,
    "hae.rendered_steps": None,
    "warp.network.resolution": None,
    "warp.diversity_threshold": 0.47,
    "generate.keep": 0.9,
    "generate.strength": None,
    "generate.mirror": None,
    "generate.drawn": None,
    "generate.refine": None,
    "generate.size": "resolution",
    "metrics.table1": None,
    "classify.combined": False,
    "classify.trivial": False,
    "origin": None,
}

# The options of `generate` that are in its keys whichever methods are trained.
ALWAYS_KEYED_OPTIONS = {"radius", "step", "keep"}

# The same as OLD_VALUES, for what only a model's config.json holds.
OLD_MODEL_VALUES: dict[str, Any] = {
    "fit": "crop",
    "size": "resolution",
    "range": None,
    "methods.warp.classes": [],
    "methods.analogy.variation": None,
    "methods.auto.drawings": [],
    "methods.auto.drawing_shares": [],
    "methods.auto.drawn": 0.0,
}

# The places that hold a copy of a recipe's section, so that its rows in OLD_VALUES apply there too.
_COPIES_IN_RECIPE = {"origin.encoder": "psp.encoder", "origin.hae": "hae"}
_COPIES_IN_MODEL = {
    "methods.geodesic.generator": "stylegan2.generator",
    "methods.geodesic.encoder": "psp.encoder",
    "methods.geodesic.autoencoder": "hae.network",
    "methods.warp.network": "warp.network",
}

# Model formats 1 and 2 have each method's settings at the top level: the name there, then the present one.
_FLAT_MODEL_NAMES = {
    "geodesic": {"generator": "generator", "encoder": "encoder", "autoencoder": "autoencoder"},
    "warp": {"warp": "network", "calibration": "calibration", "warp_classes": "classes"},
}

# Settings that used to be in the key of every stage that could see them, each with the value that keys now hold for it.
# The first changes no weight. The others reach later stages only through the digest of the `data` stage.
PINNED_IN_KEYS: dict[str, Any] = {"stylegan2.frechet_every": 0}
PINNED_AFTER_DATA: dict[str, Any] = {"data.hold_out": "classes", "data.mirror": None}
# The networks that a stage reads only for such a setting, unless they also choose its best state.
_UNKEYED_INPUTS = {"stylegan2": {"resnet18"}}

# What the default method's outputs were called in scores, in the classifier study and in trials.
_OLD_OUTPUTS_NAME = "hae"
_CONDITION_NAMES = {"hae": "generated", "hae_crop_flip": "generated_crop_flip"}

# Trials used to be keyed by the module and the function that did their work.
_TRIAL_NAMES = {
    "sampling": ["sweeps.studies.sampling", "_work"],
    "losses": ["sweeps.studies.losses", "_work"],
    "grid": ["sweeps.studies.grid", "_work"],
    "benchmark": ["sweeps.studies.benchmark", "_work"],
    "augmentation": ["sweeps.studies.augmentation", "_work"],
    "geometry": ["sweeps.studies.geometry", "_work"],
    "ablation": ["sweeps.studies.ablation", "_work"],
    "ablation_survey": ["sweeps.studies.ablation", "_survey"],
    "ablation_hierarchy": ["sweeps.studies.ablation", "_hierarchy"],
    "ablation_parts": ["sweeps.studies.warp_ablation", "_work"],
}

# Under this name in a model's `data`, earlier releases stored an exact hash of each training image.
EXACT_HASHES = "fingerprints"

# The tables of models that have no checksum. In a whole file, none has a run of so many zeros.
_UNCHECKED_TABLES = ("analogy.guides", "analogy.descriptors", "analogy.axes", "seen_codes", "warp.seen_codes")
_ZERO_RUN = 128

# The first models held only this method, so the names of its tensors have no prefix.
_UNPREFIXED_METHOD = "geodesic"

# The entries that a data set's classes.json may lack. Left out at these values, they do not change its digest.
_OLD_CLASS_ENTRIES: dict[str, Any] = {"skipped": [], "train_on_validation": False, "held_out": "classes", "peers": {}}

# It joins the digest of data whose deep images are rescaled. Under the plain digest, stores hold them unscaled.
RESCALED_MARK = "rescaled"

# Where references.json has no `first`, each row of samples starts with two inversions.
FIRST_OUTPUT_COLUMN = 2


def keyed_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted settings that go into a key: all but those at their old values."""
    old_values = flatten(OLD_VALUES | _rows_for(_COPIES_IN_RECIPE))
    return {name: value for name, value in settings.items() if name not in old_values or value != old_values[name]}


def with_old_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `keyed_settings`."""
    return flatten(OLD_VALUES | _rows_for(_COPIES_IN_RECIPE)) | dict(settings)


def pinned_settings(stage: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A stage's keyed settings, without the effect of those that cannot change its result."""
    pinned = PINNED_IN_KEYS if stage == "data" else PINNED_IN_KEYS | PINNED_AFTER_DATA
    return keyed_settings({name: pinned.get(name, value) for name, value in settings.items()})


def keyed_inputs(stage: str, inputs: Mapping[str, str], settings: Mapping[str, Any]) -> dict[str, str]:
    unkeyed = () if settings.get(f"{stage}.best_every") else _UNKEYED_INPUTS.get(stage, ())
    return {name: digest for name, digest in inputs.items() if name not in unkeyed}


def keyed_trial_name(name: str) -> list[str]:
    return _TRIAL_NAMES.get(name, [name])


def keyed_trial_params(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _OLD_OUTPUTS_NAME if value == "generated" else value for name, value in params.items()}


def methods_are_keyed(methods: Collection[str], default_method: str) -> bool:
    """Whether a key lists the methods. Keys with no list stand for the paper's method and the default one."""
    return set(methods) != set(_implied_methods(default_method))


def upgrade_recipe(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The nested settings that a result was stored with, as this release would spell them."""
    recipe = _fill_in(stored, OLD_VALUES | _rows_for(_COPIES_IN_RECIPE))
    recipe["methods"] = recipe.get("methods") or _implied_methods(recipe["generate"]["method"])
    return recipe


def upgrade_best_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted settings of a study's best.yaml, so that no preset fills in what the file lacks."""
    upgraded = flatten(OLD_VALUES) | dict(settings)
    upgraded["methods"] = settings.get("methods") or _implied_methods(settings.get("generate.method", "geodesic"))
    return upgraded


def upgrade_scores(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The `metrics` stage's scores.json, which used to repeat the default method's scores under another name."""
    scores = copy.deepcopy(dict(stored))
    for role in ("validation", "unseen"):
        scores[role]["scores"].pop(_OLD_OUTPUTS_NAME, None)
    return scores


def upgrade_classifier(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The `classify` stage's classifier.json."""
    conditions = {_CONDITION_NAMES.get(name, name): row for name, row in stored["conditions"].items()}
    return dict(stored) | {"conditions": conditions}


def upgrade_model(stored: Mapping[str, Any], version: int) -> dict[str, Any]:
    """A model's config.json, of any format, as this release would write it."""
    if version < 3:
        stored = _nest_methods(stored)
    return _fill_in(stored, OLD_MODEL_VALUES | _rows_for(_COPIES_IN_MODEL))


def upgrade_classes(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A data set's classes.json, with the entries that it leaves out."""
    return copy.deepcopy(_OLD_CLASS_ENTRIES) | dict(stored)


def stored_class_entries(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Those of some newer entries that classes.json must hold."""
    return {name: value for name, value in entries.items() if value != _OLD_CLASS_ENTRIES[name]}


def stored_tensor_name(group: str, key: str) -> str:
    """A tensor's name in model.safetensors. Its group is its method, or the training images' fingerprints."""
    return key if group == _UNPREFIXED_METHOD else f"{group}.{key}"


def split_tensor_name(name: str, groups: Collection[str]) -> tuple[str, str]:
    """A stored tensor's group, and its key there."""
    group, _, key = name.partition(".")
    return (group, key) if group in groups else (_UNPREFIXED_METHOD, name)


def has_hole(name: str, tensor: "Tensor") -> bool:
    """Whether a tensor of a model with no checksum shows the zeros that a broken download leaves."""
    if name not in _UNCHECKED_TABLES or tensor.numel() < _ZERO_RUN:
        return False
    runs = tensor.flatten().flip(0).unfold(0, _ZERO_RUN, _ZERO_RUN)
    return not runs.any(1).all()


def _implied_methods(default_method: str) -> list[str]:
    return list(dict.fromkeys(["geodesic", default_method]))


def _nest_methods(flat: Mapping[str, Any]) -> dict[str, Any]:
    values = dict(flat)
    methods = {}
    for method, names in _FLAT_MODEL_NAMES.items():
        settings = {new: values.pop(old) for old, new in names.items() if old in values}
        if settings:
            methods[method] = settings
    options = dict(values.pop("sampling"))
    default_method = options.pop("method")
    if "warp" in methods:
        options.setdefault("keep", OLD_VALUES["generate.keep"])
    return values | {"methods": methods, "method": default_method, "options": options}


def _rows_for(copies: Mapping[str, str]) -> dict[str, Any]:
    """The rows of OLD_VALUES, under the names that they have in copies of their sections."""
    return {
        place + name.removeprefix(section): value
        for place, section in copies.items()
        for name, value in OLD_VALUES.items()
        if name.startswith(f"{section}.")
    }


def _fill_in(stored: Mapping[str, Any], rows: Mapping[str, Any]) -> dict[str, Any]:
    """A copy with each row's value where its section is present and lacks it."""
    filled = copy.deepcopy(dict(stored))
    for name, value in rows.items():
        *path, last = name.split(".")
        section: Any = filled
        for part in path:
            section = section.get(part) if isinstance(section, dict) else None
        if isinstance(section, dict):
            section.setdefault(last, value)
    return filled
