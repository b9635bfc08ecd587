"""diff.json: how one set of runs compares with another."""

from typing import Literal

from orchestrator.errors import ExitCode
from orchestrator.records.finding import Finding
from orchestrator.records.store import Record, Stored

Subject = Literal["kernels", "nvtx"]
"""What was timed. A run without a GPU has no kernels, so its NVTX ranges stand in for them."""
KernelVerdict = Literal["slower", "faster", "same", "new", "gone"]
Outcome = Literal["pass", "regression", "node", "incomplete", "no-baseline"]

EXIT_CODES: dict[Outcome, ExitCode] = {
    "pass": ExitCode.OK,
    "no-baseline": ExitCode.OK,
    "incomplete": ExitCode.UNHEALTHY,
    "node": ExitCode.UNHEALTHY,
    "regression": ExitCode.REGRESSION,
}


class Timing(Record, kw_only=True):
    """A kernel on one side, averaged over the runs that launched it."""

    count: float
    total_ns: float
    mean_ns: float
    runs_ns: list[float]
    """Each run's time per launch."""


class KernelChange(Record, kw_only=True):
    """Changes are fractions: 0.1 is 10% more. The verdict is on the time per launch alone."""

    name: str
    label: str
    verdict: KernelVerdict
    change: float | None = None
    low: float | None = None
    high: float | None = None
    """The interval of `change`. The intervals of all judged kernels hold together."""
    launches: Literal["more", "fewer", "same"] = "same"
    count_change: float | None = None
    effect_ns: float
    """The change in the kernel's total time in one run."""
    count_effect_ns: float
    """The part of `effect_ns` that the number of launches explains."""
    share: float
    """Of all kernel time, on the side where that is larger."""
    judged: bool = True
    """False if it is too small to matter or is ignored, and so never slower or faster."""
    blame: Literal["job", "node"] | None = None
    """For a slower kernel."""
    base: Timing | None = None
    new: Timing | None = None


class Side(Record, kw_only=True):
    label: str
    runs: list[str]
    """The ids or files of the runs that were compared."""
    left_out: list[str] = []
    """Runs with missing or partial data."""
    launches: float = 0.0
    total_ns: float = 0.0
    """Both are for one run, on average."""


class Difference(Record, kw_only=True):
    """Something other than a timing that changed, such as the driver or the commit."""

    what: str
    before: str
    after: str


class Diff(Stored, kw_only=True):
    name: str
    cell: dict[str, str] = {}
    gpu_model: str | None = None
    outcome: Outcome
    exit_code: int
    subject: Subject = "kernels"
    threshold: float
    confidence: float
    base: Side
    new: Side
    total: KernelChange | None = None
    """All kernel time in a run, judged as if it were one launch."""
    kernels: list[KernelChange] = []
    """The largest effect on total time first."""
    differences: list[Difference] = []
    findings: list[Finding] = []
