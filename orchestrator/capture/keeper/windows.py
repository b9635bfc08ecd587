"""Opening and closing one rank's recording, as the run's schedule says."""

import logging
import math
import threading
from contextlib import suppress
from typing import Protocol

from orchestrator.capture import schedule
from orchestrator.capture.board import Board, Step
from orchestrator.capture.plan import RankPlan
from orchestrator.capture.schedule import Mark, Schedule, Slot
from orchestrator.environment import waiting
from orchestrator.records.folder import RunFolder

_LOG = logging.getLogger(__name__)
_TICK_S, _LEAST_TREND_S, _NOTICE_S = 0.05, 1, 1.5
_LEAST_BEFORE_SNAPSHOT_S = schedule.OPENING_S + 1
"""A snapshot lets a later window last so long. Otherwise its launches could all be still in the GPU's queue."""
_QUIET_START_S = 0.5
"""A program that is over by then costs the shared file system nothing here."""


class Windowed(Protocol):
    saved_bytes: int
    """What the last window turned out to hold."""

    @property
    def window(self) -> int | None:
        """The start of the one that is being recorded."""

    def recorded_bytes(self) -> int: ...

    def has_idle_gpus(self, least_work_s: float) -> bool:
        """Whether the job has opened GPUs on this node, and none has worked for so long yet."""

    def open_window(self, slot: Slot) -> None: ...

    def close_window(self, may_be_last: bool) -> list[Mark]:
        """Returns those that the rank's digest calls for."""


class Windows:
    def __init__(self, folder: RunFolder, plan: RankPlan, recorder: Windowed, started_ns: int) -> None:
        assert plan.recording
        self._folder, self._rank, self._recording, self._recorder = folder, plan.rank, plan.recording, recorder
        self._board, self._started_ms = schedule.marks_of(folder), started_ns // 1_000_000
        self._marks: set[str] = set()
        self._last_start_s = recorder.window or 0
        self._opened_s, self._bytes_per_s = float(self._last_start_s), 0.0
        self._answered: set[int] = set()
        self._checked_end_s = 0.0
        self._lead_ms, self._others_have_told = schedule.lead_ms(plan.recording.ranks), waiting.Deadline(math.inf)

    def follow(self, is_over: threading.Event) -> None:
        """It needs a thread of its own."""
        if is_over.wait(_QUIET_START_S):
            return
        with suppress(OSError):
            self._folder.create_private()
            self._board.create()
        self._tell(Mark.BEGAN, self._started_ms, once_for="run")
        next_reading = waiting.Deadline(0)
        while not is_over.wait(_TICK_S):
            if is_reading := next_reading.has_passed:
                self._marks |= self._board.names()
                times = Schedule(self._recording.budget_s, self._marks)
                next_reading = waiting.Deadline(schedule.reading_pause_s(self._recording.ranks))
            now_s = times.seconds(schedule.now_ms())
            due, window = times.due(now_s), self._recorder.window
            if window is None:
                self._when_idle(times, due, now_s)
            elif not due or due.start_s != window:
                has_just_opened = window != 0 and now_s < self._opened_s + _LEAST_BEFORE_SNAPSHOT_S
                if not (has_just_opened and times.holds(now_s)):
                    self._close(window, now_s, may_be_last=not times.has_snapshots)
            elif is_reading and self._will_be_full(due, now_s):
                self._tell(Mark.ENOUGH, schedule.now_ms() + self._lead_ms, once_for=window)
            elif is_reading and window == 0:
                self._wait_for_gpus(times, due, now_s)

    def _wait_for_gpus(self, times: Schedule, first: Slot, now_s: float) -> None:
        """A second recording could slow the program for good, so the first goes on until its GPUs have got going."""
        is_ending = now_s + _NOTICE_S + self._lead_ms / 1000 > first.end_s
        if is_ending and first.end_s > self._checked_end_s and times.may_be_setting_up(first.end_s):
            self._checked_end_s = first.end_s
            if self._recorder.has_idle_gpus(least_work_s=times.window_s):
                end_ms = times.utc_ms(first.end_s + times.window_s)
                self._tell(Mark.LONGER, end_ms, once_for=end_ms)

    def _close(self, window: int, now_s: float, may_be_last: bool) -> None:
        size = self._recorder.recorded_bytes()
        _LOG.info("rank %d has recorded %d bytes from %d s to %.1f s", self._rank, size, window, now_s)
        closed_ms = schedule.now_ms()
        marks = self._recorder.close_window(may_be_last)
        for mark in marks or ([Mark.STEADY] if size > schedule.LATER_BYTES else []):
            self._tell(mark, closed_ms, once_for="run")
        self._bytes_per_s = self._recorder.saved_bytes / max(now_s - self._opened_s, _LEAST_TREND_S)
        self._others_have_told = waiting.Deadline(self._lead_ms / 1000)

    def _when_idle(self, times: Schedule, due: Slot | None, now_s: float) -> None:
        """A rank that was still saving joins a window only in its first half."""
        if self._others_have_told.has_passed:
            self._others_have_told = waiting.Deadline(math.inf)
            if times.may_be_setting_up(now_s):
                self._tell(Mark.AGAIN, schedule.now_ms() + self._lead_ms, once_for=self._last_start_s)
        holds = times.holds(now_s)
        for hold in self._answered - {*holds}:
            self._answer(hold, Step.DIGESTED)
        self._answered &= {*holds}
        if holds and holds[0] not in self._answered:  # The others wait their turn, or their windows would overlap.
            self._answer(holds[0], Step.HERE)
            self._answered.add(holds[0])
        if due and due.start_s > self._last_start_s and 2 * now_s < due.start_s + due.end_s:
            self._last_start_s, self._opened_s = due.start_s, now_s
            self._recorder.open_window(due)

    def _answer(self, hold: int, step: Step) -> None:
        Board(self._folder, schedule.snapshot_place(hold)).post(self._rank, step)

    def _will_be_full(self, slot: Slot, now_s: float) -> bool:
        """By the time that the other ranks could stop. The first bytes describe the node, and are no trend.

        In some later windows nsys 2025.3 keeps the events in the program's memory, where they cannot be counted. So
        they are taken to come at least as fast as in the last one.
        """
        open_s = max(now_s - self._opened_s, _TICK_S)
        size = max(self._recorder.recorded_bytes(), self._bytes_per_s * open_s)
        growth = 1 + self._lead_ms / 1000 / open_s
        return size * min(growth, 2) > slot.most_bytes

    def _tell(self, mark: Mark, at_ms: int, once_for: object) -> None:
        """Only the first rank's mark is posted. It is the earliest, so it overrules those that others keep."""
        self._marks.add(f"{mark}.{at_ms}")
        if self._board.claim("first", mark, once_for):
            self._board.post(mark, at_ms)
