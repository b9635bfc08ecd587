"""The processes of one rank's nsys: running its commands, waiting for them, ending them, and what they said."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from orchestrator import profilers
from orchestrator.environment import marked, process, waiting
from orchestrator.profilers import Session
from orchestrator.profilers.base import ANSWER_TIMEOUT_S

SAVE_TIMEOUT_S = 1800
_SETTLED_S, _LEAVE_S = 3.0, 10


class NsysProcesses:
    """They have the mark in `env`, and the program does not."""

    def __init__(self, env: Mapping[str, str], log: Callable[[], Path]) -> None:
        """The `log` moves with the run folder."""
        self._env, self._mark, self._log = env, env[marked.MARK], log
        self.is_hurried = False
        """Once this is set, nothing waits for a report any longer."""

    def run(self, command: list[str]) -> bool:
        result = process.run_with_second_chance(command, timeout_s=ANSWER_TIMEOUT_S, env=self._env)
        self._append_to_log(f"no answer in {ANSWER_TIMEOUT_S:g} s" if result.timed_out else result.output)
        return result.ok

    def stop(self, session: Session) -> bool:
        """It fails if the collection has ended by itself. In a hurry no further one may start, or it would stay."""
        if self.is_hurried:
            return True
        with process.captured() as output:
            stop = subprocess.Popen(session.stop, env=self._env, stdout=output, stderr=output, start_new_session=True)
            self._wait(lambda: stop.poll() is not None)
            if stop.poll() is None:
                process.kill_group(stop)
            self._append_to_log(process.text_of(output))
        return stop.returncode == 0

    def prevent_preemption(self) -> None:
        """Keep nsys's threads from pre-empting the one that wakes them. Call it only once the program has started.

        At a stop, the agent of 2025.3 closes its file of CPU samples without waiting for the thread that writes it. If
        that thread has just woken the closing one, and has lost its core to it, the agent crashes with all the events.
        A program that nsys started afterwards would inherit the policy.
        """
        self._schedule_as(os.SCHED_BATCH)

    def allow_preemption(self) -> None:
        """For a start, at which the agent crashes if its new sampling thread gets ahead of the one that created it.

        That was seen more often under the batch policy.
        """
        self._schedule_as(os.SCHED_OTHER)

    def _schedule_as(self, policy: int) -> None:
        for one in self._named(Session.PROCESSES):
            with suppress(OSError, psutil.Error):
                for thread in one.threads():
                    os.sched_setscheduler(thread.id, policy, os.sched_param(0))

    def await_end_of(self, pid: int) -> None:
        self._wait(lambda: not marked.is_alive(pid))

    def await_leaving(self) -> None:
        waiting.until(lambda: not self._named(Session.PROCESSES), _LEAVE_S, 0.1)

    def await_writer(self, session: Session) -> None:
        """Until no stream is left, or nothing has touched one for a while."""
        sizes: list[int] = []
        quiet = waiting.Deadline(_SETTLED_S)

        def has_settled() -> bool:
            nonlocal sizes, quiet
            with suppress(FileNotFoundError):
                before, sizes = sizes, [stream.stat().st_size for stream in session.open_streams()]
                if not sizes:
                    return True
                if sizes != before or self._named(Session.WRITERS):
                    quiet = waiting.Deadline(_SETTLED_S * _load_factor())
            return quiet.has_passed

        self._wait(has_settled, pause_s=0.2)

    def kill_writers(self) -> None:
        marked.send(self._named(Session.WRITERS), signal.SIGKILL)

    def kill(self, parent: int | None) -> list[int]:
        """Returns their ids. nsys keeps shared memory for the program's `parent` too, so that is among them."""
        killed: list[psutil.Process] = []
        deadline = waiting.Deadline(_LEAVE_S)
        while (left := marked.marked(self._mark)) and not deadline.has_passed:
            marked.send(left, signal.SIGSTOP)  # Or one would complain in the log of another's death.
            marked.send(left, signal.SIGKILL)
            killed += left
            time.sleep(0.01)
        pids = [*(one.pid for one in killed), *filter(None, [parent])]
        profilers.remove_shared_memory(pids)
        return pids

    def output(self) -> str:
        with suppress(OSError):
            return self._log().read_text(errors="replace")
        return ""

    def last_words(self) -> str:
        from orchestrator.findings.endings import log_tail
        from orchestrator.findings.logs import gist

        return gist(log_tail(self._log()))

    def _named(self, starts: Sequence[str]) -> list[psutil.Process]:
        return marked.named(marked.marked(self._mark), *starts)

    def _wait(self, is_over: Callable[[], bool], pause_s: float = 0.01) -> None:
        waiting.until(lambda: self.is_hurried or is_over(), SAVE_TIMEOUT_S, pause_s)

    def _append_to_log(self, output: str) -> None:
        """Without the redrawn lines of progress bars."""
        lines = [line.rpartition("\r")[2] for line in output.split("\n")]
        with suppress(OSError), self._log().open("a", errors="backslashreplace") as file:
            file.writelines(f"{line}\n" for line in lines if line.strip())


def _load_factor() -> float:
    """On a node with more work than cores, nsys can be silent for longer and still be working."""
    return max(1.0, os.getloadavg()[0] / (os.cpu_count() or 1))
