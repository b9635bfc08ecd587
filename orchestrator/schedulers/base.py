"""What every scheduler can do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

if TYPE_CHECKING:  # `status` needs this module, and has no time to import the spec models.
    from orchestrator.spec.job import Resources
    from orchestrator.spec.site import Site


@dataclass(frozen=True, kw_only=True)
class Request:
    """One job: a command that runs once, on the first node of an allocation."""

    name: str
    command: list[str]
    log: Path
    """Gets the command's output. The scheduler keeps its own files beside it."""
    site: "Site"
    resources: "Resources"
    margin_s: int | None = None
    """Send SIGUSR2 to the command this long before the time limit."""
    options: Mapping[str, str | None] = field(default_factory=dict)
    """More sbatch options, such as `dependency`, without dashes. The local scheduler ignores them."""
    env: Mapping[str, str] | None = None
    """The job's environment. By default this process's."""


@dataclass(frozen=True)
class JobState:
    phase: Literal["queued", "running", "ended", "unknown"]
    """`unknown` means that the scheduler could not be asked. A job that it has forgotten has `ended`."""
    name: str = ""
    """The scheduler's own word, such as NODE_FAIL. Empty for a forgotten job."""
    reason: str = ""
    """Why the job waits, or why the scheduler could not be asked."""


class Scheduler(Protocol):
    def script(self, request: Request) -> str:
        """What `submit` would run, as a shell script."""

    def submit(self, request: Request) -> str:
        """Start the job, exactly once, and return its id."""

    def states(self, job_ids: Sequence[str]) -> dict[str, JobState]: ...

    def warn(self, job_id: str) -> None:
        """Send SIGUSR2 to the command of a running job."""

    def cancel(self, job_ids: Sequence[str]) -> None: ...
