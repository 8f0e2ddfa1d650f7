"""A local path for any address that the user gives."""

from pathlib import Path, PurePosixPath

from hae.caching import node_cache
from hae.data.files import is_data_name
from hae.errors import require
from pipeline.store.artifacts import digest_of
from pipeline.store.backends import open_storage


def local_copy(address: str) -> Path:
    """A path as it is, or an S3 object or prefix in this node's cache."""
    if not address.startswith("s3://"):
        return Path(address).expanduser().absolute()
    parent, _, name = address.rstrip("/").rpartition("/")
    if parent == "s3:/":  # A whole bucket.
        storage = open_storage(address)
        name = ""
    else:
        storage = open_storage(parent)
    listed = storage.listing(name)
    if name in listed:
        objects = {name: listed[name]}
    else:
        prefix = f"{name}/" if name else ""
        objects = {
            key: tag for key, tag in listed.items() if key.startswith(prefix) and is_data_name(key.removeprefix(prefix))
        }
    require(objects, f"no such file, and no images, at {address}")
    folder = node_cache() / digest_of([address, objects])
    for key in objects:
        require(
            not PurePosixPath(key).is_absolute() and ".." not in key.split("/"),
            f"{key!r} in {address} is not a plain path",
        )
        target = folder / key
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            storage.get(key, target)  # boto3 renames a finished download into place.
    return folder / name
