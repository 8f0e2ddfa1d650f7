"""Whether the data is fit to stand beside the paper's Table 1."""

import logging

from hae.data.dataset import DataConfig
from hae.data.sources import open_source
from hae.data.splits import BY_IMAGE
from hae.errors import HaeError, require
from hae.metrics.published import PaperDataSet
from pipeline.execution.job import Source
from pipeline.inputs.data import local_data
from pipeline.inputs.files import local_copy

log = logging.getLogger(__name__)


def missing_data(data_set: PaperDataSet, data: str | None, unseen: str | None, config: DataConfig) -> list[str]:
    """A line for --data if it cannot be listed, and one for --unseen if it is not there. No image is decoded."""
    missing = []
    try:
        require(data, "it is not given")
        with open_source(local_data(data or ""), config) as listing:
            require(any(record.label for record in listing.records.values()), f"{data} has no classes")
    except HaeError as error:
        missing.append(f"--data: {error}. {data_set.title} is published at {data_set.source}")
    if unseen is not None:
        try:
            require(local_copy(unseen).is_file(), f"no such file: {unseen}")
        except HaeError as error:
            missing.append(
                f"--unseen: {error}. The paper publishes no list: leave the flag out to draw the classes, "
                "or for Animal Faces take FUNIT's datasets/animals_test_class_names.txt"
            )
    return missing


def check_split(data_set: PaperDataSet, source: Source) -> None:
    """Refuse a split that holds no class out, and warn of one that is not of the paper's size."""
    roles = list(source.roles.values())
    require(
        BY_IMAGE not in roles,
        f"metrics.table1 scores unseen classes, and these {len(roles)} classes are split by image: "
        f"{data_set.title} has {data_set.classes}, and needs --data.hold_out classes",
    )
    unseen = roles.count("unseen")
    if (len(roles), unseen) != (data_set.classes, data_set.unseen):
        log.warning(
            "the paper holds out %d of the %d classes of %s, and this run %d of %d. "
            "Where the data brings no split, --unseen or --data.unseen_share %.3f sets it",
            *(data_set.unseen, data_set.classes, data_set.title, unseen, len(roles)),
            data_set.unseen / data_set.classes,
        )
