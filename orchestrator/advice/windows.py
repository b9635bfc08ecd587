"""Choosing the windows of a long run that its steps and advice come from.

Windows that show the same work are one kind, and the longest speaks for them all. Each kind then weighs as much as the
time that lies around its windows, so a start that was recorded at length cannot outweigh the hours that follow it.
"""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise

from orchestrator.advice import thresholds
from orchestrator.advice.job import JobTimings, TimedRank
from orchestrator.advice.overview import time_of
from orchestrator.advice.phases import align
from orchestrator.advice.waits import find_waiting
from orchestrator.records.recording import Coverage, RecordedWindow
from orchestrator.records.timing import Name, RankSteps

Ranks = Sequence[Sequence[TimedRank]]
"""The phases of each rank in one window."""
_MOST_COMPARED_RANKS = 16


def telling_windows(timed: Mapping[int, Ranks], coverage: Coverage) -> list[Ranks]:
    """`timed` has the ranks of each window, by its position. This fills in the coverage's windows."""
    windows = coverage.windows
    for index, ranks in timed.items():
        windows[index].step_ns = _step_ns(ranks)
    usable = [index for index in timed if windows[index].step_ns] or list(timed)
    most_ranks = max(len(timed[index]) for index in usable)
    usable = sorted((i for i in usable if len(timed[i]) == most_ranks), key=lambda i: -_length_ns(windows[i]))
    profiles, around_ns = {index: _profile(timed[index]) for index in usable}, _time_around_ns(coverage)
    names = {index: _step_ranges(timed[index]) for index in usable}

    def are_alike(one: int, other: int) -> bool:
        if names[one] and names[other] and names[one].isdisjoint(names[other]):
            return False
        slower, faster = sorted((windows[index].step_ns or 1 for index in (one, other)), reverse=True)
        shared = sum(min(share, profiles[other].get(item, 0)) for item, share in profiles[one].items())
        return shared >= thresholds.SAME_WORK and slower <= thresholds.SAME_PACE * faster

    kinds = Counter[int]()
    for index in usable:
        kinds[next((kind for kind in kinds if are_alike(kind, index)), index)] += around_ns[index]
    chosen: list[Ranks] = []
    for index, ns in sorted(kinds.most_common(thresholds.MOST_KINDS_OF_WINDOW if windows[usable[0]].step_ns else 1)):
        if ns >= thresholds.LEAST_KIND_OF_WINDOW * max(kinds.values()):
            windows[index].stands_for, weight = ns / max(sum(around_ns), 1), ns / _length_ns(windows[index])
            chosen.append([[dataclasses.replace(phase, weight=weight) for phase in rank] for rank in timed[index]])
    if windows[usable[0]].step_ns and (stepless := [index for index in timed if not windows[index].step_ns]):
        index = max(stepless, key=around_ns.__getitem__)
        job = JobTimings(align(timed[index])[0], most_ranks)
        windows[index].time = time_of(job, find_waiting(job))
    return chosen


def _length_ns(window: RecordedWindow) -> int:
    return max(window.end_ns - window.start_ns, 1)


def _time_around_ns(coverage: Coverage) -> list[int]:
    """Each moment of the run goes to the nearest window."""
    middles = [(one.end_ns + other.start_ns) // 2 for one, other in pairwise(coverage.windows)]
    return [max(end - start, 1) for start, end in pairwise([0, *middles, coverage.run_ns])]


def _step_ns(ranks: Ranks) -> int | None:
    medians = sorted(steps.median_ns for steps in _main_steps(ranks))
    return medians[len(medians) // 2] if 2 * len(medians) >= len(ranks) else None


def _step_ranges(ranks: Ranks) -> set[Name]:
    """What the program calls its steps. Which kernel begins a step can depend on where the window starts."""
    return {steps.name for steps in _main_steps(ranks) if steps.source == "nvtx"}


def _main_steps(ranks: Ranks) -> list[RankSteps]:
    """Those of each rank's longest phase."""
    largest = (max(phases, key=lambda phase: phase.timing.total_ns).timing for phases in ranks)
    return [timing.steps for timing in largest if timing.steps]


def _profile(ranks: Ranks) -> dict[tuple[str, str | None], float]:
    """The share of a window's time that each cause takes, and each kernel."""
    spent = Counter[tuple[str, str | None]]()
    for phases in ranks[:: -(-len(ranks) // _MOST_COMPARED_RANKS)]:
        for phase in phases:
            for one in phase.timing.spent:
                spent[one.cause, phase.label(one.name)] += one.total_ns
    return {item: ns / max(spent.total(), 1) for item, ns in spent.items()}
