"""What a keeper needs from a profiler. This base class stands for none."""

from collections.abc import Callable

from orchestrator.capture import link
from orchestrator.findings.catalogue import finding
from orchestrator.records.folder import RunFolder
from orchestrator.records.run import RankRecord


class Recorder:
    """Its methods run in the keeper's loop, apart from `save`, `keep` and `guard`, which have threads of their own."""

    def __init__(self, folder: RunFolder, join: link.Join, record: RankRecord) -> None:
        self._folder, self._plan, self._record = folder, join.plan, record
        self.text = ""
        """For the rank's standard error."""
        self.verdict = 0
        self.kernels: int | None = None
        """How many the digest holds. None without a digest."""

    def arm(self) -> link.Go | None:
        """How to start the program, or None if it should not run."""
        return link.Go()

    def rearm(self) -> link.Go:
        """How to start it after the last way has failed."""
        return link.Go()

    def follow(self, go: link.Go, started: link.Started) -> None:
        """The program runs."""

    def guard(self, save: Callable[[], None]) -> None:
        """Call `save` if recording on would harm the program."""

    def has_recorded_all(self) -> bool:
        """Whether nothing more is wanted of a program that still runs."""
        return False

    def is_flushed(self) -> bool:
        """During `save`: whether the program may end without taking events with it."""
        return False

    def save(self, exit_code: int | None) -> None:
        """End the collection. The exit code is None if the program still runs."""

    def hurry(self, has_ended: bool) -> None:
        """SIGKILL is near, so `save` has to return with what there is."""

    def keep(self) -> None:
        """Bring what was saved into the run folder."""

    def digest(self) -> None:
        """Reduce what was kept."""

    def exit_code(self, own: int) -> int:
        """What the program's exit code means for the run."""
        return own

    def close(self) -> None:
        """The program has ended. Leave nothing on the node."""

    def _note(self, code: str, evidence: str, fix: str | None = None) -> None:
        note = finding(code, evidence, fix=fix, host=self._record.host, ranks=[self._record.rank])
        if note not in self._record.findings:
            self._record.findings = [*self._record.findings, note]
