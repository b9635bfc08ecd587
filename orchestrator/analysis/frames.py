"""The rows of many digests, as pandas frames."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from orchestrator.analysis import labels
from orchestrator.analysis.columns import Numbering
from orchestrator.nsys.tables import Ints
from orchestrator.records import digest as digests
from orchestrator.records.digest import Digest, Gpu, Shard, Table
from orchestrator.records.summary import GroupBy, RankSummary


@dataclass(frozen=True)
class Capture:
    """A digest, with the summary's row for each of its parts."""

    digest: Digest
    rows: list[RankSummary]


@dataclass(frozen=True, slots=True)
class Worker:
    """One shard in a merge: a rank on a GPU, or on none."""

    shard: Shard
    row: RankSummary
    capture: int
    start_utc_ns: int | None

    @property
    def gpu(self) -> Gpu | None:
        return self.shard.gpu


@dataclass(frozen=True)
class Rows:
    """One kind of table. `name` in the frame indexes `names`, `shard` the workers, and `gpu` the GPUs or is -1."""

    frame: pd.DataFrame
    names: list[str]


@dataclass(frozen=True)
class Frames:
    captures: Sequence[Capture]
    workers: list[Worker]
    gpus: list[list[Worker]]
    gpu_of_worker: Ints
    kernels: Rows
    labels: list[str]
    """One for each of `kernels.names`."""
    memory: Rows
    api: Rows
    mpi: Rows
    nvtx: Rows
    """Its frame has a `domain` too, which indexes `domains`."""
    domains: list[str]


def stack(captures: Sequence[Capture], group_by: GroupBy) -> Frames:
    workers = [
        Worker(shard, capture.rows[shard.part], index, capture.digest.start_utc_ns)
        for index, capture in enumerate(captures)
        for shard in capture.digest.shards
    ]
    gpus, gpu_of_worker = _gpus(workers)
    first_shards = np.cumsum([0, *(len(capture.digest.shards) for capture in captures)])[:-1]

    def rows(table_of: Callable[[Digest], Table], columns: Sequence[str], rename: Callable[[str], str] = str) -> Rows:
        tables = [table_of(capture.digest) for capture in captures]
        values = np.frombuffer(b"".join(table.values for table in tables), "<i8").reshape(-1, len(columns))
        frame = pd.DataFrame(values, columns=list(columns))
        frame["shard"] += np.repeat(first_shards, [len(table.names) for table in tables])
        frame["gpu"] = gpu_of_worker[frame["shard"].to_numpy()]
        frame["name"], names = _numbered([table.names for table in tables], rename)
        return Rows(frame, names)

    def kernel_name(name: str) -> str:
        return labels.base_name(labels.canonical(name)) if group_by == "base" else labels.canonical(name)

    kernels = rows(lambda d: d.kernels, digests.KERNEL_COLUMNS, kernel_name)
    label_of = labels.label_all(kernels.names)
    nvtx = rows(lambda d: d.nvtx, digests.RANGE_COLUMNS)
    nvtx.frame["domain"], domains = _numbered([capture.digest.nvtx.domains for capture in captures], str)
    return Frames(
        captures=captures,
        workers=workers,
        gpus=gpus,
        gpu_of_worker=gpu_of_worker,
        kernels=kernels,
        labels=[label_of[name] for name in kernels.names],
        memory=rows(lambda d: d.memory, digests.MEMORY_COLUMNS),
        api=rows(lambda d: d.api, digests.CALL_COLUMNS),
        mpi=rows(lambda d: d.mpi, digests.CALL_COLUMNS),
        nvtx=nvtx,
        domains=domains,
    )


def totalled(frame: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """One row for each value of `by`, in that order."""
    groups = frame.groupby(by)
    sums = [name for name in frame if name not in ("shard", "gpu", "name", "domain", "min_ns", "max_ns", *by)]
    return groups[sums].sum().assign(min_ns=groups["min_ns"].min(), max_ns=groups["max_ns"].max()).reset_index()


def _numbered(lists: list[list[str]], rename: Callable[[str], str]) -> tuple[Ints, list[str]]:
    """A number for every name, in the sorted order of the new names, so that the inputs' order cannot show."""
    seen = Numbering[str]()
    numbers = np.fromiter(map(seen.__getitem__, chain.from_iterable(lists)), np.int64)
    renamed = list(map(rename, seen))
    position = {name: index for index, name in enumerate(sorted(set(renamed)))}
    return np.array([position[name] for name in renamed], np.int64)[numbers], list(position)


def _gpus(workers: list[Worker]) -> tuple[list[list[Worker]], Ints]:
    numbers, gpus = Numbering[tuple[object, ...]](), list[list[Worker]]()
    gpu_of_worker = np.full(len(workers), -1)
    for index, worker in enumerate(workers):
        if not (gpu := worker.gpu):
            continue
        host = worker.row.host
        identity = gpu.uuid or (host and gpu.bus) or (worker.capture, gpu.number)
        gpu_of_worker[index] = number = numbers[host, identity]
        if number == len(gpus):
            gpus.append([])
        gpus[number].append(worker)
    return gpus, gpu_of_worker
