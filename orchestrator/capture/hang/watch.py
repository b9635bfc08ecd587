"""A keeper's watch over its program, in a thread of its own, so that it never holds up the saving of a report."""

import logging
import queue
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.capture import link
from orchestrator.capture.plan import RankPlan
from orchestrator.environment import waiting
from orchestrator.records import store
from orchestrator.records.folder import RunFolder
from orchestrator.records.stacks import CompiledCode
from orchestrator.records.whereabouts import Position, Whereabouts, answer_name, last_seen_path

if TYPE_CHECKING:
    from orchestrator.capture.hang.tracked import Tracked

_LOG = logging.getLogger(__name__)
_FIRST_LOOK_S = 1.5
_LOOKS_S, _READINGS_S = (1, 10), (2, 60)
"""The time between looks at /proc, and the least between readings of a stack. Both grow with the job's age."""
_SAME_MOMENT_NS = 1_000_000_000


class Watch:
    def __init__(self, folder: RunFolder, plan: RankPlan) -> None:
        self._folder, self._plan = folder, plan
        self._questions: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._tracked: dict[int, Tracked] = {}
        self._ranks: dict[int, float] = {}
        """When each rank or worker was last seen."""
        self._seen: list[Whereabouts] = []
        self._is_noted = self._has_ended = False
        self.is_undisturbed = threading.Event()
        """Clear while the supervisor holds the program's threads, which would then seem to be stopped."""
        self.is_undisturbed.set()

    def start(self, started: link.Started) -> None:
        if not (self._plan.counters or self._plan.is_inside_rank):
            waiting.in_background(lambda: self._watch(started))

    def stop(self) -> None:
        """The program has ended, and its process ids may soon be someone else's."""
        self._has_ended = True

    def ask(self, serial: str) -> None:
        self._questions.put(serial)

    def note(self) -> None:
        """The run is being cut short or has failed, so store what was last seen. The program may be dying by now."""
        if self._seen and not self._is_noted:
            settled = [seen for seen in self._seen if time.time_ns() - seen.time_ns > _SAME_MOMENT_NS]
            # A look in the last moment may have seen the effect of the signal that ends the run.
            self._write(last_seen_path(self._folder, self._plan.rank), (settled or self._seen)[-1])
        self._is_noted = True

    def _watch(self, started: link.Started) -> None:
        pause_s = _FIRST_LOOK_S
        while True:
            serial = None
            with suppress(queue.Empty):
                serial = self._questions.get(timeout=None if self._is_noted else pause_s)
            self.is_undisturbed.wait(link.LONGEST_STANDSTILL_S)
            if self._has_ended:
                return
            try:
                seen = self._look(started, is_asked=serial is not None)
            except Exception:  # noqa: BLE001 - The rank's recording matters more.
                _LOG.exception("rank %d is no longer watched", self._plan.rank)
                return
            if serial:
                self._write(self._folder.private / answer_name(serial, seen.rank), seen)
            self._seen, pause_s = [*self._seen[-1:], seen], _within(_LOOKS_S, seen.age_s / 60)

    def _look(self, started: link.Started, is_asked: bool) -> Whereabouts:
        # The thread that saves starts with this import too. Entering the same packages in another order could deadlock.
        from orchestrator.analysis.reports import digesting  # noqa: F401
        from orchestrator.capture.hang import proc, tracked

        plan, time_ns, positions = self._plan, time.time_ns(), []
        age_s, members = (time_ns - started.time_ns) / 1e9, proc.members(started.parent, plan.rank)
        library_dir = plan.recording.nsys.library_dir if plan.recording else None
        self._tracked = {
            pid: self._tracked.get(pid) or tracked.Tracked(pid, library_dir, self._code) for pid in members
        }
        for pid, rank in members.items():
            if position := self._tracked[pid].look(rank, _within(_READINGS_S, age_s / 30), is_asked):
                positions.append(position)
        if len(self._ranks) == 1:  # It may have been the launcher of these workers.
            self._ranks = {} if positions else self._ranks
        self._ranks |= {position.rank: age_s for position in positions}
        gone = {rank: age_s - last for rank, last in self._ranks.items() if last < age_s}
        positions += [Position(rank=rank, state="ended", still_s=round(s, 1)) for rank, s in gone.items()]
        return Whereabouts(rank=plan.rank, host=plan.host, time_ns=time_ns, age_s=age_s, positions=positions)

    def _code(self) -> CompiledCode | None:
        from orchestrator.workloads.julia import compiled_code

        return compiled_code.gather(Path(self._plan.recording.tmp)) if self._plan.recording else None

    def _write(self, path: Path, seen: Whereabouts) -> None:
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            store.write(path, seen)


def _within(limits: tuple[float, float], value: float) -> float:
    return min(max(value, limits[0]), limits[1])
