"""What history keeps of a run, and the trends that `gpuprof history` makes of it."""

from typing import Literal

from orchestrator.records.diff import Difference, Subject
from orchestrator.records.node import CanaryTiming
from orchestrator.records.run import Provenance
from orchestrator.records.store import Record, Stored

Status = Literal["healthy", "regressed", "accepted", "node", "incomplete"]
"""Only `healthy` and `accepted` runs can be in a baseline. `node` means that a node was to blame."""


class Measure(Record, array_like=True):
    """One kernel in one run."""

    name: str
    label: str
    count: int
    total_ns: int
    std_ns: float


class Sample(Record, kw_only=True):
    """The part of a summary that comparisons and trends need."""

    id: str
    batch: str
    """Repeats that were submitted together share it, as they share the state of the machine."""
    subject: Subject = "kernels"
    gpu_model: str | None = None
    ranks: int = 1
    problem: str | None = None
    """Why the data is missing or partial."""
    facts: dict[str, str] = {}
    """What could explain a change: commit, modules, nsys, driver, hosts and a hash of the spec."""
    kernels: list[Measure] = []


class GpuSample(Record, kw_only=True):
    host: str | None
    uuid: str | None
    ranks: list[int]
    mean_ns: list[float | None]
    """The time per launch of each of the sample's kernels, in their order."""
    canary: CanaryTiming | None = None


class Detail(Stored, kw_only=True):
    """The bulky part of a run's history, which is read only while the run is in a baseline."""

    provenance: Provenance | None = None
    hosts: list[str] = []
    gpus: list[GpuSample] = []


class Entry(Stored, kw_only=True):
    """One run in history. It is written once and needs nothing from the run folder."""

    name: str
    created: str
    cell: dict[str, str] = {}
    status: Status
    gated: bool = False
    threshold: float = 0.05
    window: int = 10
    """The settings of the gate that judged it."""
    broken: list[str] = []
    """The nodes that were broken or were blamed for a slowdown."""
    folder: str
    sample: Sample


class Mark(Stored, kw_only=True):
    """Someone's decision about a batch of runs. Later marks win."""

    action: Literal["accept", "pin", "unpin"]
    batch: str
    created: str
    user: str


class Point(Record, kw_only=True):
    """A run, or the repeats of one cell in one sweep."""

    id: str
    created: str
    status: Status
    runs: int
    in_baseline: bool
    pinned: bool
    facts: dict[str, str]


class Shift(Record, kw_only=True):
    """The start of a lasting change in a kernel's time per launch."""

    index: int
    """Into the series' points."""
    id: str
    created: str
    change: float
    differences: list[Difference]
    """What else changed between the point before and this one."""


class Trend(Record, kw_only=True):
    name: str
    label: str
    share: float
    """Of all kernel time in the series."""
    mean_ns: list[float | None]
    count: list[float | None]
    """One of each for every point; null where the kernel was absent or the data incomplete."""
    shifts: list[Shift] = []


class Series(Record, kw_only=True):
    """The runs of one cell, with one number of ranks, on one GPU model."""

    cell: dict[str, str]
    gpu_model: str | None
    ranks: int
    subject: Subject
    points: list[Point]
    """The oldest first."""
    kernels: list[Trend]
    """The largest share first."""


class HistoryView(Stored, kw_only=True):
    name: str
    series: list[Series]
    unreadable: list[str] = []
    """Why some files were passed over."""
