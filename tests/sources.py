"""A data set, read whole."""

from hae.data.sources import open_source


def list_ids(source):
    with open_source(source) as listing:
        return list(listing.records)


def content_digest(source):
    with open_source(source) as listing:
        return listing.digest()


def read_source(source, size):
    """Every image with its id. None is skipped: an unreadable one raises."""
    with open_source(source) as listing:
        for image_id, record in listing.records.items():
            yield image_id, listing.image(record.name, size)
