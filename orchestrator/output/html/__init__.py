"""Self-contained HTML pages. A module for each page builds `blocks`, and `render` writes them."""

from orchestrator.output.html.report import write_report

__all__ = ["write_report"]
