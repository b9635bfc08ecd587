"""What part of a run was recorded. Past its budget, a run is recorded in short windows."""

from orchestrator.records.advice import TimeSpent
from orchestrator.records.store import Record


class RecordedWindow(Record, kw_only=True):
    """A stretch that the ranks recorded together. Its times count from the start of the run."""

    start_ns: int
    end_ns: int
    step_ns: int | None = None
    """The median step of its largest loop."""
    stands_for: float = 0.0
    """The part of the run, from 0 to 1, that its steps and advice stand for. It is 0 if another window is like it."""
    time: list[TimeSpent] = []
    """Of the windows that the advice leaves out for having no steps, the one nearest to most of the run has this."""


class Coverage(Record, kw_only=True):
    whole: bool
    """Nothing was left out, so counts and totals are those of the whole run."""
    recorded_ns: int
    run_ns: int
    started_ns: int
    """When the run began, in UTC."""
    windows: list[RecordedWindow]
    is_budgeted: bool = False
    """The budget or a snapshot chose the windows, and not the user's own range, delay or duration."""

    @property
    def main_window(self) -> int:
        """The position of the one that stands for most of the run, or else of the first."""
        return max(range(len(self.windows)), key=lambda at: self.windows[at].stands_for)
