"""What a submitted merge is to do."""

from orchestrator.records.store import Stored
from orchestrator.records.summary import GroupBy


class MergePlan(Stored, kw_only=True):
    files: list[str]
    group_by: GroupBy
    home: str
    """The submitter's GPUPROF_HOME, whose cache carries the digests from the tasks to the merge."""
    nsys: str | None
    modules: list[str]
    module_init: str | None
    tmp_dir: str | None
    tasks: int
    steps: list[list[str]]
    """Ways to start the tasks, to be tried in turn until one succeeds."""
