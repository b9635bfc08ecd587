"""One Perfetto trace of several ranks, on one clock."""

from orchestrator.output.timeline.choice import choose_ranks, parse_window
from orchestrator.output.timeline.writing import Written, write_timeline

__all__ = ["Written", "choose_ranks", "parse_window", "write_timeline"]
