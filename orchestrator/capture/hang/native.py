"""The native stack of a thread, unwound by elfutils' libdw from a copy.

gdb and eu-stack keep a process stopped while they read its libraries, and their stop ends calls such as epoll_wait
with EINTR. Here a thread that sleeps is usually not stopped at all, and one that runs only while its stack is copied.
"""

import ctypes
import os
import platform
import re
import struct
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from ctypes import CFUNCTYPE, POINTER, byref, c_bool, c_char_p, c_int, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import NamedTuple

from orchestrator.capture.hang import proc, ptrace
from orchestrator.environment import waiting
from orchestrator.records.whereabouts import NativeFrame

MOST_STACK_BYTES = 8 << 20
_MOST_FRAMES = 256
_TRIES, _STEADY_S, _STOP_S = 25, 0.02, 2
_RESTARTS = re.compile(
    r"nanosleep|futex|wait_for_partner|fifo_open|pipe_read|do_wait|do_select|do_(sys_)?poll|poll_sch"
)
"""Waits that Linux resumes after a stop, so that the program does not notice."""
_ANY = re.compile("")
_SYMBOLS: dict[tuple[str, int], tuple[str, int]] = {}
"""Names and addresses, by file and offset. libdw searches all of a library's symbols for each."""


class _Layout(NamedTuple):
    general: Sequence[int]
    """Where ptrace puts each register, in the order of DWARF's numbers."""
    counter: int
    stack_pointer: int
    """This one is a DWARF number."""


_LAYOUT = {
    "x86_64": _Layout((10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0), 16, 7),
    "aarch64": _Layout(range(32), 32, 31),
}.get(platform.machine())


class UnreadableStackError(Exception):
    """Its message is a sentence for the user."""


class _Copy(NamedTuple):
    counter: int
    registers: dict[int, int]
    start: int
    stack: bytes


def read_stack(pid: int, library_dir: str | None = None) -> list[NativeFrame]:
    """Of the main thread, innermost frame first. Empty if it never kept still. Raises OSError if it cannot be read."""
    libdw = _libdw(library_dir)
    assert _LAYOUT
    proc.memory(pid, next((region.start for region in proc.regions(pid)), 0), 1)  # It raises where that is forbidden.
    for _ in range(_TRIES):
        frames, before = [], proc.pulse(pid)
        if place := proc.resting_at(pid):  # Linux tells these two registers, and they are often enough.
            start, counter = place.stack_pointer, place.counter
            copy = _Copy(counter, {_LAYOUT.stack_pointer: start}, start, proc.memory(pid, start, MOST_STACK_BYTES))
            frames = _unwind(libdw, pid, copy) if proc.resting_at(pid) == place else []
            if is_whole(frames):
                return frames
        time.sleep(_STEADY_S)
        # A thread that moves between calls could enter one that does not resume, just as it is stopped.
        if place and proc.resting_at(pid) == place and frames:
            return (_stopped(libdw, pid) if _RESTARTS.search(proc.kernel_wait(pid) or "") else []) or frames
        if before and (now := proc.pulse(pid)) and now[:2] == before[:2] and now.state == "R":
            return _stopped(libdw, pid)
    return []


def read_stopped(pid: int, thread: int, library_dir: str | None, named: re.Pattern[str]) -> list[NativeFrame]:
    """Of a thread that the calling one has stopped. Symbols are slow, so only the `named` libraries get any."""
    return _unwind(_libdw(library_dir), pid, _copy_of(pid, thread), named)


def is_whole(frames: Sequence[NativeFrame]) -> bool:
    return any(frame.symbol.startswith("__libc_start") for frame in frames)


def _stopped(libdw: ctypes.CDLL, pid: int) -> list[NativeFrame]:
    """A thread that is stuck in a driver or a file system does not stop until it comes out."""
    with suppress(TimeoutError):
        return _unwind(libdw, pid, waiting.in_background(lambda: _stop_and_copy(pid)).result(_STOP_S))
    return []


def _stop_and_copy(pid: int) -> _Copy:
    """This sends no signal, so the program runs on even if this thread dies halfway."""
    ptrace.interrupt(pid)
    ptrace.await_stop(pid)
    try:
        return _copy_of(pid, pid)
    finally:
        ptrace.resume(pid)


def _copy_of(pid: int, thread: int) -> _Copy:
    assert _LAYOUT
    values = ptrace.registers(thread)
    registers = dict(enumerate(values[place] for place in _LAYOUT.general))
    start = registers[_LAYOUT.stack_pointer]
    return _Copy(values[_LAYOUT.counter], registers, start, proc.memory(pid, start, MOST_STACK_BYTES))


@cache
def _libdw(folder: str | None) -> ctypes.CDLL:
    if not _LAYOUT:
        raise UnreadableStackError(f"gpuprof cannot read native stacks on {platform.machine()}.")
    try:
        libdw = ctypes.CDLL(str(Path(folder or "", "libdw.so.1")))
    except OSError:
        raise UnreadableStackError("The node has no libdw.so.1, from elfutils, to read native stacks with.") from None
    libdw.dwfl_begin.restype = libdw.dwfl_report_module.restype = c_void_p
    libdw.dwfl_module_addrname.restype = c_char_p
    return libdw


def _unwind(libdw: ctypes.CDLL, pid: int, copy: _Copy, named: re.Pattern[str] = _ANY) -> list[NativeFrame]:
    addresses: list[tuple[int, bool]] = []
    read_at: dict[int, set[int]] = defaultdict(set)

    def read_word(_: int, address: int, word: "ctypes._Pointer[c_uint64]", __: int) -> bool:
        if is_inside := 0 <= address - copy.start <= len(copy.stack) - 8:
            word[0] = struct.unpack_from("Q", copy.stack, address - copy.start)[0]
            read_at[word[0]].add(address)
        return is_inside

    def set_registers(thread: int, _: int) -> bool:
        libdw.dwfl_thread_state_register_pc(c_void_p(thread), c_uint64(copy.counter))
        for number, value in copy.registers.items():
            libdw.dwfl_thread_state_registers(c_void_p(thread), number, 1, byref(c_uint64(value)))
        return True

    def take_frame(frame: int, _: int) -> bool:
        address, is_exact = c_uint64(), c_bool()
        if libdw.dwfl_frame_pc(c_void_p(frame), byref(address), byref(is_exact)) & 0xFF:
            addresses.append((address.value, is_exact.value))
        return len(addresses) >= _MOST_FRAMES

    # libdw's own search for separate debug files would ask servers, so it gets none.
    finders = (libdw.dwfl_linux_proc_find_elf, CFUNCTYPE(c_int)(lambda: -1))
    readers = (
        CFUNCTYPE(c_int)(lambda: pid),
        CFUNCTYPE(c_bool)(lambda: True),
        CFUNCTYPE(c_bool, c_void_p, c_uint64, POINTER(c_uint64), c_void_p)(read_word),
        CFUNCTYPE(c_bool, c_void_p, c_void_p)(set_registers),
    )
    tables = [(c_void_p * 6)(*(ctypes.cast(one, c_void_p) for one in group)) for group in (finders, readers)]
    session = c_void_p(libdw.dwfl_begin(tables[0]))
    try:
        modules = _report_modules(libdw, session, pid)
        if libdw.dwfl_attach_state(session, None, pid, tables[1], None) & 0xFF:
            libdw.dwfl_getthread_frames(session, pid, CFUNCTYPE(c_int, c_void_p, c_void_p)(take_frame), None)
        frames, slot = [], copy.start - 1
        for address, is_exact in addresses:
            slot = min((at for at in read_at[address] if at > slot), default=slot)
            # A caller's address is that of the instruction after its call, which can be on the next line.
            frames.append(_named(libdw, modules, address - (not is_exact), slot, named))
        return frames
    finally:
        libdw.dwfl_end(session)


def _report_modules(libdw: ctypes.CDLL, session: c_void_p, pid: int) -> list[tuple[range, str, c_void_p]]:
    """The files are opened through the process's own root, since it may be in a container."""
    regions, modules = proc.regions(pid), []
    extents: dict[str, range] = {}
    for region in regions:
        extents[region.name] = range(extents.get(region.name, region).start, region.end)
    for path in dict.fromkeys(one.name for one in regions if "x" in one.access and one.name.startswith("/")):
        if not path.endswith("(deleted)"):  # libdw would stop the process to read such a file from its memory.
            name, extent = os.fsencode(f"/proc/{pid}/root{path}"), extents[path]
            module = libdw.dwfl_report_module(session, name, c_uint64(extent.start), c_uint64(extent.stop))
            modules.append((extent, path, c_void_p(module)))
    libdw.dwfl_report_end(session, None, None)
    return modules


def _named(
    libdw: ctypes.CDLL, modules: Sequence[tuple[range, str, c_void_p]], address: int, slot: int, named: re.Pattern[str]
) -> NativeFrame:
    for extent, path, module in modules:
        if address in extent:
            if not named.search(path):
                return NativeFrame("", path, address - extent.start, slot)
            if (key := (path, address - extent.start)) not in _SYMBOLS:
                symbol, bias = libdw.dwfl_module_addrname(module, c_uint64(address)), c_uint64()
                libdw.dwfl_module_getelf(module, byref(bias))
                _SYMBOLS[key] = _demangled(symbol or b""), address - bias.value
            return NativeFrame(_SYMBOLS[key][0], path, _SYMBOLS[key][1], slot)
    return NativeFrame("", "", address, slot)


@cache
def _demangled(symbol: bytes) -> str:
    with suppress(OSError):
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
        demangle.restype = c_char_p
        symbol = (symbol.startswith(b"_Z") and demangle(symbol, None, None, None)) or symbol
    return symbol.decode(errors="replace")
