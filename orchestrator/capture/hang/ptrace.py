"""Stopping one thread of a program without a signal. It runs on at the latest when the thread that stopped it ends."""

import ctypes
import os

_SEIZE, _INTERRUPT, _GET_REGISTERS, _DETACH, _ANY_THREAD = 0x4206, 0x4207, 0x4204, 17, 0x40000000
_LIBC = ctypes.CDLL(None, use_errno=True)


def interrupt(thread: int) -> None:
    """It does not wait for the stop. Raises PermissionError where the node forbids it, or a debugger is attached."""
    _request(_SEIZE, thread)
    _request(_INTERRUPT, thread)


def await_stop(thread: int) -> None:
    os.waitid(os.P_PID, thread, os.WSTOPPED | os.WEXITED | os.WNOWAIT | _ANY_THREAD)


def registers(thread: int) -> list[int]:
    values = (ctypes.c_uint64 * 64)()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(values), ctypes.sizeof(values))
    _request(_GET_REGISTERS, thread, 1, ctypes.addressof(vector))
    return list(values)


def resume(thread: int) -> None:
    """It may have stopped for a signal that arrived first, which it gets back. Raises OSError if it has been killed."""
    status = os.waitpid(thread, os.WNOHANG | _ANY_THREAD)[1]
    _request(_DETACH, thread, 0, 0 if status >> 16 else os.WSTOPSIG(status))


def _request(number: int, thread: int, address: int = 0, data: int = 0) -> None:
    if _LIBC.ptrace(*map(ctypes.c_long, (number, thread, address, data))):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
