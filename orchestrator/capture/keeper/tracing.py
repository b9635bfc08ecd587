"""Recording one rank with nsys: starting it, starting it again, stopping it, and cleaning up after it."""

import json
import logging
import os
import shutil
import signal
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from dataclasses import asdict
from pathlib import Path

from orchestrator.capture import link
from orchestrator.capture.held_folder import HeldFolder
from orchestrator.capture.keeper.delivery import Delivery, load_libraries
from orchestrator.capture.keeper.disk_guard import DiskGuard
from orchestrator.capture.keeper.nsys_processes import NsysProcesses
from orchestrator.capture.keeper.recorder import Recorder
from orchestrator.capture.keeper.windows import Windows
from orchestrator.capture.schedule import Mark, Slot
from orchestrator.capture.telemetry.line import SamplerLine
from orchestrator.environment import waiting
from orchestrator.profilers import Session
from orchestrator.records import store
from orchestrator.records.digest import Digest
from orchestrator.records.run import RankRecord

_LOG = logging.getLogger(__name__)
_NEAR_END_S, _TURN_S, _ROOM_S = 3, 20, 60
_PAUSE_S = 0.5
"""How long a program that is filling the disk stands still, so that `nsys stop` can catch up with it."""
_SLICE_S, _BETWEEN_SLICES_S = 0.001, 0.02
_NOT_STILL = "The program could not be held outside CUDA when a window ended, so recording it again could crash it."


class Tracing(Recorder):
    def __init__(
        self,
        folder: HeldFolder,
        join: link.Join,
        record: RankRecord,
        is_apart: bool,
        is_taken_over: Callable[[], bool],
        pause: Callable[[link.Pause], link.Paused | None],
        sampler: SamplerLine,
    ) -> None:
        """`is_taken_over` says that the program has started an nsys of its own, whose report is then the rank's."""
        super().__init__(folder, join, record)
        assert join.plan.recording
        self._recording = recording = join.plan.recording
        self._env = join.plan.profiler_environment(join.env)
        self._tmp, self._nsys = Path(recording.tmp), NsysProcesses(self._env, lambda: folder.nsys_log(join.plan.rank))
        # A collector is of use only where it outlives the rank.
        self._untried = [session for session in recording.sessions if is_apart or not session.start]
        self._why_inline = recording.why_inline
        if len(self._untried) < len(recording.sessions):
            self._why_inline = "The rank could not reach its node's agent, or sees another temporary folder."
        self._session: Session | None = None
        self._started: link.Started | None = None
        self._failures, self._has_resumed = 0, join.resumed is not None
        self._is_taken_over, self._pause = is_taken_over, pause
        self.has_idle_gpus = sampler.has_idle_gpus
        self._turn: socket.socket | None = None
        self._guard = DiskGuard(self._tmp)
        self._delivery = Delivery(folder, join, self._note)
        self._is_saved, self._has_killed_nsys = threading.Event(), False
        self._is_over, self._switching = threading.Event(), threading.Lock()
        self._windows: Future[None] | None = None
        self.saved_bytes = 0
        self._slot: Slot | None = Slot(0)
        with suppress(OSError):
            self._slot = (known := json.loads(self._slot_file.read_text())) and Slot(**known)

    @property
    def _slot_file(self) -> Path:
        """Tells a later keeper which window is open. It is absent until the first has been closed."""
        return self._tmp / "window"

    @property
    def window(self) -> int | None:
        return self._slot.start_s if self._slot else None

    def arm(self) -> link.Go:
        if self._recording.nsys.must_start_alone and not self._turn:
            self._turn = link.turn("starting nsys", 1, _TURN_S)
        while self._untried:
            self._session, self._failures = self._untried.pop(0), 0
            if not self._session.start or self._nsys.run(self._session.start):
                return link.Go(session=self._session)
            self._give_up_session()
        evidence = f"nsys did not start the program, which ran without it: {self._nsys.last_words()}"
        self._note("nsys-did-not-start", evidence)
        return link.Go()

    def rearm(self) -> link.Go:
        """The session refuses another launch, and keeps its name until its processes have left."""
        assert self._session
        session, self._failures = self._session, self._failures + 1
        if session.deserves_another_launch(self._failures, self._nsys.output()):
            if session.start:
                self._nsys.run(session.shutdown)
            self._nsys.await_leaving()
            session.forget(self._kill_nsys())  # Now and then an agent that should leave hangs instead.
            if not session.start or self._nsys.run(session.start):
                return link.Go(session=session)
        self._give_up_session()
        return self.arm()

    def _give_up_session(self) -> None:
        assert self._session
        self._session.forget(self._kill_nsys())
        if self._session.start:
            self._why_inline = f"nsys did not start the program from another step: {self._nsys.last_words()}"
        self._session = None

    def follow(self, go: link.Go, started: link.Started) -> None:
        if self._turn:
            self._turn.close()
        self._session, self._started, self._record.profiled = go.session, started, go.session is not None
        if go.session and not self._record.collector:
            self._record.collector = "separate" if go.session.start else "inline"
            if self._why_inline and not go.session.start:
                self._note("collector-inline", self._why_inline)
        self._nsys.prevent_preemption()
        self._delivery.look_for_credentials()
        self._record.has_own_limits = bool(go.session and go.session.is_limited) or self._plan.stop_after_capture
        self._record.is_in_windows = self.window != 0
        if go.session and not (self._record.has_own_limits or self._record.interrupted):  # By an earlier keeper.
            self._windows = waiting.in_background(
                lambda: Windows(self._folder, self._plan, self, started.time_ns).follow(self._is_over)
            )

    def recorded_bytes(self) -> int:
        return self._session.recorded_bytes() if self._session else 0

    def open_window(self, slot: Slot) -> None:
        assert self._session
        restart = self._recording.nsys.restart(self._session, self._env)
        self._session.remove_outputs()
        with self._switching:
            if self._is_over.is_set():
                return
            self._nsys.allow_preemption()
            if not (paused := self._pause(link.Pause(is_for_stop=False))) or paused.exposed:
                self._note("window-lost", _NOT_STILL)
                return
            if self._nsys.run(restart):
                self._nsys.prevent_preemption()
                self._delivery.is_delivered = False
                self._switch_to(slot)
        self._delivery.look_for_credentials()
        if not self._slot:
            self._note_lost(slot)

    def close_window(self, may_be_last: bool) -> list[Mark]:
        """The program runs on meanwhile. If it ends, `save` waits for the report, and `digest` for the rest."""
        assert self._session
        with self._switching:
            if self._is_over.is_set() or not (slot := self._slot):
                return []
            self._record.is_in_windows = True
            self._pause(link.Pause(is_for_stop=True))
            self._collect(self._session, has_ended=False)
            self.saved_bytes = self._session.saved_bytes()
            self.keep()
            self._switch_to(None)
        digest = None if self._is_taken_over() else self._digest()
        if not (digest or self._is_taken_over()):
            self._note_lost(slot)
        self._session.remove_outputs()
        return self._marks_for(digest, may_be_last) if digest else [Mark.STEADY]

    def _marks_for(self, digest: Digest, may_be_last: bool) -> list[Mark]:
        from orchestrator.capture.keeper.lasting_cost import MOST_SLOWDOWN, marks_for

        if Mark.ONCE in (marks := marks_for(digest, may_be_last)):
            why = f"At its rate of launches, a second recording could slow the program by over {MOST_SLOWDOWN:.0%}."
            self._note("recorded-once", why)
        return marks

    def _switch_to(self, slot: Slot | None) -> None:
        self._slot = slot
        with suppress(OSError):
            store.write_bytes(self._slot_file, json.dumps(slot and asdict(slot)).encode())

    def _note_lost(self, slot: Slot) -> None:
        """A window that the program's end cuts off is no loss."""
        if not self._is_over.wait(_NEAR_END_S):
            self._note("window-lost", f"The window at {slot.start_s:,} s is missing: {self._nsys.last_words()}")

    def guard(self, save: Callable[[], None]) -> None:
        """A recording that has ended is hurt only by a disk that is full."""
        if self._has_resumed:  # The last keeper may have been killed while the program stood still.
            self._signal_program(signal.SIGCONT)
        while self._session and not self._is_saved.wait(self._guard.pause_s):
            room = self._guard.look() if self._slot else "enough"
            is_recording = not (self._record.ended_ns or self._record.interrupted or self.has_recorded_all())
            if room == "full" or (room == "low" and is_recording):
                self._signal_program(signal.SIGSTOP)
                _LOG.info("rank %d stands still, because its temporary folder is %s", self._plan.rank, room)
                how = "filled up" if room == "full" else "was nearly full"
                self._note("tmp-full", f"{self._tmp.parents[1]} {how} during the recording.")
                self._stop_for_room(save)
                return

    def _stop_for_room(self, save: Callable[[], None]) -> None:
        """The ranks of a node stand still and take turns, because each frees most of its room as it saves.

        `nsys stop` needs the program to run, and a fast one writes 50 MB meanwhile. So it runs only in short slices.
        """
        self._delivery.lacks_tmp = True
        self._guard.give_up_reserve()
        try:
            with link.turn("making room", 1, _ROOM_S) or nullcontext():
                save()
                time.sleep(_PAUSE_S)
                patience = waiting.Deadline(_ROOM_S)
                while self._session and not (self.is_flushed() or self._nsys.is_hurried or patience.has_passed):
                    if self._guard.is_nearly_full():  # The program matters more than its trace.
                        self._session.discard_events()
                    self._signal_program(signal.SIGCONT)
                    time.sleep(_SLICE_S)
                    self._signal_program(signal.SIGSTOP)
                    time.sleep(_BETWEEN_SLICES_S)
        finally:
            self._signal_program(signal.SIGCONT)

    def _signal_program(self, number: int) -> None:
        """The parent is in the program's process group, and has to go on answering nsys."""
        if self._started:
            with suppress(OSError):
                os.killpg(os.getpgid(self._started.parent), number)
                os.kill(self._started.parent, signal.SIGCONT)

    def has_recorded_all(self) -> bool:
        return self._session is not None and not self._record.is_in_windows and self._session.has_recorded_all()

    def is_flushed(self) -> bool:
        return not (self._session and self._slot) or self._is_saved.is_set() or self._session.is_importing()

    def save(self, exit_code: int | None) -> None:
        self._guard.give_up_reserve()
        if not (session := self._session):
            return
        self._is_over.set()
        with self._switching:
            if self._slot:
                self._collect(session, has_ended=exit_code is not None)
        self._is_saved.set()
        if exit_code and self._started and not self._record.signalled:
            ran_s = ((self._record.ended_ns or 0) - self._started.time_ns) / 1e9
            if session.has_killed(exit_code, ran_s, self._nsys.output()):
                self._record.exit_code, self._record.recorded_all = 0, True
                fix = "To let it finish, give nsys --kill=none, or --capture-range-end=stop for a range."
                self._note("stopped-after-capture", "nsys ended the program when its capture was over.", fix)

    def _collect(self, session: Session, has_ended: bool) -> None:
        waiting.in_background(load_libraries)
        self._delivery.look_for_credentials()
        if has_ended and not session.start and self._started:  # That nsys now saves of its own accord.
            self._nsys.await_end_of(self._started.profiler)
        elif not (self.has_recorded_all() or self._nsys.stop(session)):
            self._nsys.stop(session)
        self._nsys.await_writer(session)

    def hurry(self, has_ended: bool) -> None:
        """The stream can be imported later. Even so, the node is left clean first.

        Unless Slurm tracks processes by cgroups, its SIGKILL misses nsys, which has left its parents.
        """
        self._nsys.is_hurried = True
        if self._delivery.is_delivered and has_ended and not self._has_killed_nsys:
            self._has_killed_nsys = True
            self._kill_nsys()
        if self._delivery.is_delivered and self._tmp.exists():
            self._nsys.kill_writers()
            self._delivery.lacks_tmp = True
            self._remove_tmp()

    def keep(self) -> None:
        if self._session and self._slot and not self._is_taken_over():
            if self._nsys.is_hurried:
                self._nsys.kill_writers()
            self._delivery.deliver(self._session, self._slot, self._record.is_in_windows)

    def digest(self) -> None:
        if self._slot:
            self._digest()
        if self._windows and (error := self._windows.exception()):
            _LOG.error("rank %d left its schedule", self._plan.rank, exc_info=error)
        if self._recording.options.prints_statistics:
            self.text = self._nsys.output()

    def _digest(self) -> Digest | None:
        self._delivery.lacks_tmp |= self._nsys.is_hurried
        if digest := self._delivery.digest():
            self.kernels = sum(part.trace.kernels for part in digest.parts)
        return digest

    def close(self) -> None:
        self._is_over.set()
        self._is_saved.set()
        self._kill_nsys()
        self._remove_tmp()

    def _remove_tmp(self) -> None:
        """The folder above is the rank's own too, unless an agent has made it for all its ranks."""
        shutil.rmtree(self._tmp, ignore_errors=True)
        if self._plan.owns_tmp:
            shutil.rmtree(self._tmp.parent, ignore_errors=True)

    def _kill_nsys(self) -> list[int]:
        return self._nsys.kill(self._started.parent if self._started else None)
