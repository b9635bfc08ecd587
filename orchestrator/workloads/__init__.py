"""One module for each kind of workload: its command, what to prepare, and its environment fixes."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.workloads.base import Context, Launch


def describe(context: "Context") -> "Launch":
    # Imported late: the catalogue of findings reads `hazards`, and must load without pydantic.
    from orchestrator.workloads import cuda, julia

    return julia.describe(context) if julia.runs(context.job.workload) else cuda.describe(context)
