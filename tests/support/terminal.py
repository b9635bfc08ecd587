"""Typing at a program in a real terminal."""

import os
import pty
import select
import subprocess
import time
from contextlib import contextmanager


class Terminal:
    def __init__(self, process, descriptor):
        self.process, self._descriptor, self._shown = process, descriptor, ""

    def type(self, line, answer=""):
        os.write(self._descriptor, f"{line}\n".encode())
        self.read_until(answer)

    def read_until(self, text, timeout=120):
        deadline = time.monotonic() + timeout
        while text not in self._shown:
            ready, _, _ = select.select([self._descriptor], [], [], 0.1)
            assert (ready or self.process.poll() is None) and time.monotonic() < deadline, self._shown  # noqa: PT018
            self._shown += os.read(self._descriptor, 65536).decode(errors="replace") if ready else ""


@contextmanager
def terminal(command, env):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    process = subprocess.Popen(["setsid", "--ctty", *command], env=os.environ | env, **streams)
    try:
        yield Terminal(process, ours)
    finally:
        os.close(ours)  # This hangs up on whatever is left.
        os.close(theirs)
        process.kill()
        process.wait()
