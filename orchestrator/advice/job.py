"""The timings of a job's ranks in one phase, side by side."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from orchestrator.advice import thresholds
from orchestrator.advice.lines import at_busiest_line
from orchestrator.records.advice import Cause, CodePlace, PlaceKind
from orchestrator.records.stacks import CallStack
from orchestrator.records.timing import Name, RankOutside, RankTiming
from orchestrator.traces.columns import Numbering, sums
from orchestrator.traces.tables import Bools, Floats, Ints

MPI_CALL = re.compile(r"P?MPI_")
_FIGURES = ("total_ns", "repeating_ns", "spread_ns", "growth_ns", "count", "size_bytes", "fixed_ns")


@dataclass(frozen=True, kw_only=True, slots=True)
class TimedRank:
    """A rank in one phase."""

    number: int | None
    timing: RankTiming
    kernel_labels: Sequence[str]
    """A label for each row of the digest's table of kernels."""
    outside: RankOutside | None = None
    host: str | None = None
    start_utc_ns: int | None = None
    gpu_model: str | None = None
    shares_gpu: bool = False
    weight: float = 1.0
    """In a run that was recorded in windows, how many times its own length the phase stands for."""

    def label(self, name: Name | None) -> str | None:
        return self.kernel_labels[name] if isinstance(name, int) else name


class Item(NamedTuple):
    """A cause in a place, whichever rank it is on."""

    cause: Cause
    place: CodePlace

    @property
    def is_kernel_time(self) -> bool:
        return self.cause == "compute" and self.place.kind == "kernel"


class JobTimings:
    """An entry is one rank's `Spent`. The columns have a value for each entry, rank after rank."""

    def __init__(self, ranks: Sequence[TimedRank], expected_ranks: int) -> None:
        self.ranks, self.expected_ranks = ranks, expected_ranks
        items = Numbering[tuple[Cause, PlaceKind, str | None, str | None]]()
        keys = ((s.cause, s.kind, rank.label(s.name), rank.label(s.other)) for rank in ranks for s in rank.timing.spent)
        self.item = np.fromiter(map(items.__getitem__, keys), np.int64)
        self.entries = [spent for rank in ranks for spent in rank.timing.spent]
        self.stacks = [Counter[CallStack]() for _ in items]
        """For each item, the time in each call stack, summed over the ranks."""
        for item, spent in zip(self.item.tolist(), self.entries, strict=True):
            for stack, ns in spent.stacks:
                self.stacks[item][stack] += ns
        self.items = [
            Item(cause, at_busiest_line(CodePlace(kind, name, other), stacks))
            for (cause, kind, name, other), stacks in zip(items, self.stacks, strict=True)
        ]
        counts = [len(rank.timing.spent) for rank in ranks]
        self.rank, self.first_entry = np.repeat(np.arange(len(ranks)), counts), np.cumsum([0, *counts])
        columns = (np.fromiter(map(attrgetter(name), self.entries), np.int64) for name in _FIGURES)
        self.ns, self.repeating_ns, self.spread_ns, self.growth_ns, self.count, self.size_bytes, self.fixed_ns = columns
        self.rank_total_ns = np.array([rank.timing.total_ns for rank in ranks])
        self.total_ns: int = round(self.rank_total_ns.mean())
        self.weight = ranks[0].weight
        self.uses_gpu = any(rank.timing.uses_gpu for rank in ranks)
        counts = sorted(rank.timing.steps.count for rank in ranks if rank.timing.steps)
        self.step_count = counts[len(counts) // 2] if 2 * len(counts) >= len(ranks) else None

    @cached_property
    def is_one_run(self) -> bool:
        """Reports without ranks, or that claim the same one, may be repeats."""
        numbers = {rank.number for rank in self.ranks}
        return None not in numbers and len(numbers) == len(self.ranks)

    @cached_property
    def uses_mpi(self) -> bool:
        """Where MPI is not traced, the samples still show its calls."""
        sampled = (stack.call or "" for stacks in self.stacks for stack in stacks)
        return bool(self.ranks[0].timing.mpi_ns) or any(map(MPI_CALL.match, sampled))

    @property
    def lacks_ranks(self) -> bool:
        return self.expected_ranks > len(self.ranks)

    def numbers(self, chosen: Bools | Ints) -> list[int]:
        """The numbers in the job of the ranks that a mask or some indices choose."""
        numbers = (self.ranks[index].number for index in np.arange(len(self.ranks))[chosen].tolist())
        return sorted({number for number in numbers if number is not None})

    def has_cause(self, *causes: Cause) -> Bools:
        return np.array([item.cause in causes for item in self.items], bool)[self.item]

    def is_at(self, test: Callable[[CodePlace], bool]) -> Bools:
        return np.array([test(item.place) for item in self.items], bool)[self.item]

    def has_place(self) -> Bools:
        """For each item, whether it is in a place with a name."""
        return np.array([item.place.name is not None for item in self.items], bool)

    def by_rank(self, values: Ints | Floats) -> Ints:
        return sums(self.rank, values, len(self.ranks))

    def by_item(self, values: Ints | Floats) -> Ints:
        return sums(self.item, values, len(self.items))

    def sampled_share(self, item: int, test: Callable[[CallStack], object]) -> float:
        """The part of an item's sampled time that is in such stacks. It is 0 without samples."""
        stacks = self.stacks[item]
        return sum(ns for stack, ns in stacks.items() if test(stack)) / (stacks.total() or 1)

    def own_ns(self) -> Ints:
        """Each rank's time outside exposed communication, as if none had a step or two more than its peers."""
        own, usual = self.by_rank(self.ns * ~self.has_cause("communication")), self.step_count or 1
        counts = np.array([rank.timing.steps.count if rank.timing.steps else usual for rank in self.ranks])
        return np.where(abs(counts - usual) < thresholds.COMPARABLE_STEP_COUNT * usual, own * usual // counts, own)

    def typical(self, values: Ints) -> Ints:
        """For each entry, the low median over all ranks of its item's values. A rank without the item has 0."""
        counts = np.bincount(self.item, minlength=len(self.items))
        place = (len(self.ranks) - 1) // 2 - (len(self.ranks) - counts)
        ordered = values[np.lexsort((values, self.item))]
        return np.where(place >= 0, ordered[np.cumsum(counts) - counts + place.clip(0)], 0)[self.item]

    def place_beyond_peers(self, item: int, ranks: Bools) -> CodePlace:
        """An item's place, with the line at which some ranks exceed the others most. It need not be their busiest."""
        if not self.stacks[item]:
            return self.items[item].place
        own, count = Counter[CallStack](), int(ranks.sum())
        for entry in np.flatnonzero((self.item == item) & ranks[self.rank]).tolist():
            own.update(dict(self.entries[entry].stacks))
        peers = max(len(ranks) - count, 1)
        excess = {stack: ns // count - (self.stacks[item][stack] - ns) // peers for stack, ns in own.items()}
        return at_busiest_line(self.items[item].place, +Counter(excess))

    def count_as_communication(self, item: int) -> None:
        self.items[item] = self.items[item]._replace(cause="communication")
