"""When the ranks of a run record. Each works that out for itself, from the budget and a few marks that all can read.

A run is recorded from its start until its budget of time or of events is spent, and then in ever rarer windows:

    budget 60 s    0 ─────── 60      90 ─ 100        150 ─ 160            240 ─ 250 ...

While the program is still setting up, the first stretch goes on if a GPU is open, and is otherwise followed at once by
another like it. A program that they would slow gets no later windows. A snapshot holds all that up, from the moment
that it is asked for to the end of its own window.
"""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from orchestrator.capture.board import Board
from orchestrator.records.folder import RunFolder

Budget = float | Literal["none"] | None
"""As the user gave it, in seconds."""
DEFAULT_BUDGET_S = 60.0
_FIRST_BYTES, LATER_BYTES = 96 << 20, 18 << 20
"""The events that go with the default budget: about a million kernel launches, and then 200,000 in a window."""
_WINDOW_SHARE, _SHORTEST_WINDOW_S = 1 / 6, 2.0
_REST_SHARE, _SHORTEST_REST_S = 1 / 3, 5.0
"""The time between two windows, in which the ranks save the first."""
OPENING_S = 1.0
"""About how long a rank needs to pause its program and to start nsys."""
_GROWTH = 1.5
_LONGEST_SET_UP = 10
"""In budgets. A program that shows no steps by then may have none."""
LONGEST_HOLD_S = 600
"""How long the ranks wait for a snapshot's window, in case the command that asked for it has died."""


class Mark(StrEnum):
    """Posted as `MARK.TIME`, in milliseconds of UTC."""

    BEGAN = "began"
    ENOUGH = "enough"
    """A rank has all the events that a window may hold, so every rank ends it at this time."""
    LONGER = "longer"
    """A rank's GPU has hardly worked yet, so the first window lasts until this time."""
    STEADY = "steady"
    """A rank has recorded steps, or many events."""
    AGAIN = "again"
    """None has yet, so the ranks record from this time as they did from the start."""
    ONCE = "once"
    """Recording a rank again would slow it for good, so no window starts after this time until a snapshot has."""
    HOLD = "hold"
    """A snapshot is wanted. Each rank saves what it has, and says when it is ready."""
    SNAPSHOT = "snapshot"
    """With the time of its hold, then its start and its length. Posting a shorter one cuts it short."""


@dataclass(frozen=True)
class Slot:
    """A time in which to record, in seconds from the start of the run. Its start is its name on every rank."""

    start_s: int
    end_s: float = math.inf
    most_bytes: float = math.inf
    snapshot: int | None = None


def marks_of(folder: RunFolder) -> Board:
    return Board(folder, "private/windows/marks")


def snapshot_place(hold_ms: int) -> str:
    """Where the ranks answer a snapshot, relative to the run folder."""
    return f"private/windows/snapshot-{hold_ms}"


def reserve_snapshot(folder: RunFolder, hold_ms: int) -> int:
    """Create a snapshot's place, and return the time that names it. Of two that ask at once, one gets a later time."""
    folder.create_private()
    marks_of(folder).create()
    while True:
        with suppress(FileExistsError):
            (folder.path / snapshot_place(hold_ms)).mkdir()
            return hold_ms
        hold_ms += 1


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def reading_pause_s(ranks: int) -> float:
    """Together, the ranks read the marks at most 400 times a second."""
    return max(0.5, ranks / 400)


def lead_ms(ranks: int) -> int:
    """How far ahead a mark's time must lie for every rank to have read it."""
    return round(1000 * reading_pause_s(ranks)) + 200


class Schedule:
    def __init__(self, budget_s: float | None, marks: Collection[str]) -> None:
        """`marks` must have a `BEGAN`. Without a budget, only a snapshot interrupts the recording."""
        words = [mark.split(".") for mark in marks]
        posted = {kind: [list(map(int, rest)) for name, *rest in words if name == kind] for kind in Mark}
        self._budget_s, self._began_ms = budget_s, min(posted[Mark.BEGAN])[0]
        self._cuts_s = [self.seconds(at) for (at,) in posted[Mark.ENOUGH]]
        self._first_ends_s = [self.seconds(at) for (at,) in posted[Mark.LONGER]]
        self._restarts_s = [self.seconds(at) for (at,) in posted[Mark.AGAIN]]
        self._is_steady = bool(posted[Mark.STEADY])
        self._snapshots = {
            hold: Slot(start_s := math.ceil(self.seconds(start)), start_s + length / 1000, snapshot=hold)
            for hold, start, length in sorted(posted[Mark.SNAPSHOT], reverse=True)
        }
        self._holds = [hold for (hold,) in posted[Mark.HOLD]]
        self.has_snapshots = bool(self._holds)
        last_starts_s = [] if self.has_snapshots else [self.seconds(at) for (at,) in posted[Mark.ONCE]]
        self._last_start_s = min(last_starts_s, default=math.inf)

    def seconds(self, utc_ms: int) -> float:
        return (utc_ms - self._began_ms) / 1000

    def utc_ms(self, seconds: float) -> int:
        return self._began_ms + round(1000 * seconds)

    @property
    def window_s(self) -> float:
        """The length of the later windows."""
        return max((self._budget_s or 0) * _WINDOW_SHARE, _SHORTEST_WINDOW_S)

    def may_be_setting_up(self, now_s: float) -> bool:
        return not self._is_steady and now_s < _LONGEST_SET_UP * (self._budget_s or 0)

    def holds(self, now_s: float) -> list[int]:
        """The snapshots that have been asked for, and are not over, in the order in which they are taken."""
        return sorted(hold for hold in self._holds if self.seconds(hold) <= now_s < self._end_of(hold))

    def due(self, now_s: float) -> Slot | None:
        if holds := self.holds(now_s):
            slot = self._snapshots.get(holds[0])
            return slot if slot and slot.start_s <= now_s else None
        slot = next(slot for slot in self._planned() if slot.end_s > now_s)
        ends = (math.ceil(self._end_of(hold)) for hold in self._holds if self.seconds(hold) <= now_s)
        start_s = max([slot.start_s, *ends])
        return Slot(start_s, slot.end_s, slot.most_bytes) if start_s <= min(max(now_s, 0), self._last_start_s) else None

    def _end_of(self, hold: int) -> float:
        return self._snapshots[hold].end_s if hold in self._snapshots else self.seconds(hold) + LONGEST_HOLD_S

    def _planned(self) -> Iterator[Slot]:
        if (budget_s := self._budget_s) is None:
            yield Slot(0)
            return
        more = max(budget_s / DEFAULT_BUDGET_S, 1)
        start_s, length_s, most_bytes = 0, max([budget_s, *self._first_ends_s]), _FIRST_BYTES * more
        while True:
            end_s = min([start_s + length_s, *(cut for cut in self._cuts_s if cut > start_s)])
            yield Slot(start_s, end_s, most_bytes)
            start_s = math.ceil(max(end_s * _GROWTH, end_s + max(budget_s * _REST_SHARE, _SHORTEST_REST_S)))
            length_s, most_bytes = self.window_s, LATER_BYTES * more
            if restarts_s := [at for at in self._restarts_s if end_s <= at < start_s]:
                start_s, length_s, most_bytes = math.ceil(min(restarts_s)), budget_s, _FIRST_BYTES * more
