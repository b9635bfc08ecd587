"""The life of one rank's recording, from arming the profiler to leaving the node clean.

It is the same for every way in. A `Recorder` drives the profiler, and a `Coordinator` knows what the other ranks need.
"""

import logging
import math
import os
import signal
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.capture import link
from orchestrator.capture.board import STOPS, Order, Step
from orchestrator.capture.hang.watch import Watch
from orchestrator.capture.held_folder import HeldFolder
from orchestrator.capture.keeper.coordinator import Coordinator
from orchestrator.capture.keeper.counting import Counting
from orchestrator.capture.keeper.peers import Peers
from orchestrator.capture.keeper.recorder import Recorder
from orchestrator.capture.keeper.tracing import Tracing
from orchestrator.capture.plan import view_of_node
from orchestrator.capture.telemetry.line import SamplerLine
from orchestrator.environment import log, waiting
from orchestrator.environment.secrets import Redactor
from orchestrator.errors import ExitCode, GpuprofError
from orchestrator.findings.catalogue import finding
from orchestrator.records import store
from orchestrator.records.run import RankRecord

_LOG = logging.getLogger(__name__)
_TICK_S, _SAVING_TICK_S = 0.2, 0.02
_PATIENT_SHARE = 0.6
"""Of the time between SIGTERM and SIGKILL. The rest is for copying what nsys has written by then, and cleaning up."""
_SAME_MOMENT_NS = 1_000_000_000
"""A program that ends this soon before its supervisor hears a signal has had that signal too."""


def keep(supervisor: link.Link, is_apart: bool) -> None:
    """`is_apart` says that this process is outside the rank's step."""
    if not isinstance(join := supervisor.receive(), link.Join):
        return
    recording = join.plan.recording
    if is_apart and (join.view != view_of_node() or (recording and not Path(recording.tmp).is_dir())):
        supervisor.send(link.Declined())
        return
    Keeper(supervisor, join, is_apart).run()


class Keeper:
    def __init__(self, supervisor: link.Link, join: link.Join, is_apart: bool) -> None:
        self._supervisor, self._plan, self._go = supervisor, join.plan, join.resumed
        plan = join.plan
        self._folder = folder = HeldFolder(Path(plan.folder or ""))
        log.mask(Redactor(plan.environment(join.env)))
        with suppress(OSError):
            log.start(folder.node_log(plan.host))
        stored = store.read_if_whole(folder.rank_record(plan.rank), RankRecord) if join.resumed else None
        self._record = stored or RankRecord(rank=plan.rank, host=plan.host, findings=plan.findings)
        self._coordinator = Peers(folder, join) if plan.peering else Coordinator(folder, join)
        self._sampler = SamplerLine(folder, join)
        self._recorder = Recorder(folder, join, self._record)
        if plan.counters:
            self._recorder = Counting(folder, join, self._record)
        elif plan.recording:
            is_taken_over = self._coordinator.is_taken_over
            self._recorder = Tracing(folder, join, self._record, is_apart, is_taken_over, self._pause, self._sampler)
        self._watch = Watch(folder, plan)
        self._started: link.Started | None = None
        self._ended: link.Ended | None = None
        self._saving: Future[None] | None = None
        self._changing = threading.RLock()
        self._paused = Future[link.Paused]()
        self._obeyed: set[str] = set()
        self._flushed_by = self._hurry_at = waiting.Deadline(math.inf)
        self._conclusion: link.Done | None = None
        self._is_alone = self._is_ending = self._is_wanted_no_more = False
        self._written_findings = self._record.findings

    def run(self) -> None:
        self._coordinator.reach(Step.KEEPER, os.getpid() if self._coordinator.shares_process_ids else 0)
        if self._launch():
            while not self._tick():
                self._listen(_SAVING_TICK_S if self._saving and not self._conclusion else _TICK_S)
        self._recorder.close()  # Not after a fault here: that would end a program that the next keeper can look after.
        done = self._conclusion or link.Done()
        is_success = self._record.exit_code == 0 and self._is_ending
        text, verdict = self._recorder.text + done.text, self._recorder.verdict or done.verdict
        self._coordinator.leave()
        self._supervisor.send(link.Done(text=text, exit_code=0 if is_success else None, verdict=verdict))

    def _launch(self) -> bool:
        """False if the program is not to run. After a keeper that was killed, it runs already."""
        self._go = self._go or self._recorder.arm()
        while self._go:
            self._supervisor.send(replace(self._go, keeper=os.getpid()))
            if not isinstance(answer := self._supervisor.receive(), link.NotLaunched):
                self._hear(answer)
                return True
            self._go = self._recorder.rearm()
        self._is_ending, self._record.exit_code = True, 0
        self._recorder.save(None)
        self._coordinator.reach(Step.ENDED, 0)
        return False

    def _listen(self, patience_s: float) -> None:
        if self._is_alone:
            time.sleep(patience_s)
        while not self._is_alone and self._supervisor.has_message(patience_s):
            self._hear(self._supervisor.receive())
            patience_s = 0

    def _hear(self, message: object) -> None:
        _LOG.info("rank %d: %s", self._plan.rank, message or "its supervisor has gone")
        match message:
            case link.Started():
                self._on_start(message)
            case link.Signalled():
                self._on_signal(message.number)
            case link.Paused() if not self._paused.done():
                self._paused.set_result(message)
            case link.PauseOver():
                self._watch.is_undisturbed.set()
            case link.Ended():
                self._on_end(message)
            case None:
                self._is_alone = True
                if not self._ended:
                    self._record.ended_ns = time.time_ns()
                    self._watch.note()
                    self._save()
                    self._coordinator.reach(Step.VANISHED)

    def _on_start(self, started: link.Started) -> None:
        assert self._go
        self._started, self._record.started_ns = started, started.time_ns
        self._recorder.follow(self._go, started)
        self._sampler.open(started)
        self._watch.start(started)
        self._write_record()
        if not self._record.profiled:
            self._coordinator.reach(Step.UNPROFILED)
        waiting.in_background(lambda: self._recorder.guard(self._save))

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGTERM:
            self._expect_sigkill()
        if not self._ended or time.time_ns() - self._ended.time_ns < _SAME_MOMENT_NS:
            self._record.signalled = True
            self._watch.note()
            if self._record.exit_code and self._ended:
                self._record.exit_code, self._record.interrupted = None, True
        self._save()
        if self._coordinator.has_reached(Step.FLUSHED):
            self._supervisor.send(link.Flushed())

    def _on_end(self, ended: link.Ended) -> None:
        self._ended, record = ended, self._record
        if ended.exit_code:  # It may have given up waiting, or had a signal that the supervisor hears much later.
            self._watch.note()
        self._watch.stop()
        self._sampler.close()
        if not (self._is_ending or record.signalled):
            record.exit_code = self._recorder.exit_code(ended.exit_code)
        record.ended_ns = record.ended_ns if self._is_ending else ended.time_ns
        self._save()
        self._write_record()
        self._coordinator.on_end(record)
        self._coordinator.reach(Step.ENDED, ended.exit_code if record.exit_code is None else record.exit_code)

    def _pause(self, pause: link.Pause) -> link.Paused | None:
        """Returns the supervisor's answer, if it comes in time. The supervisor lets the program go by itself."""
        self._paused = Future()
        self._watch.is_undisturbed.clear()
        self._supervisor.send(pause)
        with suppress(TimeoutError):
            return self._paused.result(link.LONGEST_STANDSTILL_S)
        return None

    def _expect_sigkill(self) -> None:
        if self._hurry_at.left_s == math.inf:
            self._hurry_at = waiting.Deadline(self._coordinator.kill_wait_s * _PATIENT_SHARE)

    def _tick(self) -> bool:
        """Take whatever step is due. True once there is none left."""
        for order in sorted(self._coordinator.orders() - self._obeyed):
            self._obeyed.add(order)
            self._obey(order)
        if signal.sigtimedwait([signal.SIGTERM], 0):  # The job is ending, although this rank may have ended long ago.
            self._expect_sigkill()
        is_over = bool(self._ended or self._is_alone)
        if self._plan.stop_after_capture and not (is_over or self._saving) and self._recorder.has_recorded_all():
            self._is_wanted_no_more = True
            self._coordinator.reach(Step.RECORDED_ALL)
            self._save()
        if self._saving:
            self._follow_saving(self._saving)
        elif self._record.findings != self._written_findings:  # The job may run for hours yet, and then be killed.
            self._written_findings = self._record.findings
            self._write_record()
        is_digested = self._coordinator.has_reached(Step.DIGESTED)
        is_last_word = is_over or self._record.signalled or self._is_wanted_no_more or self._coordinator.is_stopping
        if is_digested and is_last_word and not self._conclusion:
            self._conclusion = self._finish()
        if not is_over and self._coordinator.has_reached(Step.SAVED) and self._is_time_to_end():
            self._end()
        return is_over and self._conclusion is not None

    def _finish(self) -> link.Done:
        self._write_record()
        try:
            return self._coordinator.finish(self._record, self._recorder.kernels)
        except (GpuprofError, OSError) as error:
            _LOG.exception("rank %d has no results", self._plan.rank)
            return link.Done(text=f"gpuprof: This rank has no profile: {error}\n", verdict=ExitCode.FAILED)

    def _obey(self, order: str) -> None:
        name, _, number = order.partition(".")
        if name == Order.RELAY:
            self._supervisor.send(link.Relay(int(number.partition(".")[0])))
        if name == Order.STACKS:
            self._watch.ask(number)
        if name not in STOPS:
            return
        if not self._ended:
            self._watch.note()
        is_cut_short = not (self._saving or self._ended or self._recorder.has_recorded_all())
        if is_cut_short and name == Order.SAVE_FOR_TIME_LIMIT and self._record.is_in_windows:
            self._record.recorded_all = True
        elif is_cut_short and name == Order.SAVE_FOR_TIME_LIMIT and self._record.profiled:
            evidence = "Recording stopped shortly before the time limit, and the program ran on."
            self._record.findings = [*self._record.findings, finding("time-limit-near", evidence)]
        if is_cut_short and name == Order.SAVE_AFTER_SCRIPT:  # The job is over, so nothing of it is missing.
            self._record.recorded_all = Order.SAVE_FOR_SIGNAL not in self._coordinator.orders()
        self._save()

    def _is_time_to_end(self) -> bool:
        if self._is_ending:
            return False
        if self._plan.counters and self._is_wanted_no_more:
            return True
        return self._coordinator.may_end(after_capture=self._is_wanted_no_more or not self._record.profiled)

    def _end(self) -> None:
        self._is_ending, self._record.ended_ns = True, time.time_ns()
        if self._plan.stop_after_capture and not self._coordinator.is_stopping and not self._record.signalled:
            self._record.exit_code = 0
        self._write_record()
        self._supervisor.send(link.End(self._coordinator.kill_wait_s))

    def _save(self) -> None:
        """Start saving, unless that has begun. Any thread may call this."""
        with self._changing:
            if not self._saving:
                self._record.recorded_all |= not self._ended and self._recorder.has_recorded_all()
                self._record.interrupted |= not self._ended
                self._flushed_by = waiting.Deadline(link.FLUSH_S)
                self._sampler.flush()
                self._saving = waiting.in_background(self._save_and_digest)

    def _save_and_digest(self) -> None:
        """A step that an earlier keeper has reached is not repeated. A digest may be what killed it."""
        try:
            if not self._coordinator.has_reached(Step.SAVED):
                self._recorder.save(self._ended.exit_code if self._ended else None)
                self._recorder.keep()
                self._write_record()
                self._coordinator.reach(Step.SAVED)
                self._recorder.digest()
        except Exception:  # noqa: BLE001 - The rank still has to be accounted for.
            _LOG.exception("rank %d was not saved", self._plan.rank)
        if inner := self._coordinator.inner_record(self._plan.rank):
            self._record.adopt(inner)
        self._write_record(is_last=True)
        for step in (Step.SAVED, Step.DIGESTED):
            self._coordinator.reach(step)

    def _follow_saving(self, saving: Future[None]) -> None:
        if self._hurry_at.has_passed:
            self._recorder.hurry(has_ended=self._ended is not None)
        is_flushed = saving.done() or self._recorder.is_flushed() or self._flushed_by.has_passed
        if is_flushed and self._coordinator.reach(Step.FLUSHED):
            self._supervisor.send(link.Flushed())
        if is_flushed and self._is_alone and not self._ended and self._started:
            with suppress(OSError):  # The launcher has killed the supervisor, and believes that the program is gone.
                os.killpg(os.getpgid(self._started.parent), signal.SIGKILL)
            self._started = None

    def _write_record(self, is_last: bool = False) -> None:
        """Until the report is in, a full disk must not use up the room that is reserved for the results."""
        if self._plan.counters or self._coordinator.awaits_inner():
            return
        path = self._folder.rank_record(self._plan.rank)
        with self._changing, suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            self._record.written_ns = time.time_ns()
            if is_last or self._coordinator.has_reached(Step.DIGESTED):
                self._folder.with_reserve(lambda: store.write(path, self._record))
            else:
                store.write(path, self._record)
