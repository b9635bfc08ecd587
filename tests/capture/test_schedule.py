"""When the ranks record."""

import math
import threading
import time
from itertools import groupby, pairwise

import pytest

from orchestrator.capture import schedule
from orchestrator.capture.keeper.windows import Windows
from orchestrator.capture.plan import RankPlan, Recording
from orchestrator.capture.schedule import LONGEST_HOLD_S, Mark, Schedule
from orchestrator.profilers import Nsys
from orchestrator.records.folder import RunFolder

BEGAN_MS = 1_800_000_000_000


def mark(name, *seconds, length_s=None):
    times = [BEGAN_MS + round(1000 * one) for one in seconds] + ([] if length_s is None else [round(1000 * length_s)])
    return ".".join([name, *map(str, times)])


def recorded(budget_s, *marks, until_s=400, step_s=0.5):
    """The spans in which a rank that is never late records."""
    schedule = Schedule(budget_s, [mark("began", 0), "first.began.run", *marks])
    moments = [index * step_s for index in range(round(until_s / step_s))]
    slots = groupby(moments, lambda now_s: (slot := schedule.due(now_s)) and (slot.start_s,))
    return [(name[0], list(times)[-1] + step_s) for name, times in slots if name]


def test_a_run_is_recorded_for_its_budget_and_then_ever_more_rarely():
    assert recorded(60) == [(0, 60), (90, 100), (150, 160), (240, 250), (375, 385)]


def test_ten_hours_cost_little_more_than_ten_minutes():
    short, long = (recorded(60, until_s=until_s, step_s=2) for until_s in (600, 36_000))
    assert sum(end - start for start, end in long) < 2.2 * sum(end - start for start, end in short)
    gaps = [later[0] - earlier[1] for earlier, later in pairwise(long)]
    assert gaps == sorted(set(gaps))
    assert long[-1][1] > 36_000 / 1.5


def test_the_first_rank_with_enough_events_ends_the_window_for_all():
    cuts = mark("enough", 8), mark("enough", 9), mark("enough", 30)
    assert recorded(60, *cuts, until_s=70) == [(0, 8), (28, 30), (50, 60)]


def test_a_program_that_is_still_setting_up_gets_a_fresh_budget_for_a_while():
    assert recorded(60, mark("again", 63.2), mark("again", 65), until_s=200) == [(0, 60), (64, 124), (186, 196)]
    quiet, steady = (Schedule(60, [mark("began", 0), *marks]) for marks in ([], [mark("steady", 62)]))
    assert [quiet.may_be_setting_up(63), quiet.may_be_setting_up(601), steady.may_be_setting_up(63)] == [
        True,
        False,
        False,
    ]


def test_the_first_window_lasts_as_long_as_a_rank_has_asked_unless_one_has_enough_events():
    longer = mark("longer", 70), mark("longer", 80)
    assert recorded(60, *longer, until_s=150) == [(0, 80), (120, 130)]
    assert recorded(60, *longer, mark("enough", 74), until_s=100) == [(0, 74)]


def test_the_ranks_count_from_the_first_that_began():
    assert recorded(60, mark("began", 7), until_s=100) == [(0, 60), (90, 100)]


def test_without_a_budget_the_recording_never_ends():
    slot = Schedule(None, [mark("began", 0)]).due(10**7)
    assert (slot.start_s, slot.end_s, slot.most_bytes) == (0, math.inf, math.inf)


@pytest.mark.parametrize(("budget_s", "last"), [(60, (27, 60)), (None, (27, 80))])
def test_the_recording_goes_on_after_a_snapshot(budget_s, last):
    snapshot = mark("hold", 10), mark("snapshot", 10, 21.3, length_s=4.5)
    assert recorded(budget_s, *snapshot, until_s=80) == [(0, 10), (22, 26.5), last]


def test_two_snapshots_at_once_are_both_recorded():
    first, second = (mark("hold", 70), mark("snapshot", 70, 72, length_s=3)), mark("hold", 71)
    assert recorded(60, *first, second, mark("snapshot", 71, 80, length_s=2), until_s=89)[1:] == [(72, 75), (80, 82)]


def test_snapshots_that_are_asked_for_in_the_same_millisecond_are_kept_apart(tmp_path):
    holds = [schedule.reserve_snapshot(RunFolder(tmp_path), BEGAN_MS) for _ in range(3)]
    assert holds == [BEGAN_MS, BEGAN_MS + 1, BEGAN_MS + 2]


def test_a_snapshot_that_is_cut_short_ends_then():
    asked = mark("hold", 70), mark("snapshot", 70, 72, length_s=300)
    assert recorded(60, mark("snapshot", 70, 72, length_s=4), *asked, until_s=101)[1:] == [(72, 76), (90, 100)]


def test_a_snapshot_whose_command_has_died_is_given_up():
    assert recorded(None, mark("hold", 10), until_s=700) == [(0, 10), (10 + LONGEST_HOLD_S, 700)]


def test_a_program_that_is_recorded_once_has_no_later_window_until_a_snapshot():
    once = mark("enough", 6), mark("once", 6.1)
    assert recorded(60, *once, until_s=4000) == [(0, 6)]
    snapshot = mark("hold", 110), mark("snapshot", 110, 112, length_s=3)
    assert recorded(60, *once, *snapshot, until_s=200)[-2:] == [(112, 115), (164, 174)]


class Flooded:
    """A recorder whose program makes this many bytes of events between two looks."""

    window, size, saved_bytes = 0, 0, 0

    def __init__(self, bytes_a_look):
        self.bytes_a_look, self.is_closed = bytes_a_look, threading.Event()

    def recorded_bytes(self):
        self.size += self.bytes_a_look
        return self.size

    def has_idle_gpus(self, least_work_s):
        return False

    def close_window(self, may_be_last):
        self.is_closed.set()
        return [Mark.STEADY]


def test_one_rank_with_a_flood_of_events_ends_the_window_of_a_quiet_one(tmp_path):
    recording = Recording(nsys=Nsys(path="nsys", version=""), tmp="", sessions=[], env={}, budget_s=60)
    plan, recorders = RankPlan(command=[], recording=recording), [Flooded(0), Flooded(40 << 20)]
    for recorder in recorders:
        windows = Windows(RunFolder(tmp_path), plan, recorder, time.time_ns())
        threading.Thread(target=windows.follow, args=[recorder.is_closed], daemon=True).start()

    assert [recorder.is_closed.wait(50) for recorder in recorders] == [True, True]


class Blind:
    """A recorder that cannot count its events, and finds a flood of them each time that it has saved."""

    window, saved_bytes = 0, 0

    def __init__(self):
        self.is_over = threading.Event()

    def recorded_bytes(self):
        return 0

    def open_window(self, slot):
        self.window = slot.start_s

    def has_idle_gpus(self, least_work_s):
        return False

    def close_window(self, may_be_last):
        if self.window:
            self.is_over.set()
        self.window, self.saved_bytes = None, 1 << 40
        return [Mark.STEADY]


def test_events_that_cannot_be_counted_still_end_a_window(tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "_SHORTEST_REST_S", 0.5)
    monkeypatch.setattr(schedule, "_SHORTEST_WINDOW_S", 1000)
    recording = Recording(nsys=Nsys(path="nsys", version=""), tmp="", sessions=[], env={}, budget_s=1)
    windows = Windows(RunFolder(tmp_path), RankPlan(command=[], recording=recording), blind := Blind(), time.time_ns())
    threading.Thread(target=windows.follow, args=[blind.is_over], daemon=True).start()

    assert blind.is_over.wait(50)


class Timed(Blind):
    """A recorder that asks for a snapshot as soon as its second window is open."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self.opened_s, self.closed_s = folder, math.nan, math.nan

    def open_window(self, slot):
        self.window, self.opened_s = slot.start_s, time.monotonic()
        schedule.marks_of(self._folder).post(Mark.HOLD, schedule.now_ms())

    def close_window(self, may_be_last):
        self.closed_s = time.monotonic()
        marks = super().close_window(may_be_last)
        self.saved_bytes = 0
        return marks


def test_a_snapshot_lets_a_window_that_has_just_opened_see_some_kernels(tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "_SHORTEST_REST_S", 0.5)
    monkeypatch.setattr(schedule, "_SHORTEST_WINDOW_S", 1000)
    recording = Recording(nsys=Nsys(path="nsys", version=""), tmp="", sessions=[], env={}, budget_s=1)
    timed = Timed(folder := RunFolder(tmp_path))
    windows = Windows(folder, RankPlan(command=[], recording=recording), timed, time.time_ns())
    threading.Thread(target=windows.follow, args=[timed.is_over], daemon=True).start()

    assert timed.is_over.wait(50)
    assert timed.closed_s - timed.opened_s > 1.5
