"""The key that says when a stage must run again."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, fields
from typing import Any

from hae import legacy
from hae.configs import flatten
from hae.methods import declared_options, taking
from hae.metrics.protocol import FIELD_VERSION
from hae.recipes.recipe import Recipe
from hae.training.stage import Stage
from pipeline.store.artifacts import digest_of


def keyed(sections: Mapping[str, Any], methods: Collection[str]) -> dict[str, Any]:
    """Nested settings under their dotted names, as a key holds them.

    An option counts only if one of the methods takes it, so a new method changes no stored key. How often a
    validation loss is logged never counts.
    """
    unread = {option for option in declared_options() if not set(taking(option)) & set(methods)}
    left_out = {f"generate.{option}" for option in unread - legacy.ALWAYS_KEYED_OPTIONS}
    settings = flatten(sections)
    left_out |= {name for name in settings if name.endswith(".validate_every")}
    settings = {name: value for name, value in settings.items() if name not in left_out}
    if settings.get("metrics.protocol", "standard") != "standard":
        settings["metrics.field_version"] = FIELD_VERSION
    return legacy.keyed_settings(settings)


def settings_of(recipe: Recipe, sections: Collection[str]) -> dict[str, Any]:
    """The seed and some sections' settings."""
    covered = {name: value for name, value in asdict(recipe).items() if name == "seed" or name in sections}
    return keyed(covered, recipe.methods)


def stage_settings(stage: Stage, recipe: Recipe) -> dict[str, Any]:
    """What a stage's key covers of the recipe."""
    own = [field.name for field in fields(stage.config) if field.name not in stage.config.described_by_inputs]
    return settings_of(recipe, [*own, *stage.more_sections(stage.config_from(recipe))])


def _ending(stage: Stage, recipe: Recipe, settings: dict[str, Any]) -> str:
    """Take the settings that only say where a loop ends out of `settings`, and return them as the key's suffix."""
    loop = stage.loop(recipe)
    settings.pop(f"{stage.name}.stop_at", None)
    patience = settings.pop(f"{stage.name}.patience", None)
    if loop.extendable:
        del settings[f"{stage.name}.steps"]
    ending = f"-{loop.last_step}" if loop.extendable or loop.last_step < loop.steps else ""
    return f"{ending}-patience{patience}" if patience else ending


def _key(stage: Stage, recipe: Recipe, settings: dict[str, Any], inputs: dict[str, str]) -> str:
    ending = _ending(stage, recipe, settings) if stage.train else ""
    return digest_of([stage.name, stage.version, settings, inputs])[:16] + ending


def stage_key(stage: Stage, recipe: Recipe, inputs: Mapping[str, str]) -> str:
    """`inputs` maps names to digests. Runs that differ only in where they end share what precedes the dash."""
    settings = legacy.pinned_settings(stage.name, stage_settings(stage, recipe))
    return _key(stage, recipe, settings, legacy.keyed_inputs(stage.name, inputs, settings))


def unpinned_key(stage: Stage, recipe: Recipe, inputs: Mapping[str, str]) -> str:
    """The key with every setting as it is given, which is where an earlier release stored the result."""
    return _key(stage, recipe, stage_settings(stage, recipe), dict(inputs))
