"""Arrays of one shape, such as images or W+ codes, in memory-mapped Arrow shards."""

from collections.abc import Iterable
from itertools import chain, count, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

SHARD_BYTES = 1 << 28


def write_arrow(file: Path, table: pa.Table) -> None:
    with pa.ipc.new_file(str(file), table.schema) as writer:
        writer.write_table(table)


def read_arrow(file: Path) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(file))).read_all()


def write_shards(folder: Path, rows: Iterable[tuple[str, np.ndarray]], shard_bytes: int = SHARD_BYTES) -> None:
    """Write (id, array) rows in order, holding one shard in memory at a time."""
    folder.mkdir(parents=True)
    rows = iter(rows)
    for number, first in zip(count(), rows):
        more = max(shard_bytes // first[1].nbytes - 1, 0)
        ids, arrays = zip(*chain([first], islice(rows, more)), strict=True)
        values = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ascontiguousarray(np.stack(arrays)))
        write_arrow(folder / f"{number:05}.arrow", pa.table({"id": ids, "value": values}))


class Shards:
    """Random access to what `write_shards` wrote."""

    def __init__(self, folder: Path) -> None:
        self.tables = [read_arrow(file) for file in sorted(folder.glob("*.arrow"))]
        self.arrays = [table["value"].chunk(0).to_numpy_ndarray() for table in self.tables]
        self.per_shard = len(self.arrays[0])

    def __len__(self) -> int:
        return sum(map(len, self.arrays))

    def ids(self) -> list[str]:
        return [name for table in self.tables for name in table["id"].to_pylist()]

    def read(self, rows: Tensor) -> Tensor:
        """Rows [N] to a tensor [N, ...]."""
        places = (divmod(row, self.per_shard) for row in rows.tolist())
        return torch.from_numpy(np.stack([self.arrays[shard][offset] for shard, offset in places]))
