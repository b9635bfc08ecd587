"""Where the ranks of a job are at one moment. It holds no value of an argument or a variable."""

from pathlib import Path
from typing import Literal, NamedTuple

from orchestrator.records.folder import RunFolder
from orchestrator.records.stacks import Frame
from orchestrator.records.store import Record, Stored

Library = Literal["mpi", "nccl", "gloo", "cuda", "system"]
ProcessState = Literal["waiting", "running", "blocked", "stopped", "ended"]
"""`waiting` is for other ranks, whether it spins or sleeps. `blocked` is for anything else."""


class NativeFrame(NamedTuple):
    """As it is unwound. It is never stored."""

    symbol: str
    module: str
    """Empty for code that was compiled while the program ran."""
    address: int
    """In the module's file, if there is one."""
    slot: int
    """Where on the stack the frame's address is kept. All that belongs to it and its callers lies above."""


class Spot(Record, kw_only=True):
    """The place of a process's main thread."""

    state: ProcessState
    call: str | None = None
    library: Library | None = None
    """The one that `call` belongs to."""
    via: str | None = None
    """The library function that the user's code called, if that is not `call` itself."""
    kernel_wait: str | None = None
    """The function of Linux in which a blocked thread sleeps."""
    stack: list[Frame] = []
    """The user's own frames, the innermost first."""


class Position(Spot, kw_only=True):
    rank: int
    still_s: float = 0
    """For how long it has made no progress. It may have woken meanwhile, to poll."""
    asleep_s: float = 0
    """For how long it has not even woken."""
    longest_sleep_s: float = 0
    """The longest sleep from which it did wake."""
    problem: str | None = None
    """Why some of this is not known."""


class Whereabouts(Stored, kw_only=True):
    """What one keeper has seen. A rank that starts workers has a position for each."""

    rank: int
    host: str
    time_ns: int
    age_s: float
    """Since the program started."""
    positions: list[Position]


class StackGroup(Spot, kw_only=True):
    ranks: list[int]
    hosts: list[str]


class Stacks(Stored, kw_only=True):
    """What `gpuprof stacks` prints, for one launch."""

    run: str
    groups: list[StackGroup]
    """Those with suspects come first, and then the largest."""
    suspects: list[int]
    stalled_s: float | None
    """For how long no rank has made progress, if that is long enough to call it a hang."""
    silent: list[int] = []
    """Ranks whose keepers did not answer."""
    problems: dict[str, list[int]] = {}
    """Why stacks are missing or incomplete, with the ranks."""
    other_launches: list["Stacks"] = []
    """Those that a batch script runs at the same time."""


def answer_name(serial: object, rank: int) -> str:
    """In the run's private folder."""
    return f"stacks-{serial}-{rank}.json"


def last_seen_path(folder: RunFolder, rank: int) -> Path:
    """Where the rank was when the run was cut short."""
    return folder.path / "stacks" / f"rank{rank}.json"
