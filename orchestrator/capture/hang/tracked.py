"""Whether one process makes progress, and where it is.

A rank that waits in MPI spins, so it looks as busy as one that works, and a healthy rank can be in the same call at
every glance. What tells them apart is its stack's memory: while one call lasts, nothing above that call changes.
"""

import math
import re
import sysconfig
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from orchestrator.analysis.hang.spots import Call, call_in, is_for_peers, spot_of
from orchestrator.capture.hang import native, proc
from orchestrator.environment import process, waiting
from orchestrator.records.stacks import CallStack, CompiledCode, Frame
from orchestrator.records.whereabouts import NativeFrame, Position, ProcessState, Spot
from orchestrator.traces.stacks import python
from orchestrator.traces.stacks.debug_info import Binary

_WORD = 8
_SAVED_REGISTERS = 6
"""A function keeps this many of its caller's registers just below its return address. One may count the steps."""
_BUSY_SHARE, _BUSY_BYTES_PER_S = 0.1, 100_000
"""Heartbeats and pollers use less of a core than this, and read and write less."""
_STILL_S = 1.5
"""A process that has been still for less is not worth starting a tool for."""
_TOOL_S = 5
_COMMUNICATION = re.compile(r"/lib(mpi|open-pal|nccl|cuda\.)[^/]*$")
_PYTHON = re.compile(r"/(lib)?python\d[^/]*$")


@dataclass
class _Reading:
    time: float
    frames: list[NativeFrame]
    call: Call | None
    is_waiting: bool
    problem: str | None
    spot: Spot | None = None


class _StackHistory:
    """When each word of a main thread's stack last changed."""

    def __init__(self) -> None:
        self._top, self._words, self._changed = 0, np.empty(0, np.uint64), np.empty(0)

    def look(self, pid: int, regions: Sequence[proc.Region], now: float) -> None:
        data, top = b"", 0
        for start, top, *_ in (region for region in regions if region.name == "[stack]"):
            with suppress(OSError):
                size = min(top - start, native.MOST_STACK_BYTES)
                data = proc.memory(pid, top - size, size)
        words = np.frombuffer(data, np.uint64)[::-1]
        known, changed = min(len(words), len(self._words)) if top == self._top else 0, np.full(len(words), now)
        changed[:known] = np.where(words[:known] == self._words[:known], self._changed[:known], now)
        self._top, self._words, self._changed = top, words, changed

    def last_change(self, address: int) -> float:
        """At or above the address. Infinite if it is on another stack, as that of a task of Julia's is."""
        count = (self._top - address) // _WORD
        return float(self._changed[:count].max()) if 0 < count <= len(self._changed) else math.inf


class Tracked:
    """Times are those of the looks at which a change was seen, on the monotonic clock."""

    def __init__(self, pid: int, library_dir: str | None, compiled: Callable[[], CompiledCode | None]) -> None:
        self._pid, self._library_dir, self._compiled = pid, library_dir, compiled
        self._now = self._woke = self._did_io = self._worked = self._communicated = time.monotonic()
        self._pulse, self._work, self._libraries = proc.Pulse("R", 0, 0), (0.0, 0), 0
        self._regions: list[proc.Region] = []
        self._stack, self._longest_sleep_s = _StackHistory(), 0.0
        self._reading: _Reading | None = None
        self._lines: dict[tuple[str, int], Sequence[Frame]] = {}

    def look(self, rank: int, reading_gap_s: float, is_asked: bool) -> Position | None:
        """None if the process has gone. Unless it `is_asked`, its stack is read only if it may have stalled."""
        if not (pulse := proc.pulse(self._pid)):
            return None
        is_calm = pulse.io_bytes == self._pulse.io_bytes and (pulse.state != "R" or pulse.sleeps == self._pulse.sleeps)
        self._take_signs(pulse)
        reading = self._reading
        is_due = not reading or (self._woke > reading.time and self._now - reading.time >= reading_gap_s)
        if is_asked or (is_calm and is_due):
            reading = self._reading = self._renewed(reading, self._read())
        still_s = self._now - since if reading and (since := self._since(reading)) <= reading.time else 0
        if not reading or not (is_asked or still_s >= _STILL_S):
            return Position(rank=rank, state=self._state(False), problem=reading.problem if reading else None)
        reading.spot = reading.spot or self._describe(reading)
        return Position(
            **msgspec.structs.asdict(reading.spot),
            rank=rank,
            still_s=round(still_s, 1),
            asleep_s=round(self._now - self._woke, 1),
            longest_sleep_s=round(self._longest_sleep_s, 1),
            problem=reading.problem,
        )

    def _renewed(self, old: _Reading | None, new: _Reading) -> _Reading:
        """A rank can leave its wait for a loop that never touches the stack, so a wait has to be confirmed.

        A reading that breaks off, as one in the middle of a function's prologue can, is no evidence against it.
        """
        if old and old.call and old.is_waiting and self._since(old) <= old.time:
            is_same = new.call and new.call.name == old.call.name
            return replace(old, time=new.time) if is_same or not native.is_whole(new.frames) else new
        return new

    def _take_signs(self, pulse: proc.Pulse) -> None:
        pid, before, now = self._pid, self._now, time.monotonic()
        if pulse.state == "R" or pulse.sleeps != self._pulse.sleeps:
            self._longest_sleep_s, self._woke = max(self._longest_sleep_s, now - self._woke), now
        if pulse.io_bytes != self._pulse.io_bytes:
            self._did_io = now
        threads = [thread for below in proc.tree(pid) for thread in proc.threads(below)]
        work = sum(thread.cpu_s for thread in threads), sum(thread.io_bytes for thread in threads)
        cpu_s, io_bytes = (abs(new - old) / max(now - before, 1) for new, old in zip(work, self._work, strict=True))
        has_run_throughout = pulse.state == "R" and pulse.sleeps == self._pulse.sleeps  # However crowded its core is.
        if has_run_throughout or cpu_s > _BUSY_SHARE or io_bytes > _BUSY_BYTES_PER_S:
            self._worked = now
        self._regions = proc.regions(pid)
        self._stack.look(pid, self._regions, now)
        if (libraries := self._state_of_libraries()) != self._libraries or libraries < 0:
            self._communicated = now
        self._now, self._pulse, self._work, self._libraries = now, pulse, work, libraries

    def _state_of_libraries(self) -> int:
        """A checksum of the variables of MPI and the like, which a rank that polls for something else leaves alone.

        Negative if they cannot be read.
        """
        checksum, owner = 0, ""
        for start, end, access, name in self._regions:
            if "w" in access and _COMMUNICATION.search(name or owner):  # Variables that start as zero have no file.
                try:
                    checksum = zlib.crc32(proc.memory(self._pid, start, min(end - start, 1 << 20)), checksum)
                except OSError:
                    return -1
            owner = name
        return checksum

    def _since(self, reading: _Reading) -> float:
        """The last sign of progress, if the process is where the reading found it."""
        call, frames = reading.call, reading.frames
        if not (call and call.library != "system"):
            is_running = self._pulse.state == "R" and not call
            return self._now + 1 if is_running else max(self._did_io, self._worked, min(self._woke, self._communicated))
        slot = frames[min(call.depth, len(frames) - 1)].slot - _SAVED_REGISTERS * _WORD
        signs = [self._stack.last_change(slot), self._did_io]
        # Gloo's waits sleep until another thread has done the work. The others poll, with or without a sleep.
        return max(*signs, self._woke, self._worked) if call.library == "gloo" else max(signs)

    def _state(self, is_waiting: bool) -> ProcessState:
        state = self._pulse.state
        return "stopped" if state in "Tt" else "waiting" if is_waiting else "running" if state == "R" else "blocked"

    def _read(self) -> _Reading:
        frames, problem, before = [], None, proc.pulse(self._pid)
        try:
            frames = native.read_stack(self._pid, self._library_dir)
        except PermissionError:
            problem = _why_forbidden(self._pid)
        except native.UnreadableStackError as error:
            problem = str(error)
        except OSError as error:
            problem = f"The stack could not be read: {error.strerror}."
        if before and before.state != "R" and before.sleeps == self._pulse.sleeps:  # A stop is no waking of its own.
            after = waiting.until(lambda: (now := proc.pulse(self._pid)) and now.state != "R" and now, 0.5, 0.01)
            self._pulse = after or self._pulse
        uses_nccl = any(region.name.startswith("/dev/shm/nccl-") for region in self._regions)
        uses_nccl |= any(thread.name.startswith("pt_nccl") for thread in proc.threads(self._pid))
        call = call_in(frames)
        return _Reading(self._now, frames, call, is_for_peers(call, uses_nccl), problem)

    def _describe(self, reading: _Reading) -> Spot:
        def lines(frame: NativeFrame) -> Sequence[Frame]:
            if (frame.module, frame.address) not in self._lines:
                self._find_lines(frame.module, {one.address for one in reading.frames if one.module == frame.module})
            return self._lines[frame.module, frame.address]

        state = self._state(reading.is_waiting)
        spot = spot_of(state, reading.frames, lines, self._python_stack(reading))
        spot.kernel_wait = proc.kernel_wait(self._pid) if state == "blocked" else None
        if not spot.call and "futex" in (spot.kernel_wait or ""):  # The C library's locks have no symbols.
            spot.call, spot.library = "futex", "system"
        return spot

    def _find_lines(self, module: str, addresses: set[int]) -> None:
        found: Mapping[int, Sequence[Frame]]
        if module:
            found = Binary(f"/proc/{self._pid}/root{module}").frames(addresses)
        else:
            ranges = compiled.processes.get(self._pid, []) if (compiled := self._compiled()) else []
            found = {at: code.frames for code in ranges for at in addresses if code.start <= at < code.end}
        self._lines |= {(module, address): found.get(address, []) for address in addresses}

    def _python_stack(self, reading: _Reading) -> CallStack | None:
        """py-spy reads it without stopping the process. It is never asked for the values of variables."""
        files = [*(frame.module for frame in reading.frames), *(region.name for region in self._regions[:1])]
        if not any(map(_PYTHON.search, files)):  # Some programs link to Python without running it.
            return None
        beside = (Path(sysconfig.get_path("scripts", scheme), "py-spy") for scheme in ("posix_prefix", "posix_user"))
        command = [next(filter(Path.exists, beside), "py-spy"), "dump", "--nonblocking", "--json", f"--pid={self._pid}"]
        dumped = process.run_with_second_chance(command, timeout_s=_TOOL_S)
        with suppress(msgspec.DecodeError, ValueError):
            *_, main = msgspec.json.decode(dumped.stdout)  # The oldest thread comes last.
            frames = [(one["name"].rpartition(".")[2], one["filename"], one["line"]) for one in main["frames"]]
            return python.call_stack(frames)
        why = dumped.stderr.strip().partition("\n")[0].removeprefix("Error: ").rstrip(".") or "it did not answer"
        reading.problem = reading.problem or f"py-spy could not read Python's frames: {why}."
        return None


def _why_forbidden(pid: int) -> str:
    if scope := proc.ptrace_scope():
        return f"The node forbids reading this process's stack, since kernel.yama.ptrace_scope is {scope}."
    if re.search(r"^TracerPid:\s+[1-9]", proc.read(pid, "status"), re.M):
        return "A debugger is attached to the process, so its stack cannot be read."
    return "The node forbids reading this process's stack, which takes the right to use ptrace on it."
