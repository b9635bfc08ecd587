"""The loops of a run, the time outside them, and the critical path of a step."""

from collections import Counter
from collections.abc import Sequence

from orchestrator.output.document import Chapter
from orchestrator.output.document.tables import Column, DataTable
from orchestrator.output.views import cells
from orchestrator.output.views.wording import rough_percent
from orchestrator.records.advice import Cause, PathPart, Phase, Steps, TimeSpent, phrase_of
from orchestrator.records.summary import Summary
from orchestrator.records.units import duration
from orchestrator.text import clipped, counted

CAUSE_NAMES: dict[Cause, str] = {
    "compute": "Computing",
    "communication": "Communication",
    "waiting": "Waiting for other ranks",
    "copy": "Copies",
    "pageable-copy": "Pageable copies",
    "blocking-readback": "Reading back small results",
    "small-launches": "Gaps between small kernels",
    "allocation": "Allocating memory",
    "garbage-collection": "Garbage collection",
    "compilation": "Compiling",
    "synchronisation": "Synchronising",
    "launch-latency": "Work queued, not yet begun",
    "host-work": "Host works, GPU idle",
    "not-recorded": "Not recorded",
}
_PART_NAMES: dict[PathPart, str] = {
    "kernels": "Kernels",
    "narrow-kernels": "Kernels of a few blocks",
    "collectives": "NCCL's kernels",
    "copies": "Copies",
    "latency": "Work queued, not yet begun",
    "cuda-calls": "CUDA calls",
    "mpi-calls": "MPI calls",
    "host": "The host's own work",
}
_LARGE_SHARE = 0.2
_LEAST_SET_UP_NS = 100_000_000
_LEAST_SHARE_OF_A_CAUSE = 0.1
_LEAST_SHARE_OF_A_PART = 0.005
_MOST_CAUSES = 3
_LONGEST_PLACE = 70

_Row = tuple[str, Phase | None, int, Sequence[TimeSpent]]


def mean_step(steps: Steps) -> str:
    """Every time that is given "a step" is a mean, so the step beside it is one too."""
    return duration(steps.total_ns / steps.count)


def of_main_phase(summary: Summary) -> str:
    """Such as ` of phase 2`, for the phase that `steps` describes. Empty unless there are several."""
    steps, phases = summary.steps, summary.phases if summary.phases[1:] else []
    same = (at for at, one in enumerate(phases, 1) if steps and _extent(one) == _extent(steps))
    return next((f" of phase {at}" for at in same), "")


def _extent(steps: Steps) -> tuple[int, int]:
    return steps.before_ns, steps.total_ns


def traced_ns(summary: Summary) -> int:
    """The mean rank's time under the profiler, set-up included. It is 0 if the summary cannot tell."""
    if summary.recording and summary.is_in_windows:
        return summary.recording.recorded_ns
    if outside := summary.outside:
        return outside.set_up_ns + outside.later_ns + sum(phase.total_ns for phase in summary.phases)
    steps = summary.steps
    return steps.before_ns + steps.total_ns + steps.after_ns if steps else time_by_cause(summary).total()


def in_words(phases: Sequence[Steps]) -> str:
    """Such as `50 steps of 2 ms, then 3 rounds of 40 steps of 3 ms, 20 steps of 1 ms and 9 ms of other work`."""
    said, left = [], list(phases)
    while left:
        first = left.pop(0)
        if not first.is_outer:
            said.append(f"{counted(first.count, 'step')} of {mean_step(first)}")
            continue
        inner, left = left[:2], left[2:]
        parts = ", ".join(f"{counted(round(one.count / one.rounds), 'step')} of {mean_step(one)}" for one in inner)
        said.append(f"{counted(inner[0].rounds, 'round')}, each with {parts} and {mean_step(first)} of other work")
    return ", then ".join(said)


def on_the_outside(summary: Summary) -> list[str]:
    """How much of the run is in no phase, and what it went to where that is much."""
    if not (outside := summary.outside) or summary.is_in_windows:  # One window cannot tell that of a run.
        return []
    outside_ns, run_ns = outside.set_up_ns + outside.later_ns, traced_ns(summary)
    whole = "run" if not summary.recording or summary.recording.whole else "recorded time"
    part = rough_percent(outside_ns / run_ns)
    said = [f"{part} of the {whole} lies outside the steps, and the shares above leave it out."]
    for name, ns, time in (
        ("Set-up", outside.set_up_ns, outside.set_up),
        ("Later work", outside.later_ns, outside.later),
    ):
        if ns >= max(_LARGE_SHARE * run_ns, _LEAST_SET_UP_NS):
            said.append(f"{name} takes {duration(ns)}: {largest_causes(time, ns)}.")
    return [" ".join(said)] if outside_ns >= _LEAST_SHARE_OF_A_CAUSE * run_ns else []


def largest_causes(time: Sequence[TimeSpent], whole_ns: int, most: int = _MOST_CAUSES) -> str:
    causes = []
    for entry in (entry for entry in time[:most] if entry.ns >= _LEAST_SHARE_OF_A_CAUSE * whole_ns):
        name = "host work" if entry.cause == "host-work" else CAUSE_NAMES[entry.cause].lower()
        place = next((each for each in entry.places if each.where and each.ns >= _LARGE_SHARE * entry.ns), None)
        where = f" ({duration(place.ns)} {clipped(phrase_of(place), _LONGEST_PLACE)})" if place else ""
        causes.append(f"{entry.ns / whole_ns:.0%} {name}{where}")
    return ", ".join(causes)


def time_by_cause(summary: Summary) -> Counter[Cause]:
    """Over all phases."""
    totals = Counter[Cause]()
    for time in [phase.time for phase in summary.phases] or [summary.time or []]:
        totals.update({entry.cause: entry.ns for entry in time})
    return totals


def phases_table(summary: Summary) -> DataTable[_Row]:
    rows: list[_Row] = [
        (f"{index + 1}{', the outer loop' * phase.is_outer}", phase, phase.total_ns, phase.time)
        for index, phase in enumerate(summary.phases)
    ]
    if outside := summary.outside:
        rows.insert(0, ("Set-up", None, outside.set_up_ns, outside.set_up))
        rows.append(("Between and after", None, outside.later_ns, outside.later))
    run_ns = traced_ns(summary)
    columns: list[Column[_Row]] = [
        Column("Phase", lambda row: cells.text(row[0]), "text"),
        Column("Begins with", lambda row: cells.text(row[1].name if row[1] else None), "name", only="wide"),
        Column("Steps", lambda row: cells.number(row[1].count if row[1] else None)),
        Column("Rounds", lambda row: cells.number(row[1].rounds if row[1] else None), only="wide"),
        Column("Mean step", lambda row: cells.duration(row[2] / row[1].count if row[1] else None)),
        Column("Total", lambda row: cells.duration(row[2])),
        Column("Share", lambda row: cells.share(row[2], run_ns), "bar"),
        Column("Largest cause", lambda row: cells.text(largest_causes(row[3], row[2], 1)), "name"),
    ]
    if summary.is_in_windows:  # Windows stand for unequal parts of a run.
        columns = [column for column in columns if column.title != "Share"]
    return DataTable("phase-table", [row for row in rows if row[2]], columns)


def path_table(summary: Summary) -> DataTable[tuple[int, Phase, PathPart, int]]:
    rows = [
        (index, phase, part, ns)
        for index, phase in enumerate(summary.phases)
        if phase.critical_path
        for part, ns in phase.critical_path.parts.items()
        if ns >= _LEAST_SHARE_OF_A_PART * phase.critical_path.replayed_ns
    ]
    columns: list[Column[tuple[int, Phase, PathPart, int]]] = [
        Column("On the critical path", lambda row: cells.text(_PART_NAMES[row[2]]), "name"),
        Column("Phase", lambda row: cells.number(row[0] + 1)),
        Column("Share", lambda row: cells.share(row[3], row[1].total_ns // row[1].count), "bar"),
        Column("A step", lambda row: cells.duration(row[3])),
    ]
    return DataTable("path-table", rows, columns)


def phases_chapter(summary: Summary) -> Chapter:
    path = path_table(summary)
    notes = {
        "Steps and totals are those of the window in which each phase was seen.": summary.is_in_windows,
        "The critical path is the chain of work in which each piece waited for the one before it.": path,
    }
    return Chapter("Phases", [phases_table(summary), path], " ".join(note for note, holds in notes.items() if holds))
