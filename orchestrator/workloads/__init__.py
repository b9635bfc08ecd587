"""One file for each kind of workload: its command, what to prepare, and its environment fixes."""

from orchestrator.workloads import cuda
from orchestrator.workloads.base import Context, Launch


def describe(context: Context) -> Launch:
    return cuda.describe(context)
