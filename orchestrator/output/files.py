"""A summary as files: JSON, and its tables as CSV or Parquet."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.csv

from orchestrator.records import store
from orchestrator.records import summary as records
from orchestrator.records.finding import Finding
from orchestrator.records.summary import GpuSummary, Summary
from orchestrator.text import number_ranges, printable

_BATCH_ROWS = 8192
_ALWAYS_WRITTEN = ("kernels", "gpu_kernels", "ranks", "findings")
_PER_GPU: dict[str, type[store.Record]] = {
    "kernels": records.KernelStats,
    "memory": records.MemoryStats,
    "api": records.CallStats,
    "nvtx": records.RangeStats,
    "mpi": records.CallStats,
}
_TYPES = {int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_TYPES |= {kind | None: arrow for kind, arrow in _TYPES.items()}  # type: ignore[misc]
_GPU_COLUMNS = [
    ("gpu", pa.int64()),
    *((name, pa.string()) for name in ("host", "uuid", "gpu_model", "ranks")),
]


@dataclass(frozen=True)
class _Table:
    schema: Any
    rows: Iterable[Sequence[Any]]
    is_empty: bool


def write_results(directory: Path, summary: Summary) -> None:
    """summary.json comes last, so whoever sees it can rely on the rest."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, table in _tables(summary).items():
        if table.is_empty and name not in _ALWAYS_WRITTEN:
            (directory / f"{name}.csv").unlink(missing_ok=True)
        else:
            _write(directory / f"{name}.csv", table, pyarrow.csv.CSVWriter, cache(_inert))
    store.write(directory / "summary.json", summary)


def write_parquet(directory: Path, summary: Summary) -> list[Path]:
    import pyarrow.parquet

    directory.mkdir(parents=True, exist_ok=True)
    tables = {directory / f"{name}.parquet": table for name, table in _tables(summary).items()}
    for path, table in tables.items():
        _write(path, table, pyarrow.parquet.ParquetWriter)
    return list(tables)


def _inert(text: str | None) -> str | None:
    """Text that neither a spreadsheet nor a terminal will act on."""
    if text is None:
        return None
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _write(
    path: Path, table: _Table, writer: Any, escape: Callable[[str | None], str | None] | None = None
) -> None:
    rows = iter(table.rows)
    with (
        store.replacing(path) as temporary,
        temporary.open("wb") as file,
        writer(file, table.schema) as output,
    ):
        while batch := list(islice(rows, _BATCH_ROWS)):
            columns = [
                pa.array(list(map(escape, values)) if escape and kind == pa.string() else values, kind)
                for values, kind in zip(zip(*batch, strict=True), table.schema.types, strict=True)
            ]
            output.write_batch(pa.RecordBatch.from_arrays(columns, schema=table.schema))


def _tables(summary: Summary) -> dict[str, _Table]:
    tables = {name: _flat(kind, getattr(summary, name)) for name, kind in _PER_GPU.items()}
    for name, kind in (_PER_GPU | {"metrics": records.Metric}).items():
        tables[f"gpu_{name}"] = _for_each_gpu(kind, summary.gpus, attrgetter(name))
    findings = [
        msgspec.structs.replace(found, ranks=number_ranges(found.ranks)) for found in summary.findings
    ]
    return tables | {
        "gpus": _for_each_gpu(
            records.Activity, summary.gpus, lambda gpu: [gpu.activity] if gpu.activity else []
        ),
        "ranks": _flat(records.RankSummary, summary.ranks),
        "imbalance": _flat(records.Imbalance, summary.imbalance),
        "findings": _flat(Finding, findings),
    }


def _columns(kind: type[msgspec.Struct]) -> list[tuple[str, Any]]:
    fields = (field for field in msgspec.structs.fields(kind) if field.name != "utilisation")
    return [(field.name, _TYPES.get(field.type, pa.string())) for field in fields]


def _flat(kind: type[msgspec.Struct], items: Sequence[Any]) -> _Table:
    schema = pa.schema(_columns(kind))
    return _Table(schema, map(attrgetter(*schema.names), items), not items)


def _for_each_gpu(
    kind: type[msgspec.Struct], gpus: Sequence[GpuSummary], items_of: Callable[[GpuSummary], Sequence[Any]]
) -> _Table:
    columns = _columns(kind)
    values = attrgetter(*(name for name, _ in columns))

    def rows() -> Iterator[Sequence[Any]]:
        for index, gpu in enumerate(gpus):
            where = (index, gpu.host, gpu.uuid, gpu.name, number_ranges(gpu.ranks))
            yield from (where + values(item) for item in items_of(gpu))

    return _Table(pa.schema(_GPU_COLUMNS + columns), rows(), not any(map(items_of, gpus)))
