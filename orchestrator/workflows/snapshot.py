"""Recording all the ranks of a running job for a few seconds, now."""

import logging
import math
import shutil
from collections.abc import Callable

from orchestrator.analysis.summary.so_far import summarise_so_far
from orchestrator.capture import asking, schedule
from orchestrator.capture.board import Board, Step
from orchestrator.capture.schedule import Mark, Schedule
from orchestrator.environment import waiting
from orchestrator.errors import GpuprofError, UsageError
from orchestrator.findings.catalogue import finding
from orchestrator.records import store
from orchestrator.records.folder import RunFolder
from orchestrator.records.run import RankRecord
from orchestrator.records.summary import Summary
from orchestrator.text import rank_list

_LOG = logging.getLogger(__name__)
DEFAULT_S, LONGEST_S = 5.0, 600.0
_SAVING_S = schedule.LONGEST_HOLD_S / 2
"""How long a rank may take to save what it had been recording, and then its snapshot."""


def snapshot(run: RunFolder, duration_s: float = DEFAULT_S, tell: Callable[[str], None] = _LOG.info) -> Summary:
    """Of a batch script's launches, the one with most ranks is recorded. The window stays a part of the run."""
    if not 0 < duration_s <= LONGEST_S:
        raise UsageError(f"A snapshot can last up to {LONGEST_S:g} s, and not {duration_s:g} s.")
    folder, ranks = max(_recorded_ranks(run).items(), key=lambda item: len(item[1]))
    marks, size = schedule.marks_of(folder), len(asking.progress_of(folder))
    if _is_being_taken(folder):
        tell("Waiting for another snapshot of this run to end")
        waiting.until(lambda: not _is_being_taken(folder), math.inf, schedule.reading_pause_s(size))
    try:
        hold_ms = schedule.reserve_snapshot(folder, schedule.now_ms())
    except OSError as error:
        raise GpuprofError(f"Cannot ask for a snapshot in {folder.path}: {error.strerror}.") from None
    answers = Board(folder, place := schedule.snapshot_place(hold_ms))

    def await_answers(step: Step, limit_s: float) -> None:
        def have_answered() -> bool:
            answered = {rank for rank, steps in answers.progress().items() if step in steps}
            return answered >= ranks & _still_recording(folder)

        waiting.until(have_answered, limit_s, schedule.reading_pause_s(size))

    start_ms = None
    try:
        marks.post(Mark.HOLD, hold_ms)
        tell("Waiting for the ranks to save what they have recorded")
        await_answers(Step.HERE, _SAVING_S)
        start_ms = schedule.now_ms() + schedule.lead_ms(size)
        marks.post(Mark.SNAPSHOT, hold_ms, start_ms, round((schedule.OPENING_S + duration_s) * 1000))
        tell(f"Recording for {duration_s:g} s")
        await_answers(Step.DIGESTED, duration_s + _SAVING_S)
        summary = summarise_so_far(folder, folder.path / place)
    finally:  # After Ctrl-C, this ends the window and lets the ranks go back to their schedule.
        end_ms = schedule.now_ms() + schedule.lead_ms(size)
        marks.post(Mark.SNAPSHOT, hold_ms, start_ms or end_ms, end_ms - (start_ms or end_ms))
        shutil.rmtree(folder.path / place, ignore_errors=True)
    if not summary:
        why = _last_loss(folder, min(ranks)) or f'See "gpuprof status {run.state().id}": it may have ended.'
        raise GpuprofError(f"No rank recorded the snapshot. {why}")
    if missing := ranks - {row.rank if row.started_by is None else row.started_by for row in summary.ranks}:
        evidence = f"The snapshot lacks {rank_list(sorted(missing))}. {_last_loss(folder, min(missing))}"
        summary.findings.append(finding("window-lost", evidence.rstrip(), ranks=missing))
    return summary


def _last_loss(folder: RunFolder, rank: int) -> str:
    """Why a rank that still runs last went without a window, or nothing."""
    if not (record := store.read_if_whole(folder.rank_record(rank), RankRecord)) or record.ended_ns:
        return ""
    return next((found.evidence for found in reversed(record.findings) if found.code == "window-lost"), "")


def _is_being_taken(folder: RunFolder) -> bool:
    now_ms = schedule.now_ms()
    times = Schedule(None, {f"{Mark.BEGAN}.{now_ms}", *schedule.marks_of(folder).names()})
    return bool(times.holds(times.seconds(now_ms)) and _still_recording(folder))


def _recorded_ranks(run: RunFolder) -> dict[RunFolder, set[int]]:
    found = {folder: ranks for folder in asking.running(run) if (ranks := _still_recording(folder))}
    for folder, ranks in list(found.items()):
        record = store.read_if_whole(folder.rank_record(min(ranks)), RankRecord)
        if record and record.has_own_limits:
            del found[folder]
    if not found:
        raise GpuprofError(
            f"No rank of {run.state().id} can take a snapshot. That needs ranks that run under nsys with no range, "
            "delay or duration of their own, and that have not saved for the end of the job."
        )
    return found


def _still_recording(folder: RunFolder) -> set[int]:
    progress = asking.progress_of(folder).items()
    return {rank for rank, steps in progress if not steps.keys() & {Step.UNPROFILED, Step.DIGESTED}}
