"""Carrying out a rank's plan: running the program once, with its own signals and exit code, and telling the keeper.

Whatever happens to the keeper, the program runs, and its end is the rank's.
"""

import logging
import math
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from orchestrator.capture import link
from orchestrator.capture.held_folder import HeldFolder
from orchestrator.capture.keeper import hosting
from orchestrator.capture.link import Link
from orchestrator.capture.plan import RankPlan, plan_path, view_of_node
from orchestrator.capture.rank import output, relay
from orchestrator.capture.rank.program import Inheritance, Program
from orchestrator.environment import process, signals
from orchestrator.environment.places import launcher_rank
from orchestrator.errors import GpuprofError
from orchestrator.records import store

if TYPE_CHECKING:
    from orchestrator.capture.rank.standstill import Standstill

_LOG = logging.getLogger(__name__)
_KEEPERS = 3
"""How many keepers may die before the rank goes on without one."""
_LATE_SIGNAL_S = 0.15
"""A signal for the whole step can end the program just before it reaches this process."""
_RECENT_S = 60
"""A program that has had SIGTERM this recently is already ending, and a second one could spoil its checkpoint."""


@dataclass(frozen=True)
class Supervised:
    returncode: int
    """Negative after a signal."""
    verdict: int | None
    """gpuprof's own exit code, as far as this rank knows it. None if its keeper failed."""
    was_signalled: bool = False
    has_left_early: bool = False
    """Its keeper is still saving."""


@dataclass(frozen=True)
class _Exited:
    returncode: int


class _KeeperGone:
    pass


class Supervisor:
    def __init__(self, plan: RankPlan, inheritance: Inheritance, before_stop: Callable[[], object] = bool) -> None:
        """`before_stop` may hold back a signal that asks the program to end."""
        self._plan, self._inheritance, self._before_stop = plan, inheritance, before_stop
        self._folder = HeldFolder(Path(plan.folder)) if plan.folder else None
        self._events: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._keeper: Link | None = None
        self._keepers_left = _KEEPERS if plan.folder else 0
        self._is_kept_apart = False
        self._go: link.Go | None = None
        self._standstill: Standstill | None = None
        self._told: list[object] = []
        self._is_flushed, self._is_signalled = threading.Event(), threading.Event()
        self._terminated_at = -math.inf
        self._is_ending = False
        self.has_started = False

    def run(self) -> Supervised:
        answer = self._join()
        log = self._folder.rank_log(self._plan.rank) if self._folder else Path(os.devnull)
        with output.streams_for(self._plan, log) as streams:
            program = Program(self._plan, self._inheritance, streams)
            while not isinstance(answer, link.Done):
                self._go = answer if isinstance(answer, link.Go) else link.Go()
                if started := program.start(self._go, self._profiler_log(self._go)):
                    self.has_started = True
                    self._tell(started)
                    return self._watch(program, started.parent)
                if not self._go.session:
                    raise OSError(f"{(self._plan.container or [sys.executable])[0]} does not start")
                self._go, answer = None, self._ask(link.NotLaunched())
        return self._result(answer, 0)

    def end(self, grace_s: float) -> None:
        """From any thread: send the program SIGTERM, and SIGKILL after this long."""
        self._events.put(link.End(grace_s))

    def _profiler_log(self, go: link.Go) -> Path:
        """Without a profiler, only a container that does not start has anything to say."""
        if self._folder and (go.session or self._plan.container):
            path = (self._folder.nsys_log if go.session else self._folder.rank_log)(self._plan.rank)
            return path if os.access(path.parent, os.W_OK) else Path(os.devnull)
        return Path(os.devnull)

    def _join(self) -> object:
        """Find a keeper, in the agent's step if possible. Returns its first answer, or None if there is none."""
        may_ask_agent = True
        while self._keepers_left and self._folder:
            self._keepers_left -= 1
            agent = link.connected(self._plan.agent) if self._plan.agent and may_ask_agent else None
            self._is_kept_apart = agent is not None
            self._keeper = Link(agent or hosting.own_keeper())
            join = link.Join(
                plan=replace(self._plan, folder=str(self._folder.path)),
                env=self._inheritance.env,
                view=view_of_node(),
                supervisor=os.getpid(),
                cwd=Path.cwd(),
                umask=self._inheritance.umask,
                resumed=self._go,
            )
            if isinstance(answer := self._ask(join), link.Go | link.Done):
                return answer
            may_ask_agent = False
        self._keeper = None
        return None

    def _ask(self, message: object) -> object:
        if not self._keeper:
            return None
        self._keeper.send(message)
        return self._keeper.receive()

    def _tell(self, message: object) -> None:
        """It is remembered for the next keeper, in case this one is killed."""
        self._told.append(message)
        if keeper := self._keeper:
            keeper.send(message)

    def _watch(self, program: Program, parent: int) -> Supervised:
        _in_background(lambda: self._events.put(_Exited(program.wait())))
        _in_background(lambda: relay.listen(lambda heard: self._pass_on(program, heard), self._note_signal))
        _in_background(self._hear_keeper)
        returncode: int | None = None
        done: link.Done | None = None
        while returncode is None or (self._keeper and not done):
            match event := self._events.get():
                case _Exited():
                    returncode = event.returncode
                    if not self._may_stay_after(returncode):
                        return Supervised(returncode, 0, self._is_signalled.is_set(), has_left_early=True)
                case link.Done():
                    done = event
                case link.Relay():
                    program.send(event.number, to_group=False)
                case link.End():
                    self._end(program, event.grace_s)
                case link.Pause():
                    self._pause(parent, event.is_for_stop)
                case _KeeperGone() if not done:
                    self._replace_keeper()
        return self._result(done, returncode)

    def _pause(self, parent: int, is_for_stop: bool) -> None:
        from orchestrator.capture.rank.standstill import Standstill

        assert self._plan.recording
        standstill = self._standstill = self._standstill or Standstill(parent, self._plan.recording.nsys.library_dir)
        if keeper := self._keeper:
            _in_background(lambda: standstill.hold(is_for_stop, keeper.send))

    def _result(self, done: link.Done | None, returncode: int) -> Supervised:
        if done and done.text:
            say(done.text)
        if done and done.exit_code is not None:
            returncode = done.exit_code
        return Supervised(returncode, done.verdict if done else None, self._is_signalled.is_set())

    def _may_stay_after(self, returncode: int) -> bool:
        """Tell the keeper of the program's end. The rank usually stays until its report is saved.

        A second after an MPI program has died, Slurm's PMIx plugin kills whatever is left of its step. A rank that
        stayed would be reported as killed, so one whose keeper is safe leaves at once.
        """
        if process.shell_status(returncode) - 128 in signals.STOPPING:
            self._is_signalled.wait(_LATE_SIGNAL_S)
        self._tell(link.Ended(process.shell_status(returncode), time.time_ns()))
        session = self._go.session if self._go else None
        has_died = returncode < 0 or bool(returncode and session and session.traces_mpi)
        is_under_pmix = self._inheritance.env.get("PMIX_NAMESPACE", "").startswith("slurm.pmix")
        is_safe = self._is_kept_apart and not (session and not session.start)
        return not (has_died and is_under_pmix and is_safe and not self._is_ending)

    def _hear_keeper(self) -> None:
        keeper = self._keeper
        while keeper and (message := keeper.receive()):
            if isinstance(message, link.Flushed):
                self._is_flushed.set()
            else:
                self._events.put(message)
        if keeper:
            self._events.put(_KeeperGone())

    def _replace_keeper(self) -> None:
        _LOG.error("the keeper of rank %d has gone", self._plan.rank)
        if self._join() and self._keeper:
            for message in self._told:
                self._keeper.send(message)
            _in_background(self._hear_keeper)

    def _note_signal(self, number: int) -> None:
        if number in signals.STOPPING and number not in self._inheritance.ignored:
            self._tell(link.Signalled(number))
            self._is_signalled.set()
        if number == signal.SIGTERM:
            self._terminated_at = time.monotonic()

    def _pass_on(self, program: Program, heard: relay.Heard) -> None:
        _LOG.info("passing on %s", heard)
        if heard.number in signals.STOPPING and heard.number not in self._inheritance.ignored:
            self._before_stop()
            self._is_flushed.wait(link.FLUSH_S if self._keeper else 0)
        program.send(heard.number, heard.to_group, heard.at)

    def _end(self, program: Program, grace_s: float) -> None:
        self._is_ending = True
        if time.monotonic() - self._terminated_at > _RECENT_S:
            self._terminated_at = time.monotonic()
            program.send(signal.SIGTERM, to_group=True)
        killer = threading.Timer(grace_s, program.send, (signal.SIGKILL, True))
        killer.daemon = True
        killer.start()


def supervise(
    command: Sequence[str],
    inheritance: Inheritance,
    supervisor_for: Callable[[], Supervisor | None],
    needs_return: bool = False,
) -> Supervised:
    """Make a plan and carry it out. If gpuprof fails before the program has started, the program runs without it.

    This process then becomes the program, unless the caller `needs_return`.
    """
    supervisor = None
    try:
        if supervisor := supervisor_for():
            return supervisor.run()
    except Exception as error:
        if supervisor and supervisor.has_started:
            raise
        _LOG.info("the rank runs without gpuprof", exc_info=True)
        say(f"gpuprof: This rank has no profile: {error}\n")
    if needs_return:
        return Supervisor(RankPlan(command=list(command)), inheritance).run()
    signal.pthread_sigmask(signal.SIG_SETMASK, inheritance.blocked)
    return Supervised(process.become_or_complain(command, inheritance.env), None)


def say(text: str) -> None:
    with suppress(OSError, ValueError, AttributeError):  # The launcher may have closed the stream.
        sys.stderr.write(text)
        sys.stderr.flush()


def _in_background(work: Callable[[], object]) -> None:
    threading.Thread(target=work, daemon=True).start()


def main(path: str) -> int:
    """A rank of a spec, whose plan its node's agent has made."""
    inheritance = Inheritance.take()
    try:
        plan = store.read(plan_path(HeldFolder(Path(path)), launcher_rank(os.environ)), RankPlan)
        if plan.recording:  # Some sites give each step a /tmp of its own.
            with suppress(OSError):
                Path(plan.recording.tmp).mkdir(mode=0o700, parents=True, exist_ok=True)
        return signals.end_like(Supervisor(plan, inheritance).run().returncode)
    except (GpuprofError, OSError) as error:  # As when the run has ended while this was starting.
        sys.exit(f"gpuprof: {error}")
