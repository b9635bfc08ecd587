"""Self-contained HTML pages. A module for each page builds `blocks`, and `render` writes them."""

from orchestrator.output.html.audit import write_audit
from orchestrator.output.html.diff import write_diff
from orchestrator.output.html.history import write_history
from orchestrator.output.html.report import write_report
from orchestrator.output.html.sweep import write_sweep

__all__ = ["write_audit", "write_diff", "write_history", "write_report", "write_sweep"]
