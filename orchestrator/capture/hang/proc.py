"""What /proc shows of a program's processes. Nothing here disturbs them, and a process that has gone shows nothing."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from orchestrator.environment.places import RANK_VARIABLES

_TICK_S = 1 / os.sysconf("SC_CLK_TCK")
_SCHED_YIELD = "24" if os.uname().machine == "x86_64" else "124"
_STAT = re.compile(r"\((.*)\) (.*)", re.DOTALL)
_PROFILERS_THREAD = re.compile(r"\[?NSys|CUPTI|\*\dCommsProcess")
_TORCH_DISTRIBUTED_THREAD = re.compile(r"pt_gloo|pt_nccl|gloo_tcp")
_RUNTIME = re.compile(r"/lib(mpi|cuda\.|nccl|torch|julia)[^/]*$")
_RANK = re.compile(rf"(?:^|\0)((?:{'|'.join(('RANK', *RANK_VARIABLES))})=[0-9]{{1,9}})(?=\0)")


class Region(NamedTuple):
    start: int
    end: int
    access: str
    name: str


class Pulse(NamedTuple):
    """Of a main thread."""

    state: str
    sleeps: int
    """How often it has given up its CPU to wait."""
    io_bytes: int


class Resting(NamedTuple):
    stack_pointer: int
    counter: int
    is_yielding: bool
    """It was stopped in sched_yield."""


class Thread(NamedTuple):
    id: int
    name: str
    cpu_s: float
    io_bytes: int


def read(pid: int, name: str) -> str:
    with suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_bytes().decode(errors="replace")
    return ""


def ptrace_scope() -> int:
    """How far Yama restricts the reading of other processes."""
    with suppress(OSError):
        return int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text())
    return 0


def pulse(pid: int) -> Pulse | None:
    found = re.search(r"^State:\s+([^ZX\s]).*^voluntary_ctxt_switches:\s+(\d+)", read(pid, "status"), re.M | re.S)
    return Pulse(found[1], int(found[2]), _io_bytes(pid, pid)) if found else None


def state(thread: int) -> str | None:
    """As a letter, such as R. None if it has ended."""
    stat = _STAT.search(read(thread, f"task/{thread}/stat"))
    return stat[2][0] if stat and stat[2][0] not in "ZX" else None


def kernel_wait(pid: int) -> str | None:
    return read(pid, "wchan").lstrip("0").partition(".")[0] or None


def resting_at(thread: int) -> Resting | None:
    """None while the thread runs."""
    words = read(thread, "syscall").split()
    return Resting(int(words[-2], 16), int(words[-1], 16), words[0] == _SCHED_YIELD) if len(words) > 2 else None


def thread_ids(pid: int) -> list[int]:
    with suppress(OSError):
        return [int(path.name) for path in Path(f"/proc/{pid}/task").iterdir()]
    return []


def threads(pid: int) -> Iterator[Thread]:
    """Without the profiler's own."""
    for thread in thread_ids(pid):
        if (stat := _STAT.search(read(pid, f"task/{thread}/stat"))) and not _PROFILERS_THREAD.match(stat[1]):
            yield Thread(thread, stat[1], sum(map(int, stat[2].split()[11:13])) * _TICK_S, _io_bytes(pid, thread))


def regions(pid: int) -> list[Region]:
    rows = re.findall(r"^(\w+)-(\w+) (\S+) \S+ \S+ \d+ *(.*)$", read(pid, "maps"), re.M)
    return [Region(int(start, 16), int(end, 16), access, name) for start, end, access, name in rows]


def memory(pid: int, start: int, size: int) -> bytes:
    """It ends early where the memory does. Raises PermissionError where the node forbids it."""
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as file:
        return os.pread(file.fileno(), size, start)


def children(pid: int) -> list[int]:
    return [int(child) for thread in thread_ids(pid) for child in read(pid, f"task/{thread}/children").split()]


def tree(pid: int) -> list[int]:
    return [pid, *(below for child in children(pid) for below in tree(child))]


def members(parent: int, rank: int) -> dict[int, int]:
    """The processes below `parent` that matter, each with its rank. Workers count as ranks, as they do in a summary."""
    found: dict[int, int] = {}
    for root in children(parent):
        if workers := dict(_workers(root, _rank_variables(root))):
            found |= {pid: number for worker, number in workers.items() for pid in _behind_wrappers(worker)}
            continue
        spawned = [pid for pid in tree(root) if any(_TORCH_DISTRIBUTED_THREAD.match(one.name) for one in threads(pid))]
        found |= {pid: rank * len(spawned) + place for place, pid in enumerate(spawned)}
        found |= {} if spawned else dict.fromkeys(_behind_wrappers(root), rank)
    return found


def _workers(pid: int, inherited: set[str]) -> Iterator[tuple[int, int]]:
    """The processes to which a launcher inside the rank, such as torchrun, has given ranks of their own."""
    for child in children(pid):
        if own := _rank_variables(child) - inherited:
            yield child, int(max(own, key=lambda one: one.startswith("RANK=")).partition("=")[2])
        else:
            yield from _workers(child, inherited)


def _behind_wrappers(root: int) -> list[int]:
    """The outermost processes that have loaded MPI, CUDA or the like, or else those that do not wait for a child."""

    def with_runtime(pid: int) -> list[int]:
        if any(_RUNTIME.search(region.name) for region in regions(pid)):
            return [pid]
        return [found for child in children(pid) for found in with_runtime(child)]

    def innermost(pid: int) -> list[int]:
        is_wrapper = re.search("do_wait|sigsuspend", kernel_wait(pid) or "")
        return [found for child in (children(pid) if is_wrapper else ()) for found in innermost(child)] or [pid]

    return with_runtime(root) or innermost(root)


def _rank_variables(pid: int) -> set[str]:
    return set(_RANK.findall(read(pid, "environ")))


def _io_bytes(pid: int, thread: int) -> int:
    return sum(map(int, re.findall(r"^[rw]char: (\d+)", read(pid, f"task/{thread}/io"), re.M)))
