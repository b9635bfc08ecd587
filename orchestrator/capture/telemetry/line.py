"""A keeper's line to its node's sampler, which runs for as long as any keeper holds one.

The keeper that first takes the socket's name starts the sampler. No keeper calls NVML or waits for the sampler.
"""

import ctypes
import logging
import os
import queue
import socket
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

from orchestrator import entry_points
from orchestrator.capture import link
from orchestrator.environment import process, waiting
from orchestrator.records import store
from orchestrator.records.folder import RunFolder
from orchestrator.records.telemetry import NodeReadings

_LOG = logging.getLogger(__name__)
_GPUS, _OFF = "CUDA_VISIBLE_DEVICES", "GPUPROF_NO_TELEMETRY"
_SHORTEST_RUN_S = 1
"""A program that is over by then starts no sampler. Some scripts make thousands of launches."""
_MEETING_S, _WRITING_S = 5, 0.3


@dataclass(frozen=True)
class Member:
    """A keeper's first message. Any later one asks for the readings to be written."""

    parent: int
    """The process from which the rank's program descends."""
    gpus: set[str] | None
    """The entries of CUDA_VISIBLE_DEVICES, if it is set."""


class SamplerLine:
    def __init__(self, folder: RunFolder, join: link.Join) -> None:
        self._folder, self._plan, self._env = folder, join.plan, join.plan.environment(join.env)
        self._is_last_request: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def open(self, started: link.Started) -> None:
        if not (self._plan.counters or self._plan.is_inside_rank or self._env.get(_OFF)):
            waiting.in_background(lambda: self._hold(Member(started.parent, self._gpus())))

    def flush(self) -> None:
        """Have the readings written now, since the results may be made before the program ends."""
        self._is_last_request.put(False)

    def has_idle_gpus(self, least_work_s: float) -> bool:
        """Whether the job has opened GPUs on this node, and none has worked for so long yet. False without readings."""
        if not (path := self._folder.node_readings(self._plan.host)).exists():
            return False
        self.flush()
        time.sleep(_WRITING_S)
        node = store.read_if_whole(path, NodeReadings)
        opened = [gpu.series.get("busy_percent") for gpu in node.gpus if gpu.has_own_process] if node else []
        return bool(opened) and all(busy and busy.count_above_zero() < least_work_s for busy in opened)

    def close(self) -> None:
        self._is_last_request.put(True)

    def _gpus(self) -> set[str] | None:
        """Under a cgroup each rank calls its own GPU 0, but Slurm gives the keepers' step the numbers of them all."""
        views = [self._env, os.environ] if "SLURM_JOB_ID" in os.environ else [self._env]
        return {name.strip() for view in views if _GPUS in view for name in view[_GPUS].split(",")} or None

    def _hold(self, member: Member) -> None:
        with suppress(queue.Empty):
            if self._is_last_request.get(timeout=_SHORTEST_RUN_S):
                return
        with suppress(OSError):
            ctypes.CDLL("libnvidia-ml.so.1")  # This fails at once where there is no NVML, and asks the driver nothing.
            if connected := waiting.until(self._connect, _MEETING_S, 0.05):
                with Connection(connected.detach()) as sampler:
                    sampler.send(member)
                    while not self._is_last_request.get():
                        sampler.send(None)

    def _connect(self) -> socket.socket | None:
        address = link.address("sampler", str(self._folder.path))
        if listener := link.listening(address):
            arguments = (self._folder.path, self._plan.host, listener.fileno())
            command = entry_points.command(process.own_python(), "sampler", *arguments)
            with listener:
                sampler = subprocess.Popen(command, pass_fds=[listener.fileno()], cwd="/", start_new_session=True)
            _LOG.info("rank %d has started the node's sampler, process %d", self._plan.rank, sampler.pid)
        return link.connected(address)
