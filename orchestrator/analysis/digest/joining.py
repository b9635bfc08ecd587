"""Joining the digests of one rank's windows. Their tables add up, and each keeps its own steps."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from msgspec import structs

from orchestrator.advice import thresholds
from orchestrator.analysis.digest import activity, durations
from orchestrator.analysis.tables import shape_of
from orchestrator.records.digest import Digest, DigestPart, DigestTable, Gpu, LaunchCounts, Shard, Trace
from orchestrator.traces.columns import Numbering
from orchestrator.traces.tables import Ints

_EXTREMES: dict[str, np.ufunc] = {"min_ns": np.minimum, "max_ns": np.maximum, "peak_bytes": np.maximum}
"""The columns that do not add up."""


def as_window(digest: Digest, start_s: int) -> Digest:
    """The digest of one window, which began this long after the run."""
    parts = [structs.replace(part, trace=_inside_window(part.trace)) for part in digest.parts]
    (window,) = structs.replace(digest, parts=parts).timed_windows()
    untimed = [structs.replace(part, phases=[], outside=None, utilisation=None) for part in parts]
    return structs.replace(digest, parts=untimed, windows=[structs.replace(window, start_s=start_s)])


def joined(earlier: Digest, later: Digest) -> Digest:
    """Both must come from `as_window` or from here."""
    pair = (earlier, later)
    parts = max(pair, key=lambda digest: len(digest.parts)).parts  # A rank may start its workers late.
    part_numbers = [[_place_of(part, parts) for part in digest.parts] for digest in pair]
    shards = Numbering[tuple[int, Gpu | None]]()
    shard_numbers = [
        np.array([shards[numbers[shard.part], shard.gpu] for shard in digest.shards], np.int64)
        for digest, numbers in zip(pair, part_numbers, strict=True)
    ]

    def added(table_of: Callable[[Digest], DigestTable], keys: Sequence[str] = ()) -> tuple[DigestTable, list[Ints]]:
        return _added([table_of(digest) for digest in pair], shard_numbers, keys)

    kernels, kernel_rows = added(lambda digest: digest.kernels)
    blocks, bits = _durations(pair, kernels, kernel_rows)
    windows = [
        structs.replace(
            window,
            kernel_rows=rows[window.kernel_rows].tolist(),
            parts={numbers[i]: part for i, part in window.parts.items() if _is_same(part, parts[numbers[i]])},
        )
        for digest, rows, numbers in zip(pair, kernel_rows, part_numbers, strict=True)
        for window in digest.windows
    ]
    return structs.replace(
        earlier,
        world_size=earlier.world_size or later.world_size,
        parts=[
            _part(part, _those_at(number, [*earlier.parts, *later.parts], part_numbers))
            for number, part in enumerate(parts)
        ],
        shards=[
            _shard(part, _those_at(number, [*earlier.shards, *later.shards], shard_numbers))
            for (part, _), number in shards.items()
        ],
        kernels=kernels,
        durations=blocks,
        duration_bits=min(filter(None, (bits, earlier.duration_bits, later.duration_bits)), default=None),
        memory=added(lambda digest: digest.memory)[0],
        api=added(lambda digest: digest.api)[0],
        mpi=added(lambda digest: digest.mpi)[0],
        nvtx=added(lambda digest: digest.nvtx)[0],
        tables={
            name: added(lambda digest: digest.tables[name], shape_of(name).keys)[0]  # noqa: B023
            for name in earlier.tables
            if name in later.tables
        },
        windows=sorted(windows, key=lambda window: window.start_s),
    )


def _inside_window(trace: Trace) -> Trace:
    """A few launches at the ends have their kernels outside the window, and are no loss."""
    if not (counts := trace.launches):
        return trace
    # One stream's kernels can still be under way when another's later ones have ended. nsys counts them as dropped.
    at_edges = min(max(counts.at_edges, trace.dropped), counts.lost + counts.in_flight)
    are_few = at_edges - counts.in_flight <= thresholds.MOST_LOST_KERNELS * counts.launched
    outside = max(at_edges if are_few else min(counts.at_edges, trace.dropped), counts.in_flight)
    inside = LaunchCounts(
        launched=counts.launched - outside, lost=counts.lost + counts.in_flight - outside, in_flight=0
    )
    return structs.replace(trace, launches=inside, loss=None if trace.dropped else trace.loss)


def _is_same(part: DigestPart, other: DigestPart) -> bool:
    if part.worker_rank is not None and other.worker_rank is not None:
        return part.worker_rank == other.worker_rank
    return part.worker == other.worker and (part.rank == other.rank or None in (part.rank, other.rank))


def _place_of(part: DigestPart, parts: Sequence[DigestPart]) -> int:
    alike = [number for number, other in enumerate(parts) if _is_same(part, other)]
    return max(alike, key=lambda number: parts[number].rank == part.rank, default=0)


def _those_at(number: int, items: Sequence[Any], numbers: Sequence[Sequence[int] | Ints]) -> list[Any]:
    return [item for item, at in zip(items, np.concatenate(numbers), strict=True) if at == number]


def _part(model: DigestPart, same: Sequence[DigestPart]) -> DigestPart:
    traces = [part.trace for part in same]
    launches = [trace.launches for trace in traces if trace.launches]
    trace = Trace(**{field: _together([getattr(t, field) for t in traces]) for field in Trace.__struct_fields__})
    trace.is_cpu_only = all(one.is_cpu_only for one in traces)
    trace.launches = LaunchCounts(
        launched=sum(one.launched for one in launches), lost=sum(one.lost for one in launches), in_flight=0
    )
    return structs.replace(model, trace=trace, kernel_ns=sum(part.kernel_ns for part in same))


def _together(values: Sequence[Any]) -> Any:
    """Counts add up. Of anything else, the first that says something holds."""
    return sum(values) if type(values[0]) is int else next(filter(None, values), values[0])


def _shard(part: int, same: Sequence[Shard]) -> Shard:
    active = [shard for shard in same if shard.activity]
    return structs.replace(
        (active or same)[0],
        part=part,
        activity=activity.added([shard.activity for shard in active if shard.activity]) if active else None,
        metrics=[metric for shard in same for metric in shard.metrics],
    )


def _added(
    tables: Sequence[DigestTable], shard_numbers: Sequence[Ints], keys: Sequence[str]
) -> tuple[DigestTable, list[Ints]]:
    """One row for each name, shard and key. Also returns the row that each of each table's has gone into."""
    columns = max((table.columns for table in tables), key=len)
    told_apart = [columns.index(key) for key in ("shard", *keys) if key in columns]
    rows, numbers, blocks = Numbering[tuple[Any, ...]](), [], []
    for table, shards in zip(tables, shard_numbers, strict=True):
        block = _values(table, len(columns)).copy()
        block[:, 0] = shards[block[:, 0]]
        identities = zip(table.names, table.domains or [""] * len(block), block[:, told_apart].tolist(), strict=True)
        numbers.append(np.array([rows[name, domain, *rest] for name, domain, rest in identities], np.int64))
        blocks.append(block)
    row = np.concatenate(numbers)
    order = np.argsort(row, kind="stable")
    values, starts = np.vstack(blocks)[order], np.searchsorted(row[order], np.arange(len(rows)))
    merged = [
        (np.maximum if index in told_apart else _EXTREMES.get(name, np.add)).reduceat(values[:, index], starts)
        for index, name in enumerate(columns)
    ]
    domains = [domain for _, domain, *_ in rows] if any(table.domains for table in tables) else []
    packed = np.array(merged, "<i8").T.tobytes()
    return DigestTable([name for name, *_ in rows], packed, domains, columns), numbers


def _values(table: DigestTable, width: int) -> Ints:
    return np.frombuffer(table.values, "<i8").reshape(-1, width)


def _durations(pair: Sequence[Digest], kernels: DigestTable, rows: Sequence[Ints]) -> tuple[list[bytes], int | None]:
    counter = durations.DurationCounter(None)
    for digest, new_rows in zip(pair, rows, strict=True):
        for row, duration, count in map(durations.unpack, digest.durations):
            counter.add_counted(new_rows[row], duration, count)
    values = _values(kernels, len(kernels.columns))
    return counter.small_blocks(*(values[:, kernels.columns.index(name)] for name in ("min_ns", "max_ns")))
