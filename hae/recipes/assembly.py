"""A model's config and weights, from the results of a recipe's stages."""

from collections.abc import Sequence
from typing import Any

from hae.data.sizes import as_size
from hae.edits.method import Weights
from hae.methods import taking, with_mixed
from hae.saving.config import ModelConfig
from hae.training.job import Job


def model_parts(job: Job[Any], methods: Sequence[str] = ()) -> tuple[ModelConfig, dict[str, Weights]]:
    """All the methods, or the named ones with those that they mix. The job's config has data, generate and model."""
    data = job.config.data
    generate = job.config.generate
    configured = job.config.model
    names = with_mixed(methods or configured, configured)
    configs = {}
    weights = {}
    for name in names:
        configs[name], weights[name] = configured[name].parts(job)
    default = generate.method if generate.method in names else names[0]
    options = {option: value for option, value in generate.options.items() if set(taking(option)) & set(names)}
    return ModelConfig(
        data.resolution, configs, default, options, data.fit, as_size(generate.size), data.range
    ), weights
