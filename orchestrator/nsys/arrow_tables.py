"""`Tables` over a folder of Arrow files, which is the quickest form for nsys to write and for numpy to read."""

from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from orchestrator.nsys import tables
from orchestrator.nsys.export import UnreadableReportError
from orchestrator.nsys.tables import NULL, Ints


class ArrowTables:
    def __init__(self, folder: Path) -> None:
        self._files = {path.stem: path for path in folder.glob("*.arrow")}

    def has(self, table: str) -> bool:
        return table in self._files

    def rows(self, table: str, *columns: str) -> list[tuple[Any, ...]]:
        return [
            row
            for batch in self._batches(table)
            for row in zip(*(_values(batch, column) for column in columns), strict=True)
        ]

    def chunks(self, table: str, *columns: str) -> Iterator[list[Ints]]:
        for batch in self._batches(table):
            yield [_integers(batch, column) for column in columns]

    def text_chunks(self, table: str, column: str) -> Iterator[list[str | None]]:
        for batch in self._batches(table):
            yield _values(batch, column)

    def strings(self, ids: Collection[int]) -> dict[int, str]:
        return {number: self._strings[number] for number in ids if number in self._strings}

    @cached_property
    def _strings(self) -> dict[int, str]:
        return dict(self.rows("StringIds", "id", "value"))

    def _batches(self, table: str) -> Iterator[Any]:
        if not self.has(table):
            return
        try:
            with pa.memory_map(str(self._files[table])) as file:
                for batch in pa.ipc.open_stream(file):  # nsys's help says files, but they are streams.
                    for first in range(0, batch.num_rows, tables.CHUNK_ROWS):
                        yield batch.slice(first, tables.CHUNK_ROWS)
        except pa.ArrowException as error:
            raise UnreadableReportError(f"nsys wrote a damaged {table} table: {error}.") from error


def _values(batch: Any, column: str) -> list[Any]:
    if column not in batch.schema.names:
        return [None] * int(batch.num_rows)
    array = batch.column(column)
    if not pa.types.is_large_string(array.type):
        return list(array.to_pylist())
    # nsys does not check that a program's strings are UTF-8.
    return [None if x is None else x.decode(errors="replace") for x in array.view(pa.large_binary()).to_pylist()]


def _integers(batch: Any, column: str) -> Ints:
    """Straight from Arrow's buffers, because `to_numpy` imports pandas."""
    if column not in batch.schema.names:
        return np.full(batch.num_rows, NULL)
    array = batch.column(column)
    validity, data = array.buffers()
    window = slice(array.offset, array.offset + len(array))
    values = np.frombuffer(data, dtype=str(array.type), count=window.stop)[window].astype(np.int64)
    if array.null_count:
        values[np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[window] == 0] = NULL
    return values
