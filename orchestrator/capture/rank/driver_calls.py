"""Which kind of CUDA call the threads of a process are in, when they do not come out of the driver."""

import logging
import re
from enum import Enum, auto

from orchestrator.capture.hang import native
from orchestrator.environment import waiting

_LOG = logging.getLogger(__name__)
_CUDA = re.compile(r"/libcuda(rt)?[.-]")


class CallKind(Enum):
    QUEUE = auto()
    """It gives the GPU work. A call that cannot be named is taken to do that too."""
    WAIT = auto()
    OTHER = auto()


class DriverCalls:
    def __init__(self, pid: int, library_dir: str | None, after_s: float, every_s: float) -> None:
        """No stack is read before `after_s`, and a thread's only `every_s`."""
        self._pid, self._library_dir, self._every_s = pid, library_dir, every_s
        self._first_reading = waiting.Deadline(after_s)
        self._next_readings: dict[int, waiting.Deadline] = {}
        self._names: dict[int, str] = {}

    def of(self, thread: int) -> CallKind:
        """As of its last reading."""
        if not (names := self._names.get(thread)) or re.search("Launch|Memcpy|Memset", names):
            return CallKind.QUEUE
        return CallKind.WAIT if "Synchronize" in names else CallKind.OTHER

    def refresh(self, thread: int) -> None:
        """The calling thread must have stopped it."""
        if not self._next_readings.get(thread, self._first_reading).has_passed:
            return
        try:
            names, problem = " ".join(native.functions_of_stopped(self._pid, thread, self._library_dir, _CUDA)), ""
        except (OSError, native.UnreadableStackError) as error:
            names, problem = "", str(error)
        if thread not in self._names:
            _LOG.info("thread %d stays in CUDA: %s", thread, names or problem)
        self._names[thread], self._next_readings[thread] = names, waiting.Deadline(self._every_s)
