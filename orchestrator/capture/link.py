"""What a rank's supervisor and its keeper say to each other, over a socket on their node.

Either of them learns at once when the other dies, and neither needs the shared file system for that.
"""

import hashlib
import os
import socket
import struct
import threading
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

from orchestrator.capture.plan import RankPlan
from orchestrator.environment import waiting
from orchestrator.profilers import Session

FLUSH_S = 5
"""How long a signal that ends the program is held back, at most, while the profiler collects the last events."""
SEARCH_S = 1
"""How long nsys has to wait for threads to come out of CUDA. One may be waiting there for a rank that is held."""
LONGEST_STANDSTILL_S = SEARCH_S + 5
"""In case nsys never switches. It needs 0.3 s for a start, and for a stop 2.1 s, most of it to end unified memory."""


@dataclass(frozen=True, kw_only=True)
class Go:
    """From the keeper: start the program in this way."""

    session: Session | None = None
    wrapper: list[str] = field(default_factory=list)
    """A profiler that has to be the program's own parent, as ncu does."""
    keeper: int = 0
    """Its process id. It reads the program's stacks."""


@dataclass(frozen=True, kw_only=True)
class Join:
    """The supervisor's first message."""

    plan: RankPlan
    env: dict[str, str] = field(repr=False)
    """The launcher's."""
    view: tuple[int, ...]
    supervisor: int
    cwd: Path
    umask: int
    resumed: Go | None = None
    """How the program was started, if an earlier keeper has been killed."""


class Declined:
    """From the keeper: it cannot see what the rank sees, so the rank needs one of its own."""


class NotLaunched:
    """The profiler did not start the program."""


@dataclass(frozen=True, kw_only=True)
class Started:
    time_ns: int
    profiler: int
    parent: int
    """Both are process ids."""


@dataclass(frozen=True)
class Signalled:
    """The rank has been sent a signal that asks it to end."""

    number: int


class Flushed:
    """From the keeper: the program may end without taking events with it."""


@dataclass(frozen=True)
class Pause:
    """From the keeper: keep the program's threads still, because nsys is about to close or open a window."""

    is_for_stop: bool


@dataclass(frozen=True, kw_only=True)
class Paused:
    """nsys may switch now, unless `exposed` names a process. The other fields are for the log."""

    processes: int
    still: list[int]
    """Those in which no thread is left inside CUDA, as far as the node lets the supervisor look."""
    exposed: list[int] = field(default_factory=list)
    """Those that a start could crash, because a thread may have been inside a copy or a launch at the last stop."""


@dataclass(frozen=True, kw_only=True)
class PauseOver:
    """The threads that were held run again."""

    blocked: list[int]
    """For the log, the processes in which a start had to wait for a lock."""


@dataclass(frozen=True)
class Ended:
    exit_code: int
    time_ns: int


@dataclass(frozen=True)
class Relay:
    """From the keeper: send the program this signal."""

    number: int


@dataclass(frozen=True)
class End:
    """From the keeper: send the program SIGTERM, and SIGKILL after this long."""

    grace_s: float


@dataclass(frozen=True, kw_only=True)
class Done:
    """The keeper's last message."""

    text: str = ""
    """For the rank's standard error."""
    exit_code: int | None = None
    """In place of the program's, where gpuprof ended a program that had done all that was wanted."""
    verdict: int = 0
    """gpuprof's own exit code, if this rank has made the summary."""


class Link:
    def __init__(self, connected: socket.socket) -> None:
        self._connection, self._sending = Connection(connected.detach()), threading.Lock()

    def send(self, message: object) -> None:
        """The other side may be dead. `receive` is what tells."""
        with self._sending, suppress(OSError):
            self._connection.send(message)

    def has_message(self, patience_s: float) -> bool:
        return self._connection.poll(patience_s)

    def receive(self) -> object | None:
        """None once the other side has gone."""
        with suppress(EOFError, OSError):
            message: object = self._connection.recv()
            return message
        return None


def address(*names: object) -> str:
    """A name for a socket of this user's on this node. It is no file, so it goes when its process does."""
    return "gpuprof-" + hashlib.sha256(ascii((os.getuid(), socket.gethostname(), names)).encode()).hexdigest()[:24]


def listening(name: str) -> socket.socket | None:
    """None if another process has the name."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(f"\0{name}")
    except OSError:
        listener.close()
        return None
    listener.listen(socket.SOMAXCONN)
    return listener


def connected(name: str) -> socket.socket | None:
    """None unless a process of this user's listens there."""
    connection = socket.socket(socket.AF_UNIX)
    if connection.connect_ex(f"\0{name}") == 0 and own_peer(connection) is not None:
        return connection
    connection.close()
    return None


def is_served(name: str) -> bool:
    with connected(name) or nullcontext() as connection:
        return connection is not None


def own_peer(connection: socket.socket) -> int | None:
    """The process at the other end, or None if it is another user's. Such sockets have no permissions of their own."""
    pid, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid if user == os.geteuid() else None


def turn(purpose: str, at_once: int, patience_s: float) -> socket.socket | None:
    """Wait until fewer than `at_once` processes on this node hold such a turn. Closing the socket gives it back."""
    names = [address(purpose, slot) for slot in range(at_once)]
    return waiting.until(lambda: next(filter(None, map(listening, names)), None), patience_s, 0.05)
